"""Fitting and predicting, in every way that a call can be written."""

import io
import json

import numpy as np
import polars as pl
import pytest

import knotwork
from knotwork_service.routes import examples
from tests.service.helpers import NEW, ROWS, SPEC, fit, ok, predict, refused

PARQUET = "application/vnd.apache.parquet"
CSV = pl.DataFrame(ROWS).write_csv().encode()


@pytest.fixture(scope="module")
def expected():
    return knotwork.fit(SPEC, ROWS).predict(NEW, interval="prediction")


def test_the_service_gives_the_engines_answers(api, expected):
    model = fit(api)
    assert model["metrics"]["n"] == 120
    assert [(column["name"], column["range"], column["levels"]) for column in model["inputs"]] == [
        ("age", [min(ROWS["age"]), max(ROWS["age"])], None),
        ("site", None, ["east", "north", "south"]),
    ]
    assert ok(predict(api, model["id"], interval="prediction")) == {
        "model": model["id"],
        "warnings": [],
        "extrapolated": [False, False, True],
        **{name: getattr(expected, name).tolist() for name in ("prediction", "se", "lower", "upper")},
    }


def test_a_large_call_gives_what_a_small_one_does(api, expected):
    many = {name: values * 2000 for name, values in NEW.items()}
    assert ok(predict(api, fit(api)["id"], data=many))["prediction"] == expected.prediction.tolist() * 2000


def test_rows_may_come_in_any_way(api, expected):
    spec, file = json.dumps(SPEC), {"file": ("wages.csv", CSV, "application/octet-stream")}
    body = json.dumps({"spec": SPEC, "data": ROWS}).encode()
    models = [
        fit(api, data=pl.DataFrame(ROWS).to_dicts()),
        fit(api, dataset=ok(api.post("/datasets", content=CSV))["id"]),
        fit(api, dataset=ok(api.post("/datasets", files=file))["id"]),
        ok(api.post("/fit", data={"spec": spec, "name": "", "store": "true"}, files=file)),
        ok(api.post("/fit", files={"data": file["file"], "spec": ("spec.json", spec)})),
        ok(api.post("/fit", params={"spec": spec}, content=CSV, headers={"Content-Type": "text/csv"})),
        ok(api.post("/fit", content=body, headers={"Content-Type": "application/x-www-form-urlencoded"})),
        ok(api.post("/fit", content=b"\xef\xbb\xbf\r\n" + body)),
    ]
    for model in models:
        np.testing.assert_allclose(ok(predict(api, model["id"]))["prediction"], expected.prediction, 1e-12)


def test_a_form_takes_reading_options_and_the_reply_says_how_the_file_was_read(api):
    text = pl.DataFrame(ROWS).with_columns(site=pl.lit("Köln")).write_csv(separator=";").encode("cp1252")
    fields = {"spec": json.dumps(SPEC), "encoding": "cp1252", "decimal": "point"}
    model = ok(api.post("/fit", data=fields, files={"file": ("w.csv", text)}))
    assert (model["reading"]["delimiter"], model["inputs"][1]["levels"]) == (";", ["Köln"])


@pytest.mark.parametrize(
    ("accept", "read"),
    [
        ("text/csv", pl.read_csv),
        ("*/*, text/*;q=0.1, text/csv; charset=utf-8", pl.read_csv),
        (f"application/json;q=0.5, {PARQUET}", pl.read_parquet),
        ("application/vnd.apache.arrow.file", pl.read_ipc),
        ("application/vnd.apache.arrow.stream", pl.read_ipc_stream),
    ],
)
def test_accept_picks_the_format(api, expected, accept, read):
    model, file = fit(api, name="wages"), io.BytesIO()
    pl.DataFrame(NEW).vstack(pl.DataFrame({"age": [None], "site": ["east"]})).write_parquet(file)
    headers = {"Content-Type": PARQUET, "Accept": accept}
    reply = api.post("/predict?model=wages&interval=prediction", content=file.getvalue(), headers=headers)
    frame = read(reply.content)
    assert frame.columns == ["prediction", "extrapolated", "se", "lower", "upper"]
    assert frame["upper"].to_list() == [*expected.upper, None]
    assert reply.headers["Knotwork-Model"] == model["id"]


@pytest.mark.parametrize("label", ["None", "NA", "5%", "1.10", "01", "1,5", "true", "3/4/24", "Average"])
def test_a_label_in_a_file_to_predict_is_the_models_level(api, label):
    levels = [label, "1.1", "1", "a", "b", "c"]
    fit(api, spec={"method": "gam", "formula": "y ~ g"}, data={"g": levels * 2, "y": [*range(6)] * 2}, name="m")
    for rows in ([label], [None, label], ["a", "b", label]):
        file = pl.DataFrame({"g": rows, "id": range(len(rows))}).write_csv()
        expected = [row and levels.index(row) for row in rows]
        assert ok(api.post("/predict?model=m", content=file))["prediction"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("gap", "nulls"), [(",\n", [None]), (" , \r\n", [None]), ("\n", []), ("\r\n \r\n", [])])
def test_predictions_line_up_with_the_rows_of_a_sheet(api, expected, gap, nulls):
    reply = api.post(f"/predict?model={fit(api)['id']}", content=f"age,site\n25,north\n{gap}41.5,east\n{gap}")
    assert ok(reply)["prediction"] == [expected.prediction[0], *nulls, expected.prediction[1]]


def test_a_browser_gets_json_and_an_unknown_format_is_refused(api):
    body = {"model": fit(api)["id"], "data": NEW}
    assert ok(api.post("/predict", json=body, headers={"Accept": "text/html,*/*;q=0.8"}))["prediction"]
    assert "text/csv" in refused(api.post("/predict", json=body, headers={"Accept": "image/png"}), 406)


@pytest.mark.parametrize(
    ("request_", "naming"),
    [
        ({"json": {"spec": SPEC}}, "exactly one way"),
        ({"json": {"spec": SPEC, "data": ROWS, "dataset": "d"}}, "exactly one way"),
        ({"json": {"spec": SPEC, "data": ROWS, "nmae": "a"}}, "nmae"),
        ({"json": {"spec": {**SPEC, "cp": 7}, "data": ROWS}}, "cp"),
        ({"json": {"spec": {**SPEC, "y": "Wage"}, "data": ROWS}}, "Did you mean 'wage'"),
        ({"json": {"spec": SPEC, "data": ROWS, "name": "../a"}}, "name"),
        ({"json": {"spec": SPEC, "data": ROWS, "name": "m_" + "0" * 24}}, "not an id"),
        ({"json": {"spec": SPEC, "data": ROWS, "name": "a", "store": False}}, "store"),
        ({"json": {"spec": SPEC, "data": "wages.csv"}}, "rows as columns"),
        ({"json": [1]}, "JSON object"),
        ({"content": '{"data": {"age": [NaN]}}'}, "null"),
        ({"content": '{"data": {"age": [-Infinity]}}'}, "null"),
        ({"content": b'{"data": "\xff"}'}, "not valid JSON"),
        ({"content": '{"data": ' + "[" * 5000}, "not valid JSON"),
        ({}, "spec"),
        ({"files": {"file": ("a.csv", CSV)}, "data": {"spec": "{method: tree}"}}, "spec is not valid JSON"),
        ({"files": {"file": (None, "a.csv")}}, "file=@"),
        ({"files": [("file", ("a.csv", CSV))] * 2}, "one file"),
        ({"files": {"spec": (None, json.dumps(SPEC)), "dataset": (None, "d"), "sheet": (None, "a")}}, "sheet"),
        ({"data": {"spec": json.dumps(SPEC), "dataset": "d"}}, "multipart"),
        ({"files": {"file": ("a.json", json.dumps(ROWS))}, "data": {"spec": json.dumps(SPEC)}}, "holds JSON"),
    ],
)
def test_a_bad_call_is_a_problem_that_names_the_cause(api, request_, naming):
    assert naming in refused(api.post("/fit", **request_), 422)


def test_a_file_that_curl_has_flattened_is_refused(api):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert "--data-binary" in refused(api.post("/datasets", content=CSV.replace(b"\n", b""), headers=headers), 422)
    assert ok(api.post("/datasets", content=CSV, headers=headers))["rows"] == 120


def test_the_frameworks_own_errors_are_problems_too(api):
    assert "/docs" in refused(api.get("/nowhere"), 404)
    assert "method" in refused(api.get("/fit"), 405)
    assert "boundary" in refused(api.post("/fit", content="x", headers={"Content-Type": "multipart/form-data"}), 400)
    assert "limit" in refused(api.get("/models?limit=nan"), 422)


def test_no_option_is_ignored(api):
    fit(api, name="m")
    for call in ("summary", "effects", "diagnostics", "plot", "report", "export"):
        assert "fromat: unknown field" in refused(api.get(f"/models/m/{call}?fromat=sql"), 422)
    assert "format=sql" in refused(api.get("/models/m/export?quantile=0.5"), 422)
    assert "kind 'effects'" in refused(api.get("/models/m/plot?term=age"), 422)


@pytest.mark.parametrize("name", examples.SPECS)
def test_every_example_fits_and_its_export_predicts_the_same(api, name):
    assert not fit(api, spec=examples.SPECS[name], data=examples.ROWS, name=name)["warnings"]
    exported = api.get(f"/models/{name}/export").content
    assert ok(api.post("/models?name=copy", content=exported))["names"] == ["copy"]
    interval = None if name in ("classes", "survival") else "prediction"
    first, second = (
        ok(predict(api, model, data=examples.ROWS, interval=interval)) | {"model": None} for model in (name, "copy")
    )
    assert first == second
    assert ok(api.get("/models/copy/summary")) == ok(api.get(f"/models/{name}/summary"))


def test_a_doubt_about_a_model_is_in_every_reply_about_it(api):
    rows = {"x": list(range(40)), "y": [0] * 20 + [1] * 20}
    model = fit(api, spec={"method": "linear", "y": "y", "x": "x", "family": "binomial"}, data=rows, name="m")
    replies = [
        model,
        ok(predict(api, "m", data=rows)),
        ok(api.get("/models"))["models"][0],
        *(ok(api.get(f"/models/m{part}")) for part in ("", "/summary", "/export")),
    ]
    assert all("separation" in [warning["code"] for warning in reply["warnings"]] for reply in replies)
    as_file = api.post("/predict", json={"model": "m", "data": rows}, headers={"Accept": "text/csv"})
    assert "separation" in as_file.headers["Knotwork-Warnings"]


def test_one_bad_row_need_not_fail_a_batch_and_ids_come_back_as_they_went(api):
    fit(api, name="m")
    rows = {"id": [2**62 + 1, 5, 6], "code": ["007", "008", None], "age": [30, None, 30], "site": ["east", "east", "x"]}
    assert "Set unseen" in refused(predict(api, "m", data=rows), 422)
    call, frame = {"model": "m", "unseen": "null", "reason": True}, pl.DataFrame(rows)
    dataset = ok(api.post("/datasets", content=frame[:2].write_csv()))["id"]
    ok(api.post(f"/datasets/{dataset}/parts", content=frame[2:].write_csv()))
    requests = [{"json": call | {"keep": ["id", "code"], "data": each}} for each in (rows, frame.to_dicts())]
    requests.append({"json": call | {"keep": ["id", "code"], "dataset": dataset}})
    requests.append({"params": call | {"keep": '["id", "code"]'}, "content": frame.write_csv()})
    reasons = [None, "missing_input: age", "unseen_level: site"]
    for request in requests:
        reply = ok(api.post("/predict", **request))
        assert (reply["keep"], reply["reason"]) == ({"id": rows["id"], "code": rows["code"]}, reasons)
        assert [warning["code"] for warning in reply["warnings"]] == ["missing_input", "unseen_level"]
        table = pl.read_parquet(api.post("/predict", **request, headers={"Accept": PARQUET}).content)
        assert table.select("id", "code", "reason").equals(frame.select("id", "code", reason=pl.Series(reasons)))


def test_a_likeliest_class_is_text_or_null(api):
    fit(api, spec={"method": "gam", "formula": "site ~ log(age)", "family": "multinomial"}, name="m")
    reply = ok(predict(api, "m", data={"age": [30, -1]}, reason=True))
    likeliest = max(reply["probabilities"], key=lambda site: reply["probabilities"][site][0])
    assert (reply["prediction"], reply["reason"]) == ([likeliest, None], [None, "undefined_input: log(age)"])


@pytest.mark.parametrize(
    ("ids", "codes"),
    [([2**62 + 1], []), (["89441000301234567891", "89441000301234567892"], []), ([5, 10**20 + 1], ["keep_rounded"])],
)
def test_a_long_id_is_kept_whole_or_comes_with_a_warning(api, ids, codes):
    fit(api, name="m")
    reply = ok(api.post("/predict?model=m&keep=id", content="id,age,site\n" + "".join(f"{id},30,east\n" for id in ids)))
    assert [warning["code"] for warning in reply["warnings"]] == codes
    assert codes or reply["keep"]["id"] == ids


def test_kept_dates_are_iso_text_and_what_cannot_be_kept_is_refused(api):
    fit(api, name="m")
    reply = ok(api.post("/predict?model=m&keep=day", content="day,age,site\n2024-01-31,30,east\n"))
    assert reply["keep"]["day"][0].startswith("2024-01-31")
    numbers, huge = [1, 2.5, None], [2**64 - 1, -1, 0]
    for cells, kept in ((numbers, numbers), ([1, "a", True], ["1", "a", "true"]), (huge, [*map(str, huge)])):
        assert ok(predict(api, "m", data=NEW | {"id": cells}, keep="id"))["keep"]["id"] == kept
    rows = NEW | {"prediction": [1, 2, 3], "nested": [[1], {}, 2]}
    for name, words in {"prediction": "clash", "nested": "single value", "aeg": "Did you mean 'age'"}.items():
        assert words in refused(predict(api, "m", data=rows, keep=name), 422)
