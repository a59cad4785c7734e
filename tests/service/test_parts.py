"""Data sets that are uploaded in parts."""

import io
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from knotwork_service.client import Client
from knotwork_service.tables import parts
from tests.service.helpers import ROWS, SPEC, fit, ok, refused

FRAME = pl.DataFrame(ROWS).sort("site")
GAM = {"method": "gam", "formula": "wage ~ s(age) + site"}


@pytest.fixture(autouse=True)
def _short_slices(monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 32)


def upload(api, *pieces):
    first, *others = (each if isinstance(each, str) else each.write_csv() for each in pieces)
    dataset = ok(api.post("/datasets", content=first))
    for other in others:
        dataset = ok(append(api, dataset["id"], other))
    return dataset


def append(api, id, text):
    return api.post(f"/datasets/{id}/parts", content=text, headers={"Content-Type": "text/csv"})


@pytest.mark.parametrize("spec", [GAM, SPEC])
def test_parts_give_the_answers_of_the_whole(api, spec):
    dataset = upload(api, FRAME[:30], FRAME[30:].select("site", "wage", "age"))
    assert (dataset["rows"], dataset["parts"]) == (120, [30, 90])
    in_parts, whole = (fit(api, spec=spec, dataset=each["id"]) for each in (dataset, upload(api, FRAME)))
    assert in_parts["metrics"]["deviance"] == pytest.approx(whole["metrics"]["deviance"], rel=1e-8)

    def predict(model, **fields):
        return ok(api.post("/predict", json={"model": model["id"], "terms": spec is GAM, **fields}))

    expected = predict(whole, data=FRAME.to_dict(as_series=False))
    assert predict(in_parts, dataset=dataset["id"])["prediction"] == pytest.approx(expected["prediction"])
    assert predict(in_parts, dataset=dataset["id"], part=1)["prediction"] == pytest.approx(expected["prediction"][30:])
    if spec is GAM:
        terms = {name: pytest.approx(values) for name, values in expected["terms"].items()}
        assert predict(whole, dataset=dataset["id"])["terms"] == terms
    study = ok(api.post("/cross-validate", json={"spec": spec, "dataset": dataset["id"], "folds": 3}))
    assert (study["n"], study["folds"]) == (120, 3)


def test_a_model_keeps_to_the_parts_that_it_was_fitted_on(api):
    dataset = upload(api, FRAME[:30], FRAME[30:])
    model = fit(api, spec=GAM, dataset=dataset["id"])["id"]
    before = ok(api.get(f"/models/{model}/diagnostics"))
    ok(append(api, dataset["id"], "age,wage,site\n30,1000,mars\n"))
    assert ok(api.get(f"/models/{model}/diagnostics")) == before
    assert "'mars' in row 121" in refused(api.post("/predict", json={"model": model, "dataset": dataset["id"]}), 422)


def test_a_part_that_does_not_match_is_refused_and_changes_nothing(api):
    dataset = upload(api, FRAME)
    assert "'site' that this part lacks" in refused(append(api, dataset["id"], "age,wage\n1,2\n"), 422)
    assert "'old' in row 3" in refused(append(api, dataset["id"], "age,wage,site\n1,2,a\n2,2,a\nold,2,a\n"), 422)
    assert ok(api.get(f"/datasets/{dataset['id']}")) == dataset
    refused(append(api, "d_" + "0" * 24, "a\n1\n"), 404)


def test_an_empty_column_fits_any_type_and_conventions_carry_over(api):
    dataset = upload(api, "x;y;g\n1,5;1;\n2,5;2;\n", "x;y;g\n1.234;3;a\n2.345;5;b\n7;1;a\n", "x;y;g\n4;3;\n")
    assert [column["type"] for column in dataset["columns"]] == ["number", "number", "text"]
    model = fit(api, spec={"method": "linear", "y": "y", "x": ["x", "g"]}, dataset=dataset["id"])
    assert [each["range"] or each["levels"] for each in model["inputs"]] == [[7, 2345], ["a", "b"]]
    assert model["warnings"][0]["message"] == "Dropped 3 of 6 rows for missing values in 'g'."


def test_parts_sent_at_once_all_arrive(start_api):
    apis = start_api(), start_api()
    id = upload(apis[0], FRAME[:10])["id"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: ok(append(apis[i % 2], id, FRAME[10 * i : 10 * i + 10].write_csv())), range(1, 12)))
    assert fit(apis[0], dataset=id)["metrics"] == pytest.approx(fit(apis[0])["metrics"])


def test_what_needs_all_rows_in_memory_is_refused(start_api):
    api = start_api(max_rows=100, max_collected_values=200)
    id = upload(api, FRAME[:60], FRAME[60:])["id"]
    model = fit(api, spec=GAM, dataset=id)["id"]
    spline = {"method": "smoothing_spline", "y": "wage", "x": "age"}
    assert "wage ~ s(age)" in refused(api.post("/fit", json={"spec": spline, "dataset": id}), 422)
    assert "120 rows × 3 columns" in refused(api.post("/fit", json={"spec": SPEC, "dataset": id}), 422)
    assert "120 rows in memory" in refused(api.post("/basis", json={"term": "ns(age, 3)", "dataset": id}), 422)
    assert "120 rows in memory" in refused(api.get(f"/models/{model}/diagnostics"), 409)
    assert "one part at a time" in refused(api.post("/predict", json={"model": model, "dataset": id}), 422)
    assert "have 2" in refused(api.post("/predict", json={"model": model, "dataset": id, "part": 2}), 422)
    reply = api.post("/predict", json={"model": model, "dataset": id, "part": 1}, headers={"Accept": "text/csv"})
    assert len(pl.read_csv(io.BytesIO(reply.content))) == 60
    ok(api.get(f"/models/{model}/effects"))


def test_a_damaged_part_is_named(api, data_dir):
    id = upload(api, FRAME[:60], FRAME[60:])["id"]
    (data_dir / "datasets" / id / "part-00001.arrow").write_bytes(b"ARROW1 and no more")
    assert f"part 1 of data set {id}" in refused(api.post("/cross-validate", json={"spec": GAM, "dataset": id}), 410)


def test_the_client_appends(server_url):
    with Client(server_url) as client:
        assert client.fit(GAM, client.append(client.upload(FRAME[:50]), FRAME[50:])).metrics.n == 120
