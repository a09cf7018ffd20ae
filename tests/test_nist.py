"""NIST's certified results for linear least squares."""

import json

import numpy as np
import pytest

import fastbasis as fb

COEFFICIENT_DIGITS = {
    **dict.fromkeys(["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", "Wampler2"], 11),
    **dict.fromkeys(["Wampler1", "Wampler3", "Wampler4"], 8),
    "Wampler5": 6.5,
}


def digits(values, certified):
    """The fewest that are correct: after the point, where the certified value is 0."""
    certified = np.array(certified, float)
    errors = abs(values - certified) / np.where(certified == 0, 1, abs(certified))
    return -np.log10(max(errors.max(), 1e-15))


@pytest.mark.parametrize("name", COEFFICIENT_DIGITS)
@pytest.mark.parametrize("n_shards", [1, 3])
def test_certified_digits(data_dir, name, n_shards):
    certified = json.loads((data_dir / "nist/certified.json").read_text())[name]
    rows = np.loadtxt(data_dir / f"nist/{name}.csv", delimiter=",", skiprows=1)
    basis, intercept = fb.Polynomial(certified["degree"]), certified["intercept"]
    shards = np.array_split(rows, n_shards)
    statistics = sum(fb.accumulate(basis, shard[:, 1:], shard[:, 0]) for shard in shards)
    model, own = statistics.solve(intercept=intercept), slice(not intercept, None)
    coef, stderr = np.r_[model.intercept, model.coef], np.r_[model.intercept_stderr, model.stderr]
    is_exact = float(certified["residual_sd"]) == 0
    assert digits(coef[own], certified["coef"]) >= COEFFICIENT_DIGITS[name]
    assert digits(stderr[own], certified["stderr"]) >= (8 if is_exact else 11)
    assert digits(model.sigma, certified["residual_sd"]) >= (8 if is_exact else 11)
    assert digits(model.r2, certified["r2"]) >= 11
