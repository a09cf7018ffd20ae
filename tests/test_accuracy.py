"""The accuracy contract, in any feed and form, and penalties against exact arithmetic."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from contract import BASES, FEEDS, LAYOUTS, Trial, assert_contract, reference_designs
from numpy.testing import assert_allclose

import fastbasis as fb


@pytest.mark.parametrize("basis", BASES)
def test_contract_holds_for_any_layout_offset_weights_and_feed(basis):
    first = 10 * list(BASES).index(basis)
    for seed in range(first, first + 10):
        Trial.drawn(seed, basis=basis).run()


@pytest.mark.parametrize("basis", ["cubic", "wide gaussians", "additive splines", "tensor spline"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("alpha", [1e-10, 1e-3])
def test_ridge_equals_qr_of_the_stacked_rows(basis, layout, alpha, rng):
    basis, X = BASES[basis](0.0), LAYOUTS[layout](rng, 600)
    y, design = np.sin(3 * X[:, 0]) + rng.normal(0, 0.1, 600), basis(X)
    design -= design.mean(axis=0)
    orthonormal = np.linalg.qr(np.vstack([design, np.sqrt(alpha) * np.eye(design.shape[1])])).Q
    expected = y.mean() + orthonormal[:600] @ (orthonormal[:600].T @ (y - y.mean()))
    model = FEEDS["merged"](basis, X, y, None, rng).solve(alpha)
    assert_allclose(model.predict(X), expected, atol=1e-8 * y.std())
    assert_allclose(model.intercept + basis(X) @ model.coef, expected, atol=1e-7)


DISTRIBUTIONS = {
    "uniform": lambda rng, shape: rng.uniform(size=shape),
    "normal": lambda rng, shape: rng.normal(size=shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_t(2, shape),
    "correlated": lambda rng, shape: rng.lognormal(0, 0.5, (shape[0], 1)) + rng.random(shape) / 5,
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(("n_inputs", "degree"), [(1, 12), (1, 20), (2, 9), (4, 4)])
def test_polynomials_do_as_well_as_their_better_form(distribution, n_inputs, degree, rng):
    X = DISTRIBUTIONS[distribution](rng, (4000, n_inputs))
    y, basis = np.sin(X[:, 0]) + rng.normal(0, 0.1, len(X)), fb.Polynomial(degree)
    assert_contract(fb.fit(basis, X, y), reference_designs(basis, X), X, y)


@pytest.mark.parametrize(("degree", "step"), [(3, 9), (4, 20)])
def test_contract_holds_on_the_protein_data(data_dir, degree, step):
    table = pd.read_parquet(data_dir / "protein_casp.parquet")[::step]
    y, X, basis = table.pop("RMSD").to_numpy(), table.to_numpy(), fb.Polynomial(degree)
    assert_contract(fb.fit(basis, X, y), reference_designs(basis, X), X, y)


def test_contract_holds_for_wide_gaussians_on_the_magnetic_survey(data_dir):
    table = pd.read_parquet(data_dir / "britain_magnetic.parquet")[::50]
    X, y = table[["longitude", "latitude"]].to_numpy(), table["total_field_anomaly_nt"].to_numpy()
    usual = fb.Gaussian(300).resolve(X)
    basis = fb.Gaussian(usual.centers, 1.5 * usual.width)
    assert_contract(fb.fit(basis, X, y, alpha=0), reference_designs(basis, X), X, y)


def test_an_epoch_offset_changes_nothing(rng):
    times = 1.7e9 + 0.1 * np.arange(20)
    y = 3 * (times - 1.7e9) + rng.normal(0, 0.1, 20)
    late, early = (fb.fit(fb.Linear(), x, y).predict(x) for x in (times, times - 1.7e9))
    assert_allclose(late, early, atol=1e-12)


@pytest.mark.parametrize("feed", FEEDS)
@pytest.mark.parametrize("degree", [10, 20])
def test_sorted_timestamps_fit_in_any_feed(feed, degree, rng):
    times, basis = 1.7e9 + np.sort(rng.uniform(0, 1e6, 3000)), fb.Polynomial(degree)
    y = np.sin((times - 1.7e9) / 1e5) + rng.normal(0, 0.1, len(times))
    model = FEEDS[feed](basis, times, y, None, rng).solve()
    assert_contract(model, reference_designs(basis, times), times, y)


def test_inputs_of_size_1e_minus_12_and_1e9_are_both_fitted(rng):
    X = rng.normal(size=(500, 2)) * [1e-12, 1e9]
    model = fb.fit(fb.Linear(), X, X @ [2e12, 3e-9] + 1)
    assert_allclose([*model.coef, model.intercept], [2e12, 3e-9, 1], rtol=1e-12)


@pytest.mark.parametrize("size", [1e-14, 1e12])
def test_an_input_that_is_seldom_not_zero_is_fitted(size, rng):
    X = np.c_[rng.normal(size=100_000), np.zeros(100_000)]
    X[[7, 50_001, 77_777], 1] = size * np.arange(1, 4)
    model = fb.fit(fb.Linear(), X, X @ [1, 1 / size])
    assert_allclose(model.coef, [1, 1 / size], rtol=1e-9)


@pytest.mark.parametrize("factor", [10, 1e-3, 1e-150, 1e150])
def test_the_scale_of_the_weights_does_not_matter(factor, rng):
    X, y, weights = rng.normal(size=(200, 2)), rng.normal(size=200), rng.uniform(0.1, 2, 200)
    plain, scaled = (fb.fit(fb.Polynomial(2), X, y, sample_weight=weights * f) for f in (1, factor))
    assert_allclose(scaled.coef, plain.coef, rtol=1e-10)
    assert_allclose(scaled.stderr, plain.stderr, rtol=1e-10)


def test_wild_rows_of_weight_zero_are_not_there(rng):
    x, y = np.r_[rng.random(20), [1e9] * 5], np.r_[rng.normal(size=20), [-1e12] * 5]
    basis, weights = fb.Polynomial(3) + fb.Gaussian(4), np.r_[np.ones(20), np.zeros(5)]
    with_them = fb.fit(basis, x, y, alpha=0.1, sample_weight=weights)
    without = fb.fit(basis, x[:20], y[:20], alpha=0.1)
    assert with_them.basis == without.basis
    assert_allclose([*with_them.coef, with_them.sigma], [*without.coef, without.sigma], rtol=1e-9)


@pytest.mark.parametrize("size", [1e40, 1e-40])
def test_powers_beyond_float64_are_refused(size, rng):
    with pytest.raises(ValueError, match="flow float64"):
        fb.fit(fb.Polynomial(10), size * rng.random(50), rng.random(50))


def exact_ridge(X, y, exponents, alpha, intercept, penalty=None):
    """θ, the fitted values and the diagonal of the inverse, from the normal equations."""
    with mpmath.workdps(500):
        powers = [[0] * X.shape[1]] * intercept + np.asarray(exponents).tolist()
        rows = [list(map(mpmath.mpf, row)) for row in X.tolist()]
        design = mpmath.matrix([[mpmath.fprod(map(pow, x, own)) for own in powers] for x in rows])
        penalty = np.pad(np.eye(len(exponents)) if penalty is None else penalty, (intercept, 0))
        strength = mpmath.mpf(alpha or "1e-200")
        inverse = (design.T * design + strength * mpmath.matrix(penalty.tolist())) ** -1
        theta = inverse * (design.T * mpmath.matrix(y.tolist()))
        diagonal = [inverse[index, index] for index in range(len(powers))]
        return [np.array(list(part), float) for part in (theta, design * theta, diagonal)]


POWERS = {
    "raw powers": (0, 1000, [[power] for power in range(1, 9)]),
    "tiny inputs": (0, 1e-6, [[1], [2], [3], [4]]),
    "years": (1950, 70, [[power] for power in range(1, 7)]),
    "timestamps": (1.7e9, 1e6, [[power] for power in range(1, 6)]),
    "gaps": (1950, 70, [[1], [3], [6]]),
    "gaps in timestamps": (1.7e9, 1e6, [[2], [5]]),
    "two inputs": ([1.7e9, 0], [1e6, 1e-3], fb.multi_indices(2, 3)),
    "products alone": ([2000, -50], [10, 3], [[1, 1], [2, 1], [0, 3]]),
}


@pytest.mark.parametrize("name", POWERS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [0, 1e-8, 1.0, 1e10])
def test_ridge_on_powers_equals_exact_arithmetic(name, intercept, alpha, rng):
    origin, span, exponents = POWERS[name]
    unit = rng.random((30, np.size(origin)))
    X, y = origin + unit * span, np.sin(5 * unit.sum(axis=1)) + rng.normal(0, 0.1, 30)
    model = fb.fit(fb.Polynomial(exponents=exponents), X, y, alpha=alpha, intercept=intercept)
    theta, fitted, diagonal = exact_ridge(X, y, exponents, alpha, int(intercept))
    assert_allclose(model.predict(X), fitted, atol=1e-9)
    assert_allclose(model.coef, theta[intercept:], rtol=1e-6)
    assert_allclose(model.intercept, theta[0] * intercept, rtol=1e-6)
    assert_allclose(model.stderr / model.sigma, np.sqrt(diagonal[intercept:]), rtol=1e-6)
    assert_allclose(model.rss, np.sum((y - fitted) ** 2), rtol=1e-9)


def test_a_diagonal_penalty_on_timestamps_equals_exact_arithmetic(rng):
    X, y, penalty = 1.7e9 + 1e6 * rng.random((30, 1)), rng.random(30), np.diag([1.0, 4, 9, 16])
    model = fb.fit(fb.Polynomial(4), X, y, alpha=0.1, penalty=penalty)
    theta, fitted, _ = exact_ridge(X, y, model.basis.exponents, 0.1, 1, penalty)
    assert_allclose(model.predict(X), fitted, atol=1e-9)
    assert_allclose(model.coef, theta[1:], rtol=1e-6)


@pytest.mark.parametrize("alpha", [0, 1e-3])
@pytest.mark.parametrize("origin", [0, 1000, 1e6])
@pytest.mark.parametrize("n_rows", [1, 2, 3])
def test_few_rows_give_the_least_norm_in_the_users_units(n_rows, origin, alpha, rng):
    X, y = origin + 10 * rng.random((n_rows, 1)), rng.normal(size=n_rows)
    model = fb.fit(fb.Polynomial(4), X, y, alpha=alpha)
    theta, _, _ = exact_ridge(X, y, model.basis.exponents, alpha, 1)
    assert_allclose(
        [model.intercept, *model.coef], theta, rtol=1e-6, atol=1e-8 * abs(theta[1:]).max() + 1e-100
    )
    assert model.rank == n_rows
