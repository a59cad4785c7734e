"""Each example, run as a script against the real app, must print the lesson that it is there to teach."""

import runpy
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(server_url, monkeypatch, capsys, tmp_path):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments, "--url", server_url, "--out", "pictures"])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert {file.read_bytes()[:4] for file in Path("pictures").iterdir()} == {b"<svg"}
        return [line.split() for line in capsys.readouterr().out.splitlines()[:-1]]

    return run


def test_compare_methods(run):
    _, _, *ranking, recommended = run("compare_methods.py")
    assert len(ranking) == 8
    assert ranking[-1][0] == "linear"
    assert recommended[-1] not in ("linear", "step", "tree")


def test_polynomial_degree(run):
    _, *degrees, _, simplest = run("polynomial_degree.py")
    assert [int(line[0]) for line in degrees] == list(range(1, 16))
    assert simplest[-1] in ("3", "5")


def test_step_cuts(run):
    lines = run("step_cuts.py")
    uniform, quantile, adaptive = map(float, lines[2][1:])
    assert adaptive < min(uniform, quantile) / 2
    assert "adaptive" in lines[-1]


def test_splines_and_polynomials(run):
    *_, spline, polynomial = run("splines_and_polynomials.py")
    assert float(polynomial[-2]) < float(spline[-1]) < float(polynomial[-1])


def test_interaction(run):
    assert "ti(x1," in run("interaction.py")[-1]


def test_curves_in_a_csv(run, tmp_path):
    rng = np.random.default_rng(0)
    straight, wavy, noise = rng.normal(size=(3, 200))
    table = {"straight": straight, "wavy`(m)": wavy, "flag": (straight > 0) * 1, "note": ["a", "b"] * 100}
    pl.DataFrame(table | {"the result": straight + np.sin(3 * wavy) + 0.2 * noise}).write_csv(tmp_path / "own.csv")
    _, linear, gam, _, most, *_, last = run("curves_in_a_csv.py", "own.csv", "the result")
    assert float(gam[1]) < float(linear[1]) / 2
    assert (most[0], last[-1]) == ("wavy`(m)", "flag")
    with pytest.raises(SystemExit, match="Did you mean 'the result'"):
        run("curves_in_a_csv.py", "own.csv", "the reslt")
