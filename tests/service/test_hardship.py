"""Costly requests and accidents: every call obeys the queue, the limits and its caller."""

import gzip
import io
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from scipy import stats

import knotwork
from knotwork.families import counts
from knotwork.hosting import column_of
from knotwork.selection import comparison
from knotwork.selection.automatic import fit_choosing
from knotwork.support.parallel import CORES
from knotwork.support.supervision import check_in, reserve
from knotwork_service.settings import Settings
from knotwork_service.storage.models import Models
from tests.service.helpers import NEW, ROWS, SPEC, eventually, fit, hang_up, ok, predict, refused

CSV = pl.DataFrame(ROWS).write_csv()
GAM = {"method": "gam", "formula": "wage ~ s(age) + site"}
ANALYSES = [f"/models/m/{call}" for call in ("summary", "effects", "diagnostics", "plot", "report", "export")]


class Stall:
    """Makes loading a model for analysis go on, holding `size` bytes, until it is stopped or let go."""

    def __init__(self, monkeypatch, size=0):
        self.running, self.let_go, real = set(), threading.Event(), Models.for_analysis

        def stalled(models, reference):
            reserve("stall", size)
            self.running.add(threading.get_ident())
            try:
                while not self.let_go.wait(0.005):
                    check_in()
            finally:
                self.running.discard(threading.get_ident())
            return real(models, reference)

        monkeypatch.setattr(Models, "for_analysis", stalled)


@pytest.mark.parametrize("path", ANALYSES)
def test_hanging_up_stops_any_call(server_url, monkeypatch, path):
    stall = Stall(monkeypatch)
    hang_up(server_url, path, lambda: stall.running)
    eventually(lambda: not stall.running)


def test_every_call_obeys_the_time_limit(start_api):
    api, hurried = start_api(), start_api(time_limit_seconds=1e-9)
    fit(api, spec=GAM, name="m")
    exported = ok(api.get("/models/m/export"))
    replies = [
        *map(hurried.get, ANALYSES),
        hurried.post("/datasets", content=CSV),
        hurried.post("/models", json=exported),
    ]
    assert all("time limit" in refused(reply, 422) for reply in replies)


@pytest.fixture
def fits(monkeypatch):
    """An entry for each fit that a study starts."""
    fits = []
    monkeypatch.setattr(comparison, "fit_choosing", lambda *call: fits.append(0) or fit_choosing(*call))
    return fits


def test_the_time_limit_ends_a_whole_cross_validation(start_api, fits):
    call = {"spec": GAM, "data": ROWS, "grid": {"formula": [f"wage ~ s(age, k={k})" for k in range(4, 40)] * 10}}
    assert "time limit" in refused(start_api(time_limit_seconds=0.2).post("/cross-validate", json=call), 422)
    assert len(fits) < 1800  # of 3,600


def test_a_failed_fold_ends_its_candidate_and_keeps_no_rows(fits):
    spec = GAM | {"formula": "wage ~ s(age, k=20)"}
    with pytest.raises(knotwork.LimitError) as error:
        knotwork.cross_validate(spec, ROWS, folds=60, limits=knotwork.Limits(coefficients=9))
    assert 0 < len(fits) <= CORES
    assert "fit_choosing" not in [entry.name for entry in error.traceback]  # whose frames hold the fold's rows


def test_a_full_queue_and_a_full_budget_leave_small_predictions_alone(start_api, monkeypatch):
    api = start_api(concurrent_fits=1, queue_length=0, memory_bytes=10**8, cache_bytes=0)
    fit(api, name="m")
    stall = Stall(monkeypatch, 10**8 - 10**6)
    with ThreadPoolExecutor(1) as pool:
        summary = pool.submit(api.get, "/models/m/summary")
        eventually(lambda: stall.running)
        assert "queue" in refused(api.get("/models/m/effects"), 429)
        assert "memory" in refused(api.post("/datasets", content=b"x\n" + b"1\n" * 3_000_000), 429)
        assert (
            ok(predict(api, "m"))["prediction"]
            == ok(api.post("/predict?model=m", content=pl.DataFrame(NEW).write_csv()))["prediction"]
        )
        stall.let_go.set()
    ok(summary.result())
    eventually(lambda: not api.app.state.services.budget.claims)


def test_large_predictions_on_trial_leave_tiny_ones_alone(api, monkeypatch):
    fit(api, name="m")
    real, on_trial, let_go = knotwork.Model.predict, set(), threading.Event()

    def stalled(model, table, options):
        if len(table) > 100:
            reserve("stall", 2**21)
            on_trial.add(threading.get_ident())
            let_go.wait(60)
        return real(model, table, options)

    monkeypatch.setattr(knotwork.Model, "predict", stalled)
    with ThreadPoolExecutor(6) as pool:
        large = [pool.submit(api.post, "/predict?model=m", content=CSV) for _ in range(6)]
        eventually(lambda: len(on_trial) >= 4)
        ok(api.post("/predict?model=m", content=pl.DataFrame(NEW).write_csv()))
        assert not any(each.done() for each in large)
        let_go.set()
    assert all(ok(each.result()) for each in large)


@pytest.mark.parametrize("kind", [pl.String, pl.Int64])
def test_levels_count_against_the_budget(start_api, kind):
    api, replies = start_api(memory_bytes=4 * 10**7), []
    for levels in (10, 200_000):
        row = pl.int_range(200_000)
        pl.select(id=(row % levels).cast(kind), y=row % 7).write_parquet(file := io.BytesIO())
        spec = json.dumps({"method": "gam", "formula": "y ~ re(id)"})
        replies.append(api.post("/fit", data={"spec": spec}, files={"file": file.getvalue()}))
    ok(replies[0])
    assert "KNOTWORK_MEMORY_BYTES" in refused(replies[1], 422)


def test_very_many_levels_keep_their_rows():
    cells = [None, *(f"id{n * 7 % 25_000}" for n in range(30_000))]
    column = column_of("id", pl.Series(cells))
    assert column.levels == tuple(sorted(set(cells[1:])))
    assert [None if np.isnan(code) else column.levels[int(code)] for code in column.values] == cells


def test_a_small_file_that_unpacks_past_the_budget_is_refused(start_api):
    pl.select(x=pl.repeat(1.0, 3_000_000)).write_parquet(file := io.BytesIO())
    api = start_api(memory_bytes=2 * 10**7)
    assert "KNOTWORK_MEMORY_BYTES" in refused(api.post("/datasets", content=file.getvalue()), 422)
    wide = {
        "spec": GAM | {"formula": "wage ~ factor(age):factor(age + 1)"},
        "data": {k: v[:40] for k, v in ROWS.items()},
    }
    assert "KNOTWORK_MEMORY_BYTES" in refused(api.post("/fit", json=wide), 422)


@pytest.mark.parametrize("probability", [0.025, 0.975])
def test_quantiles_of_counts_are_exact_and_end(probability):
    rng = np.random.default_rng(0)
    mean, excess, trials = 10 ** rng.uniform(-3, 6, (3, 300))
    expected = stats.nbinom.ppf(probability, mean / excess, 1 / (1 + excess))
    assert (counts.negative_binomial_quantile(probability, mean, excess) == expected).all()
    trials, chance = np.ceil(trials), rng.random(300)
    assert (counts.binomial_quantile(probability, trials, chance) == stats.binom.ppf(probability, trials, chance)).all()
    assert counts.binomial_quantile(probability, np.array([2.0**63]), np.array([0.3])) / 2**63 == pytest.approx(0.3)
    assert counts.negative_binomial_quantile(probability, np.array([1e30]), np.ones(1)) == pytest.approx(1e30)


def test_a_long_or_inherited_name_is_drawn(api):
    rows = {"constructor": ROWS["age"], "toString": ROWS["wage"], "g": ["valueOf", "a" * 100_000, "a" * 100_001] * 40}
    fit(api, spec={"method": "gam", "formula": "toString ~ constructor + g"}, data=rows, name="m")
    for kind in ("fit", "effects"):
        picture = api.get(f"/models/m/plot?kind={kind}").text
        assert picture.count("<path") > 50 and len(picture) < 200_000


def test_a_damaged_data_set_is_noticed(start_api, data_dir):
    api = start_api(cache_bytes=0)
    whole = ok(api.post("/datasets", content=CSV))["id"]
    fit(api, dataset=whole)
    in_parts = ok(api.post("/datasets", content=CSV))["id"]
    ok(api.post(f"/datasets/{in_parts}/parts", content=CSV))
    for dataset in (whole, in_parts):
        part = max((data_dir / "datasets" / dataset).glob("*.arrow"))
        part.write_bytes(part.read_bytes().replace(np.float64(ROWS["age"][5]).tobytes(), bytes(8)))
        assert "damaged" in refused(api.post("/fit", json={"spec": GAM, "dataset": dataset}), 410)


def test_scratch_may_vanish_but_the_folder_may_not(api, data_dir):
    fit(api, name="m")
    shutil.rmtree(data_dir / "scratch")
    ok(api.delete("/models/m"))
    shutil.rmtree(data_dir / "scratch")
    fit(api, name="m")
    shutil.rmtree(data_dir)
    replies = [
        *map(api.get, ("/health", "/models", "/datasets", "/models/m")),
        predict(api, "m"),
        api.delete("/names/m"),
    ]
    for reply in (*replies, api.post("/datasets", content=CSV), api.post("/fit", json={"spec": SPEC, "data": ROWS})):
        assert "data folder" in refused(reply, 503)


def test_a_large_export_imports(start_api):
    api = start_api(max_json_bytes=200_000)
    rows = {"g": [*range(400)] * 2, "y": np.sin(np.arange(800)).tolist()}
    fit(api, spec={"method": "gam", "formula": "y ~ factor(g)"}, data=rows, name="m")
    export = api.get("/models/m/export").content
    assert 200_000 < len(export) < 12 * 400**2
    ok(api.post("/models?name=copy", content=export))
    first, second = (ok(predict(api, name, data={"g": [7]}, interval="confidence"))["se"] for name in ("m", "copy"))
    assert first == second


@pytest.mark.parametrize(
    "spec",
    [
        {"method": "smoothing_spline", "x": "x"},
        {"method": "loess", "x": "x", "span": 0.5},
        {"method": "loess", "x": ["x", "z"], "span": 0.5},
    ],
)
def test_without_keep_rows_no_row_is_stored(api, spec):
    x, z, noise = np.random.default_rng(0).random((3, 200))
    rows = {"x": x.tolist(), "z": z.tolist(), "y": (np.sin(6 * x) + noise).tolist()}
    kept, bare = (fit(api, spec=spec | {"y": "y"}, data=rows, keep_rows=keep)["id"] for keep in (True, False))
    export = api.get(f"/models/{bare}/export").text
    assert sum(repr(value) in export for value in rows["x"]) <= 3  # its range and median
    assert '"points"' not in export
    exact, close = (ok(predict(api, model, data=rows, interval="confidence")) for model in (kept, bare))
    assert close["prediction"] == pytest.approx(
        exact["prediction"], abs=np.std(rows["y"]) * (1e-3 if spec["x"] == "x" else 1e-2)
    )
    assert close["se"] == pytest.approx(exact["se"], rel=0.02)


def test_a_field_has_one_value(api):
    fit(api, name="m")
    body = {"model": "m", "data": NEW, "level": 0.9, "interval": None}
    assert "lower" in ok(api.post("/predict?model=m&level=0.9&interval=prediction", json=body))
    for query in ("level=0.90", "level=.9", "level=9e-1", "level=0.90&level=0.9", "terms=False", "terms=0"):
        ok(api.post(f"/predict?{query}", json=body | {"terms": False}))
    for reply in (
        api.post("/predict?level=0.95", json=body),
        api.post("/predict?level=high", json=body),
        api.post("/predict?model=other", json=body),
        api.post("/predict?model=m&model=other", content=CSV),
        api.post("/predict?model=1.1&model=1.10", content=CSV),
        api.post("/predict?model=other", data={"model": "m"}, files={"file": CSV}),
        api.get("/models/m/effects?level=0.9&level=0.8"),
    ):
        assert "given twice" in refused(reply, 422)


def test_gzip_within_the_limits(start_api):
    api, packed = start_api(max_body_bytes=100_000, max_unpacked_bytes=100_000), {"Content-Encoding": "gzip"}
    call = gzip.compress(json.dumps({"spec": SPEC, "data": ROWS}).encode())
    assert ok(api.post("/fit", content=call, headers=packed))["metrics"]["n"] == 120
    halves = gzip.compress(CSV[:999].encode()) + gzip.compress(CSV[999:].encode())
    assert [ok(api.post("/datasets", content=halves, headers=each))["rows"] for each in (packed, {})] == [120, 120]
    bomb = gzip.compress(b"1\n" * 10**6)
    refused(api.post("/datasets", content=bomb, headers=packed), 413)
    refused(api.post("/datasets", content=bomb), 422)
    refused(api.post("/fit", content=call[:-9], headers=packed), 400)
    refused(api.post("/fit", content=call, headers={"Content-Encoding": "br"}), 415)


def test_a_charset_is_honoured(api):
    text, spec = "é,y\n1,2\n2,3\n3,5\n", {"method": "linear", "x": "é", "y": "y"}
    body = {"content": text.encode("cp1252"), "headers": {"Content-Type": "text/csv; charset=windows-1252"}}
    form = {"files": {"file": ("a.csv", text.encode("utf-16"), 'text/csv; charset="UTF-16"')}}
    for request in (body, form):
        dataset = ok(api.post("/datasets", **request))["id"]
        call = json.dumps({"spec": spec, "dataset": dataset}, ensure_ascii=False).encode("latin-1")
        ok(api.post("/fit", content=call, headers={"Content-Type": "application/json; charset=ISO-8859-1"}))


def test_headers_of_replies(api):
    fit(api, name="m")
    assert api.put("/models/m").headers["Allow"] == "DELETE, GET"
    reply = api.post("/predict", json={"model": "m", "data": NEW}, headers={"Accept": "*/*, application/json;q=0"})
    assert reply.headers["Content-Disposition"] == 'attachment; filename="predictions.csv"'
    assert api.get("/models/m/export?format=sql").headers["Content-Disposition"].endswith('.sql"')


def test_a_port_that_kubernetes_injects_is_not_a_setting(monkeypatch):
    monkeypatch.setenv("KNOTWORK_PORT", "tcp://127.0.0.1:80")
    assert Settings().port == 8000
