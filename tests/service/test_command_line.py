"""`knotwork fit`, `predict` and `cross-validate`, as a user types them."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.main import get_command
from typer.testing import CliRunner

import knotwork
from knotwork_service.cli import app
from knotwork_service.commands import files
from knotwork_service.tables import parts
from tests.service.helpers import ROWS, ok

FRAME = pl.DataFrame(ROWS).with_row_index("id")
FORMULA = "wage ~ s(age) + site"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parts, "PART_ROWS", 50)
    FRAME.write_csv("rows.csv")
    FRAME.write_parquet("rows.parquet")
    Path("folder [1]/_temporary").mkdir(parents=True)
    Path("folder [1]/_temporary/0.parquet").write_text("unfinished")
    for index in range(13):  # the last is empty
        FRAME[10 * index : 10 * index + 10].write_parquet(f"folder [1]/part-{index}.parquet")


def run(*words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def error(*words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: ")
    return result.stderr


@pytest.mark.parametrize("rows", ["rows.csv", "rows.parquet", "folder [1]"])
def test_fit_then_predict_equals_the_library(rows, monkeypatch):
    monkeypatch.setattr(files, "_LARGE_ROWS", 100)
    model = knotwork.fit({"method": "gam", "formula": FORMULA}, FRAME)
    summary = run("fit", rows, "--formula", FORMULA, "--out", "m.json")
    [line] = [line.split() for line in summary.splitlines() if line.startswith("sitenorth")]
    assert float(line[1]) == pytest.approx(model.summary().coefficients[1].estimate, rel=1e-4)
    predict = "predict", "m.json", rows, "--interval", "confidence", "--keep", "id"
    tables = [pl.read_csv(io.StringIO(run(*predict)))]
    for out, read in {"p.csv": pl.read_csv, "p.parquet": pl.read_parquet, "p.arrow": pl.read_ipc}.items():
        assert run(*predict, "--out", out) == ""
        tables.append(read(out))
    for table in tables:
        assert table["id"].to_list() == list(range(120))
        np.testing.assert_allclose(table["upper"], model.predict(FRAME, interval="confidence").upper, rtol=1e-8)


def test_models_go_to_the_service_and_back(api):
    run("fit", "rows.csv", "--spec", '{"method": "loess", "y": "wage", "x": "age"}', "--out", "m.json")
    id = ok(api.post("/models", content=Path("m.json").read_bytes()))["id"]
    Path("back.json").write_bytes(api.get(f"/models/{id}/export").content)
    served = ok(api.post("/predict", json={"model": id, "data": ROWS}))["prediction"]
    assert pl.read_csv(io.StringIO(run("predict", "back.json", "rows.csv")))["prediction"].to_list() == served


def test_cross_validate():
    Path("spec.json").write_text('{"method": "polynomial", "y": "wage", "x": "age"}', "utf-8-sig")
    words = "--spec", "spec.json", "--grid", '{"degree": [1, 4]}', "--out", "scores.json"
    for rows, folds in (("rows.csv", "loo"), ("rows.csv", '{"column": "site"}'), ("folder [1]", "2")):
        assert "best" in run("cross-validate", rows, *words, "--folds", folds).splitlines()[-1]
        assert json.loads(Path("scores.json").read_text())["best"]["params"] == {"degree": 4}


def test_folders_named_for_a_value_give_a_column():
    frame = FRAME.with_columns(
        pl.col("site").replace({"east": "far/east", "south": None}), year=pl.col("id") % 2 * 5 + 2020
    )
    frame.write_csv("rows.csv")
    frame.write_parquet("age=7", partition_by=["site", "year"])  # the folder's own name says nothing
    for file in Path("age=7").rglob("*.parquet"):
        pl.read_parquet(file.read_bytes()).drop("site", "year").write_parquet(file)
    formula = "wage ~ age + site + year"
    assert run("fit", "age=7", "--formula", formula) == run("fit", "rows.csv", "--formula", formula)
    run("fit", "age=7", "--formula", "wage ~ year", "--out", "m.json")
    assert len(run("predict", "m.json", "age=7").splitlines()) == 121


def test_reading_options():
    Path("de.csv").write_text(FRAME.write_csv(separator=";", decimal_comma=True).replace("east", "öst"), "cp1252")
    assert "encoding" in error("fit", "de.csv", "--formula", FORMULA)
    assert "siteöst" in run("fit", "de.csv", "--formula", FORMULA, "--encoding", "cp1252")


def test_text_stays_text():
    FRAME.with_columns(pl.col("site").replace({"north": "north[/b]\x1b[2J", "south": "=south"})).write_csv("odd.csv")
    assert r"sitenorth[/b]\x1b[2J" in run("fit", "odd.csv", "--formula", FORMULA, "--out", "m.json")
    assert "'=south" in run("predict", "m.json", "odd.csv", "--keep", "site")
    assert "\x1b" not in error("fit", "\x1b[2J.csv", "--formula", FORMULA)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fit", "rows.csv"], "--formula"),
        (["fit", "none.parquet", "--formula", FORMULA], "none.parquet: No such file"),
        (["fit", "folder [1]/_temporary", "--formula", FORMULA], "0.parquet: it is damaged"),
        (["fit", "folder [1]", "--formula", "wage ~ aeg"], "Did you mean 'age'?"),
        (["fit", "rows.csv", "--formula", FORMULA, "--family", "normal"], "family"),
        (["fit", "rows.csv", "--formula", FORMULA, "--decimal", "dot"], "decimal"),
        (["fit", "rows.csv", "--spec", "{method: gam}"], "--spec is not valid JSON"),
        (["fit", "rows.csv", "--formula", FORMULA, "--out", "./rows.csv"], "would overwrite"),
        (["fit", "folder [1]", "--formula", FORMULA, "--out", "folder [1]/part-1.parquet"], "would overwrite"),
        (["fit", "rows.csv", "--formula", FORMULA, "--out", "no/m.json"], "a folder that exists"),
        (["predict", "rows.parquet", "rows.csv"], "not valid JSON"),
        (["cross-validate", "rows.csv", "--formula", FORMULA, "--folds", "1"], "folds"),
    ],
)
def test_errors_are_one_message(words, message):
    assert message in error(*words)


def test_a_failure_part_way_leaves_the_old_output():
    run("fit", "rows.csv", "--formula", FORMULA, "--out", "m.json")
    FRAME[:1].with_columns(site=pl.lit("mars")).write_parquet("folder [1]/part-12.parquet")
    Path("p.csv").write_text("old")
    before = set(Path().iterdir())
    assert "'mars' in row 121" in error("predict", "m.json", "folder [1]", "--out", "p.csv")
    assert (Path("p.csv").read_text(), set(Path().iterdir())) == ("old", before)


def test_help_imports_no_engine_and_a_fit_no_dask():
    script = f"""
import sys
from knotwork_service.cli import app
app(["--help"], standalone_mode=False)
assert not {{"numpy", "pydantic", "fastapi"}} & set(sys.modules)
app(["fit", "folder [1]", "--formula", "{FORMULA}"], standalone_mode=False)
import knotwork_service.server
assert not {{"dask", "distributed"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_file_to_score_is_read_by_the_models_levels_and_keeps_its_empty_rows():
    Path("cover.csv").write_text("cover,cost\n" + "None,1\nfull,5\n" * 3)
    Path("new.csv").write_text("cover,note\nNone,a\n,\nNone,b\n")
    run("fit", "cover.csv", "--formula", "cost ~ cover", "--out", "m.json")
    assert pl.read_csv(io.StringIO(run("predict", "m.json", "new.csv")))["prediction"].round(9).to_list() == [
        1,
        None,
        1,
    ]


def test_a_model_records_its_file_and_tags_and_scores_past_a_new_level():
    run("fit", "rows.csv", "--formula", FORMULA, "--tag", "query=a=b", "--out", "m.json")
    fingerprint = knotwork.fit({"method": "gam", "formula": FORMULA}, FRAME).provenance.fingerprint
    provenance = json.loads(Path("m.json").read_text())["provenance"]
    assert provenance == {"fingerprint": fingerprint, "file": "rows.csv", "tags": {"query": "a=b"}}
    assert "NAME=VALUE" in error("fit", "rows.csv", "--formula", FORMULA, "--tag", "query")
    FRAME[:1].with_columns(site=pl.lit("mars")).write_parquet("folder [1]/part-12.parquet")
    run("predict", "m.json", "folder [1]", "--unseen", "null", "--reason", "--out", "p.parquet")
    assert pl.read_parquet("p.parquet")["reason"].to_list() == [None] * 120 + ["unseen_level: site"]


def test_evaluate():
    run("fit", "rows.csv", "--formula", FORMULA, "--out", "m.json")
    expected = knotwork.evaluate(knotwork.fit({"method": "gam", "formula": FORMULA}, FRAME), FRAME)
    printed = run("evaluate", "m.json", "folder [1]", "--by", "site", "--out", "e.json", "--plot", "e.svg")
    assert f"{expected.rmse:.5g}" in printed
    assert printed.splitlines()[-1].split()[:2] == ["south", "40"]
    assert json.loads(Path("e.json").read_text())["score"] == pytest.approx(expected.score)
    assert "By site" in Path("e.svg").read_text()
    assert "must end in .png" in error("evaluate", "m.json", "rows.csv", "--plot", "e.gif")


@pytest.mark.parametrize(
    ("formula", "words", "fields", "asking", "options"),
    [
        ("wage ~ .", "--method auto --set interactions=0", {"method": "auto", "interactions": 0}, "", {}),
        ("wage ~ age", "--set series.time=id --set ar1=true", {"series": {"time": "id"}, "ar1": True}, "", {}),
        ("wage ~ age", "--set cluster=site --set missing=effect", {"cluster": "site", "missing": "effect"}, "", {}),
        ("wage ~ age + (1 | site)", "", {}, "--exclude site", {"exclude": "site"}),
        ("wage ~ age", "", {}, "--quantiles 0.1,0.9 --z-scores", {"quantiles": [0.1, 0.9], "z_scores": True}),
        (
            "wage ~ age",
            "--set parameters.sigma=~age",
            {"parameters": {"sigma": "~age"}},
            "--parameter sigma",
            {"parameter": "sigma"},
        ),
        ("Surv(age, wage > 0) ~ site", "", {}, "--times 30,40", {"times": [30, 40]}),
    ],
)
def test_every_field_and_option_can_be_reached(formula, words, fields, asking, options):
    model = knotwork.fit(formula, FRAME, **fields)
    assert str(model).startswith(
        run("fit", "rows.csv", "--formula", formula, *words.split(), "--out", "m.json").strip()
    )
    run("predict", "m.json", "rows.csv", *asking.split(), "--out", "p.parquet")
    assert_frame_equal(pl.read_parquet("p.parquet"), model.predict(FRAME, **options).to_polars())


def test_predict_has_an_option_for_every_field():
    assert set(knotwork.PredictOptions.model_fields) <= {
        each.name for each in get_command(app).commands["predict"].params
    }


def test_everything_but_the_server_runs_without_what_windows_lacks():
    code = """
import os, signal, sys
sys.modules.update(dict.fromkeys(["fcntl", "resource", "uvloop", "termios", "tty", "pty", "pwd", "grp", "syslog"]))
lacking = {os: "sysconf sched_getaffinity nice fork register_at_fork", signal: "SIGPIPE SIGALRM alarm"}
for module, names in lacking.items():
    for name in names.split():
        vars(module).pop(name, None)
import knotwork.hosting, knotwork_service.client
from knotwork_service.cli import app
app(["fit", "rows.csv", "--formula", "wage ~ s(age)", "--out", "m.json"], standalone_mode=False)
app(["evaluate", "m.json", "rows.csv", "--plot", "e.svg"], standalone_mode=False)
"""
    assert "Smooth terms" in subprocess.check_output([sys.executable, "-c", code], text=True)
    assert Path("e.svg").read_text().startswith("<svg")
