"""A newcomer's slips get their cause and remedy, and the summary gives sound advice."""

import numpy as np
import pandas as pd
import pytest

import fastbasis as fb
from fastbasis.cli import main

TABLE = pd.DataFrame({"a": [0.0, 1, 2, 3], "b": [1.0, 0, 0, 2], "y": [1.0, 2, 2, 5]})
MESH = np.meshgrid([0.0, 1], [0.0, 1, 2])


@pytest.mark.parametrize(
    ("slip", "remedy"),
    [
        (lambda _: fb.Spline("a"), "Spline().on('a')"),
        (lambda _: fb.Surface("a"), "Surface().on('a')"),
        (lambda _: fb.Categorical("a"), "Categorical().on('a')"),
        (lambda _: fb.Random("a"), "Random().on('a')"),
        (lambda _: fb.Spline.on("a"), "Spline().on('a')"),
        (lambda _: fb.Radial("rbf", 10), "Gaussian(centers)"),
        (lambda model: model.predict(*MESH), "one table"),
        (lambda model: model.predict(TABLE, "y"), "return_std, not a str"),
        (lambda model: model.predict({"a": MESH[0], "b": MESH[1]}), ".ravel()"),
        (lambda model: model.predict(TABLE.iloc[0]), ".iloc[[i]]"),
    ],
)
def test_a_slip_is_told_its_remedy(slip, remedy):
    model = fb.fit(fb.Linear(), TABLE, "y")
    with pytest.raises((TypeError, ValueError)) as caught:
        slip(model)
    assert remedy in str(caught.value)


def test_data_in_the_place_of_the_model_is_not_called_damaged(tmp_path, capsys):
    TABLE.to_csv(tmp_path / "rows.csv")
    assert main(["predict", str(tmp_path / "rows.csv"), "model.fb"]) == 1
    assert "is data, not a model" in capsys.readouterr().err


def test_ratings_are_not_taken_for_counts(rng):
    x = rng.random(500)
    for y, are_counts in ((rng.integers(4, 8, 500), False), (rng.poisson(5.5, 500), True)):
        assert ("poisson" in str(fb.fit(fb.Linear(), x, y).summary())) == are_counts


def test_the_summary_asks_for_more_centres_only_while_they_help(rng):
    X = rng.random((3000, 2))
    y = np.sin(12 * X[:, 0]) * np.sin(12 * X[:, 1]) + rng.normal(0, 0.3, 3000)
    few, enough = (fb.fit(fb.Gaussian(count, 0.15), X, y) for count in (20, 150))
    assert few.sigma > 1.1 * enough.sigma
    assert "all the centres" in str(few.summary())
    assert "all the centres" not in str(enough.summary())
