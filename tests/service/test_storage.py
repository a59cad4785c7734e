"""Models, names and data sets over time. A second `start_api()` is a restart, or another worker."""

import errno
import io
import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import polars as pl
import pytest

import knotwork
from knotwork_service.errors import RowsGone
from knotwork_service.problems import problem_of
from knotwork_service.routes import examples
from knotwork_service.storage.cache import Cache
from tests.service.helpers import ROWS, SPEC, fit, ok, predict, refused

CSV = pl.DataFrame(ROWS).write_csv()


def files(folder):
    return {path for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


def training_rows(api, reference):
    models = api.app.state.services.models
    return models.training_rows(models.get(reference))


def test_workers_agree_on_fits_names_and_deletions(start_api):
    one, other = start_api(), start_api()
    first, second = fit(one, name="wages"), fit(one, spec={**SPEC, "cp": 0.5})
    assert ok(predict(other, "wages")) == ok(predict(one, first["id"]))
    assert ok(other.get("/models/wages")) | {"reading": None} == first

    assert ok(one.put("/names/wages", json={"model": second["id"]}))["names"] == ["wages"]
    assert ok(predict(other, "wages"))["model"] == second["id"]
    assert ok(other.get(f"/models/{first['id']}"))["names"] == []

    ok(one.delete("/models/wages"))
    for gone in ("wages", second["id"]):
        assert gone in refused(predict(other, gone), 404)
    assert [model["id"] for model in ok(other.get("/models"))["models"]] == [first["id"]]


def test_a_name_remembers_its_models_so_one_put_rolls_back(start_api):
    api = start_api()
    first, second, third = (fit(api, name="live")["id"] for _ in range(3))
    ok(api.delete(f"/models/{first}"))
    for _ in range(2):  # the second changes nothing
        ok(api.put("/names/live", json={"model": second}))
    found = ok(start_api().get("/names/live"))
    assert found["model"] == second == ok(predict(api, "live"))["model"]
    history = [(each["model"], each["deleted"]) for each in found["history"]]
    assert history == [(second, False), (third, False), (second, False), (first, True)]
    moments = [datetime.fromisoformat(each["since"]) for each in found["history"]]
    assert moments == sorted(set(moments), reverse=True)
    assert ok(api.get("/names")) == {"names": [found]}
    ok(api.delete("/names/live"))
    assert "'live'" in refused(api.get("/names/live"), 404)


def test_a_name_rolls_back_after_its_model_is_deleted(api):
    good, faulty = (fit(api, name="live")["id"] for _ in range(2))
    ok(api.delete("/models/live"))
    assert "GET /names/live" in refused(predict(api, "live"), 404)
    [found] = ok(api.get("/names"))["names"]
    assert [(each["model"], each["deleted"]) for each in found["history"]] == [(faulty, True), (good, False)]
    ok(api.put("/names/live", json={"model": good}))
    assert ok(predict(api, "live"))["model"] == good


def test_a_data_set_remembers_its_files(start_api):
    api = start_api()
    id = ok(api.post("/datasets", files={"file": ("exports/q1.csv", CSV)}))["id"]
    for name in ("q2.csv", "q1.csv"):
        ok(api.post(f"/datasets/{id}/parts", files={"file": (name, CSV)}))
    assert ok(start_api().get(f"/datasets/{id}"))["files"] == ["q1.csv", "q2.csv"]
    assert ok(api.post("/fit", json={"spec": SPEC, "dataset": id}))["provenance"]["file"] == "q1.csv, q2.csv"


def test_a_name_of_an_early_release_starts_a_history(api, data_dir):
    old, new = fit(api)["id"], fit(api)["id"]
    (data_dir / "names" / b"live".hex()).write_text(old)
    ok(api.put("/names/live", json={"model": new}))
    assert ok(api.get("/names/live"))["history"][1] == {"model": old, "since": None, "deleted": False}


def test_a_model_says_where_it_came_from(start_api):
    api, form = start_api(), {"spec": json.dumps(SPEC), "tags": '{"ticket": "R-12"}', "name": "m"}
    expected = {"fingerprint": fit(api)["provenance"]["fingerprint"], "file": "q1.csv", "tags": {"ticket": "R-12"}}
    for path in ("/fit", "/cross-validate"):
        ok(api.post(path, data=form, files={"file": ("exports/q1.csv", CSV)}))
        assert ok(start_api().get("/models/m"))["provenance"] == expected
    assert ok(api.post("/models", content=api.get("/models/m/export").content))["provenance"] == expected
    assert ok(api.get("/models"))["models"][0]["provenance"] == expected
    assert "tags" in refused(api.post("/fit", json={"spec": SPEC, "data": ROWS, "tags": {"a": ["b"]}}), 422)


def test_a_name_always_answers_while_it_moves(api):
    ids = [fit(api, name="live")["id"] for _ in range(2)]
    with ThreadPoolExecutor(1) as pool:
        moving = pool.submit(lambda: [ok(api.put("/names/live", json={"model": id})) for id in ids * 10])
        while not moving.done():
            assert ok(predict(api, "live"))["model"] in ids
    moving.result()


def test_names_differ_by_case_and_go_without_their_model(api):
    lower, upper = fit(api, name="wages"), fit(api, name="Wages")
    ok(api.delete("/names/Wages"))
    refused(api.delete("/names/Wages"), 404)
    listed = [(model["id"], model["names"]) for model in ok(api.get("/models"))["models"]]
    assert listed == [(upper["id"], []), (lower["id"], ["wages"])]


@pytest.mark.parametrize("reference", ["..", "../names", "/etc", "a\0b", "", "é" * 500])
def test_a_reference_is_never_a_path(api, reference):
    refused(predict(api, reference), 404)
    refused(api.post("/fit", json={"spec": SPEC, "dataset": reference}), 404)


def test_pages_cover_every_model_once_newest_first(api):
    ids, seen, after = [fit(api)["id"] for _ in range(6)], [], ""
    while after is not None:
        page = ok(api.get("/models", params={"limit": 2, "after": after}))
        assert (page["total"], len(page["models"])) == (6, 2)
        seen, after = seen + [model["id"] for model in page["models"]], page["next"]
    assert seen == ids[::-1]


def test_inline_rows_are_kept_in_the_used_columns_only_and_go_with_the_model(start_api, data_dir):
    rows = {**ROWS, "age": [None, *ROWS["age"][1:]], "note": ["confidential"] * 120}
    model = fit(start_api(), data=rows, name="wages")
    api = start_api()
    kept = training_rows(api, "wages")
    assert (kept.names, len(kept)) == (["wage", "age", "site"], 120)
    assert knotwork.fit(SPEC, kept).metrics.model_dump() == model["metrics"]
    assert not any(b"confidential" in path.read_bytes() for path in files(data_dir))
    ok(api.delete("/models/wages"))
    ok(api.delete("/names/wages"))
    assert files(data_dir) == set()


def test_nothing_is_kept_that_was_not_asked_for(api, data_dir):
    assert fit(api, store=False)["id"] is None
    assert files(data_dir) == set()
    model = fit(api, keep_rows=False)
    assert {path.name for path in files(data_dir)} == {"about.json", "model.joblib"}
    with pytest.raises(RowsGone) as gone:
        training_rows(api, model["id"])
    assert problem_of(gone.value).status == 409


def test_deleting_a_data_set_removes_its_rows_and_spares_predictions(start_api, data_dir):
    api, other = start_api(), start_api()
    dataset = ok(api.post("/datasets", content=CSV))
    assert (dataset["rows"], [c["type"] for c in dataset["columns"]]) == (120, ["number", "number", "text"])
    assert ok(other.get("/datasets"))["datasets"] == [dataset] == [ok(api.get(f"/datasets/{dataset['id']}"))]
    model = fit(api, dataset=dataset["id"])
    assert training_rows(api, model["id"])["wage"].values.tolist() == ROWS["wage"]

    ok(other.delete(f"/datasets/{dataset['id']}"))
    assert {path.name for path in files(data_dir)} == {"about.json", "model.joblib"}
    assert ok(predict(other, model["id"])) == ok(predict(api, model["id"]))
    refused(api.post("/fit", json={"spec": SPEC, "dataset": dataset["id"]}), 404)
    with pytest.raises(RowsGone):
        training_rows(api, model["id"])


@pytest.mark.parametrize("file", ["about.json", "model.joblib"])
@pytest.mark.parametrize("harm", [lambda b: b"", lambda b: b[:-50] + bytes([b[-50] ^ 0x80]) + b[-49:]])
def test_a_damaged_file_spoils_only_its_model(start_api, data_dir, file, harm):
    first = start_api()
    damaged, sound = fit(first)["id"], fit(first)["id"]
    path = data_dir / "models" / damaged / file
    path.write_bytes(harm(path.read_bytes()))
    api = start_api()
    assert "damaged" in refused(predict(api, damaged), 410)
    ok(predict(api, sound))
    assert ok(api.get("/models"))["damaged"] == [damaged] * (file == "about.json")
    ok(api.delete(f"/models/{damaged}"))


def test_a_model_that_cannot_be_opened_just_now_is_not_called_damaged(start_api, monkeypatch):
    id, api = fit(start_api())["id"], start_api()

    def fail(_):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr("pathlib.Path.read_bytes", fail)
    assert "open files" in refused(predict(api, id), 503)


@pytest.mark.parametrize("failing_write", [0, 1, 2, 3, 5])  # three files, their folder, and the name
def test_a_full_disk_is_a_clear_error_that_leaves_nothing(api, data_dir, monkeypatch, failing_write):
    kept = fit(api, name="wages")
    before, writes, fsync = files(data_dir), iter(range(99)), os.fsync

    def fsync_or_fail(descriptor):
        if next(writes) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync_or_fail)
    assert "No space" in refused(api.post("/fit", json={"spec": SPEC, "data": ROWS, "name": "wages"}), 507)
    assert files(data_dir) == before
    assert ok(predict(api, "wages"))["model"] == kept["id"]


def test_a_start_clears_the_drafts_of_dead_processes_only(start_api, data_dir):
    running = start_api()
    (data_dir / "scratch" / "dead" / "draft").mkdir(parents=True)
    start_api()
    assert not (data_dir / "scratch" / "dead").exists()
    fit(running)


def test_memory_is_bounded_and_what_left_it_comes_back_from_disk(start_api):
    api = start_api(cache_bytes=100_000)
    ids = [fit(api)["id"] for _ in range(6)]
    in_memory = [bool(api.app.state.services.models.in_memory(id)) for id in ids]
    assert in_memory[-1] and not in_memory[0]
    assert ok(predict(api, ids[0]))["prediction"] == ok(predict(api, ids[-1]))["prediction"]


def test_the_cache_drops_what_was_used_longest_ago():
    cache = Cache(10)
    cache.put(("a",), "A", 4)
    cache.put(("b",), "B", 4)
    cache.get(("a",))
    cache.put(("c",), "C", 4)
    cache.put(("huge",), "H", 11)
    assert [cache.get((key,)) for key in ("a", "b", "c", "huge")] == ["A", None, "C", None]


class NumpyOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.partition(".")[0] == "numpy", f"{module}.{name} may be gone in a later release"
        return super().find_class(module, name)


def test_every_kind_of_model_is_stored_as_plain_data_and_opens_again(start_api, data_dir):
    api, restarted = start_api(), start_api()
    for spec in examples.SPECS.values():
        id = fit(api, spec=spec, data=examples.ROWS)["id"]
        for name in ("model", "rows"):
            assert NumpyOnly(io.BytesIO((data_dir / "models" / id / f"{name}.joblib").read_bytes())).load()
        assert ok(restarted.get(f"/models/{id}/export")) == ok(api.get(f"/models/{id}/export"))
        assert ok(predict(restarted, id, data=examples.ROWS)) == ok(predict(api, id, data=examples.ROWS))


def test_opening_a_model_counts_against_the_budget(start_api):
    rows, new = {"g": [*range(700)] * 2, "y": np.sin(np.arange(1400)).tolist()}, {"g": [7]}
    id = fit(start_api(), spec={"method": "gam", "formula": "y ~ factor(g)"}, data=rows)["id"]  # a file of 2 MB
    assert "KNOTWORK_MEMORY_BYTES" in refused(predict(start_api(memory_bytes=5 * 10**6), id, data=new), 422)
    ok(predict(start_api(), id, data=new))


def test_a_pickle_is_not_a_model(api):
    assert "not valid JSON" in refused(api.post("/models", content=pickle.dumps({"format": 1})), 422)


def test_an_import_whose_numbers_make_no_sense_is_refused(api):
    exported = knotwork.fit({"method": "gam", "formula": "wage ~ s(age)"}, ROWS).model_dump(mode="json")
    exported["estimator"]["information"]["triangle"][-1] = 1e300
    assert "not a valid model" in refused(api.post("/models", json=exported), 422)
