"""Each example runs, and gets the result that it is there to show."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example in an empty folder, and gives its variables."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    yield run
    plt.close("all")


def test_every_example_has_a_test():
    assert {f"test_{path.stem}" for path in EXAMPLES.glob("*.py")} <= set(globals())


def test_curve_fitting(run, capsys):
    run("curve_fitting")
    cubic, overfitted, *penalised = map(float, re.findall(r"error (.*?),", capsys.readouterr().out))
    assert overfitted > 1.5 * max(cubic, *penalised)
    assert Path("curve_fitting.png").exists()


def test_gridding(run):
    found = run("gridding")
    error, std = abs(found["error"]), found["grid"]["std"]
    assert error.median() < 0.02
    assert (error < 2 * std).mean() > 0.93
    assert std.sel(east=30, north=35, method="nearest") > 5 * std.median()
    assert Path("gridding.png").exists()


def test_trend_and_season(run):
    found = run("trend_and_season")
    assert np.std(found["fitted_trend"] - found["trend"]) < 0.15
    assert Path("trend_and_season.png").exists()


def test_map_and_terms(run):
    found = run("map_and_terms", "4000")
    assert np.std(found["model"].predict(found["survey"]) - found["truth"]) < 0.2
    assert Path("map_and_terms.jpg").exists()


def test_larger_than_memory(run):
    found = run("larger_than_memory", "600000")
    assert found["model"].n_rows == 600_000
    assert found["model"].coef[-2:] == pytest.approx([2, -1], abs=0.02)
    assert not found["path"].exists()


def test_quantile_regression(run):
    found = run("quantile_regression")
    assert found["share_below"] == pytest.approx(0.9, abs=0.005)
    assert found["error"] < 0.03
