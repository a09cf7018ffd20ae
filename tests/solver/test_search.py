"""The search for strengths, held to brute force on problems that have several valleys."""

import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose

import fastbasis as fb
from fastbasis.solve.strengths.search import Evaluation, minimise


def differences(size, order):
    rows = np.diff(np.eye(size), order, axis=0)
    return rows.T @ rows


class BruteForce:
    """The criterion from the normal equations, at many strengths at once."""

    def __init__(self, design, penalties, y):
        values, vectors = np.linalg.eigh(sum(penalties))
        wiggly = vectors[:, values > 1e-9]
        fixed = np.c_[np.ones(len(y)), design @ vectors[:, values <= 1e-9]]
        fixed = scipy.linalg.orth(fixed, 1e-10)
        both = np.c_[design @ wiggly, y]
        both -= fixed @ (fixed.T @ both)
        self.sums, self.count = both.T @ both, len(y) - fixed.shape[1]
        self.penalties = np.array([wiggly.T @ part @ wiggly for part in penalties])

    def __call__(self, logs):
        prior = np.tensordot(np.exp(logs), self.penalties, 1)
        total = self.sums + np.pad(prior, ((0, 0), (0, 1), (0, 1)))
        pivots = 2 * np.log(np.linalg.cholesky(total).diagonal(axis1=1, axis2=2))
        return self.count * pivots[:, -1] + pivots[:, :-1].sum(1) - np.linalg.slogdet(prior)[1]

    def least(self, steps):
        grid = np.array(list(itertools.product(steps, repeat=len(self.penalties))))
        return min(self(part).min() for part in np.array_split(grid, len(grid) // 200 + 1))


def effect(x, rng):
    """Nothing, a slow wave, a quick one, or both: each has its valley at another strength."""
    slow, quick = rng.choice([0, 0.3, 2]), rng.choice([0, 0.15, 0.3, 0.7])
    return slow * np.sin(3 * x + rng.random()) + quick * np.cos(2 * np.pi * rng.uniform(2, 5) * x)


def problem(kind, rng):
    n_rows, n_inputs = rng.choice([80, 300, 1500]), 3 if kind == "three" else 2
    X = rng.random((n_rows, n_inputs)) ** rng.choice([1, 2])
    if kind == "correlated" or (kind == "three" and rng.random() < 0.5):
        X[:, 1] = (
            0.9 * X[:, 0] + 0.1 * X[:, 1] if rng.random() < 0.5 else 0.98 * X[:, 0] + 0.02 * X[:, 1]
        )
    y = sum(effect(x, rng) for x in X.T) + rng.normal(size=n_rows)
    spline, bends, same = (
        fb.Spline(12, bounds=(0, 1), spacing="even"),
        differences(14, 2),
        np.eye(14),
    )
    if kind == "one":
        return spline.on(0), [bends], X, y
    if kind == "tensor":
        y += rng.choice([0, 1]) * np.cos(12 * X[:, 0]) * np.cos(9 * X[:, 1])
        spline, bends, same = spline.replace(knots=6), differences(8, 2), np.eye(8)
        slope = np.kron(differences(8, 1), same) + np.kron(same, differences(8, 1))
        return (
            spline.on(0) * spline.on(1),
            [np.kron(bends, same), np.kron(same, bends), slope],
            X,
            y,
        )
    if kind == "slope":
        y += 3 * (X[:, 1] - 0.5) * effect(X[:, 0], rng)
        X[:, 1] += rng.choice([-0.5, 5])
        spline = spline.on(0) + spline.on(0) * fb.Linear().on(1)
    return spline, [np.kron(np.diag(unit), bends) for unit in np.eye(n_inputs)], X, y


def shortfall(kind, seed):
    basis, penalties, X, y = problem(kind, np.random.default_rng(seed))
    model = fb.fit(basis, X, y)
    brute = BruteForce(model.basis(X), penalties, y)
    steps = np.arange(-9, 13, {1: 0.1, 2: 0.75, 3: 2.1}[len(penalties)])
    return brute(np.log([list(model.alpha.values())]).clip(-18, 18))[0] - brute.least(steps)


@pytest.mark.parametrize(
    ("kind", "count"),
    [("one", 30), ("two", 12), ("correlated", 15), ("three", 6), ("tensor", 3), ("slope", 6)],
)
def test_no_grid_of_strengths_beats_the_search(kind, count):
    assert max(shortfall(kind, seed) for seed in range(count)) < 0.1


@pytest.mark.parametrize("method", ["auto", "gcv"])
@pytest.mark.parametrize("seed", range(3))
def test_a_quick_wave_is_found_among_idle_inputs(seed, method):
    rng = np.random.default_rng(seed)
    X = rng.random((2000, 10))
    truth = 0.7 * np.cos(12 * np.pi * X[:, 0]) + X[:, 1]
    model = fb.fit(fb.Spline(20), X, truth + rng.normal(size=2000), alpha=method)
    assert 16 < model.term_dof["Spline(x0)"] < 21
    assert np.std(model.predict(X) - truth) < 0.2


@pytest.mark.parametrize("method", ["auto", "gcv"])
@pytest.mark.parametrize("n_inputs", [1, 2])
@pytest.mark.parametrize("knots", [20, 200])
def test_a_steep_trend_does_not_drown_a_small_wiggle(knots, n_inputs, method, rng):
    X = rng.uniform(0, 30 * 86400, (2000, n_inputs))
    t, wiggle = X[:, 0], 0.1 * np.sin(X[:, 0] / 3e5) + rng.normal(0, 0.01, 2000)
    steep, level = (fb.fit(fb.Spline(knots), X, y, alpha=method) for y in (t + wiggle, wiggle))
    assert_allclose(steep.predict(X) - t, level.predict(X), atol=1e-4)
    assert_allclose(steep.sigma, 0.01, rtol=0.05)


def test_a_long_spline_gets_the_fit_of_its_penalty_matrix(rng):
    x = rng.random(3000)
    y = np.sin(60 * x) + rng.normal(0, 0.3, 3000)
    model = fb.accumulate(fb.Spline(640, spacing="even"), x, y).solve()
    design, [strength] = model.basis(x), model.alpha.values()
    coef = np.linalg.solve(design.T @ design + strength * differences(642, 2), design.T @ y)
    assert_allclose(model.predict(x), design @ coef, atol=1e-7)
    assert np.std(model.predict(x) - np.sin(60 * x)) < 0.06
    assert np.isfinite(model.stderr).all()


def test_the_evidence_is_the_density_of_the_contrasts(rng):
    x, weights = rng.random(60), rng.uniform(1, 9, 60)
    y, roots = np.sin(6 * x) + rng.normal(0, 0.3, 60), np.sqrt(weights)
    for basis, options, penalty in [
        (fb.Spline(8, spacing="even"), {}, differences(10, 2)),
        (fb.Polynomial(3), {"alpha": 0.01}, np.eye(3)),
        (fb.Linear(), {}, np.zeros((1, 1))),
    ]:
        model = fb.fit(basis, x, y, sample_weight=weights, **options)
        [strength] = model.alpha.values() if isinstance(model.alpha, dict) else [model.alpha]
        design = model.basis(x) * roots[:, None]
        free = np.c_[roots, design @ scipy.linalg.null_space(penalty)]
        contrasts = scipy.linalg.null_space(free.T, 1e-10).T
        prior = design @ np.linalg.pinv(strength * penalty, 1e-10) @ design.T
        shape, values = contrasts @ (np.eye(60) + prior) @ contrasts.T, contrasts @ (roots * y)
        variance = values @ np.linalg.solve(shape, values) / len(values)
        density = scipy.stats.multivariate_normal(cov=variance * shape).logpdf(values)
        assert_allclose(model.log_evidence, density + len(values) * np.log(roots).mean())


class TwoValleys(Evaluation):
    """One random effect of each size, for each strength, with no Hessian and no shortcut."""

    SIZES, ENERGIES = np.array([1e4, *[1e-2] * 8]), np.array([9.0, *[12.0] * 8])

    def __init__(self, logs):
        self.logs, self.shares = logs, 1 / (1 + self.SIZES * np.exp(-logs)[:, None])
        self.misfit = (self.shares * self.ENERGIES).sum()
        self.value = self.misfit - np.log(self.shares).sum()

    @property
    def gradient(self):
        return ((1 - self.shares) * (self.shares * self.ENERGIES - 1)).sum(axis=1)


@pytest.mark.parametrize("count", [1, 3])
def test_values_and_gradients_are_enough_to_leave_a_poor_valley(count):
    least = min(TwoValleys(np.array([log])).value for log in np.arange(-20, 20, 0.01))
    found = minimise(TwoValleys, np.full(count, 7.0), np.full(count, -30.0), np.full(count, 30.0))
    assert found.value < count * least + 0.02


def test_a_default_fit_holds_at_most_five_square_matrices(rng):
    X = rng.random((2400, 12))
    basis, y = fb.Gaussian(X[:1200], 0.7), np.sin(3 * X[:, 0]) + rng.normal(0, 0.1, 2400)
    statistics = fb.accumulate(basis, X, y)
    tracemalloc.start()
    statistics.solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 8 * 1200**2  # The sums are the fifth.


def test_a_fit_that_memory_cannot_hold_is_refused_before_any_row_is_summed(rng, monkeypatch):
    monkeypatch.setattr("fastbasis.estimation.solver.available_bytes", lambda: 5e8)
    X, seen = rng.random((5000, 3)), []
    with pytest.raises(ValueError, match=r"4,000 functions needs 0.6 GB.*0.5 GB is free"):
        fb.fit(fb.Gaussian(X[:4000], 0.1), X, X[:, 0], progress=lambda done, _: seen.append(done))
    assert not any(seen)


@pytest.mark.parametrize("seed", range(12))
def test_probes_find_what_the_exact_scan_does(seed, monkeypatch):
    basis, _, X, y = problem("one", np.random.default_rng(seed))
    statistics = fb.accumulate(basis, X, y)
    exact = statistics.solve().log_evidence
    monkeypatch.setattr("fastbasis.solve.strengths.criteria._LARGEST_SCANNED", 0)
    assert statistics.solve().log_evidence > exact - 0.05
