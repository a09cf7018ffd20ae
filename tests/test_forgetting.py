"""`factor * statistics`: the fit is a weighted one, and the error bars suit the effective rows."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastbasis as fb

BASIS = fb.Spline(8, bounds=(0, 1))
GRID = np.linspace(0.05, 0.95, 19)


def rows(rng, n_rows):
    x, weights = rng.uniform(0, 1, n_rows), rng.uniform(0.5, 2, n_rows)
    return x, np.sin(5 * x) + rng.normal(0, 0.3, n_rows) / np.sqrt(weights), weights


def streamed(x, y, weights, factor, n_chunks, basis=BASIS):
    """The statistics, and the factor that each row has met."""
    statistics = fb.Statistics(basis)
    for part in np.split(np.arange(len(x)), n_chunks):
        statistics *= factor
        statistics.update(x[part], y[part], None if weights is None else weights[part])
    return statistics, np.repeat(factor ** np.arange(n_chunks)[::-1], len(x) // n_chunks)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("factor", "n_chunks", "chunk_rows"),
    [(0.99, 300, 1), (0.5, 200, 30), (0.9, 6, 150_000), (0.9, 40, 6000), (3.0, 20, 20)],
)
def test_it_equals_weighted_least_squares(factor, n_chunks, chunk_rows, is_weighted):
    x, y, weights = rows(np.random.default_rng(0), n_chunks * chunk_rows)
    given = weights if is_weighted else None
    statistics, factors = streamed(x, y, given, factor, n_chunks, fb.Polynomial(3))
    weights = weights if is_weighted else np.ones(len(x))
    design, total = np.vander(x, 4, increasing=True), factors * weights
    gram = design.T * total @ design
    coef = np.linalg.solve(gram + np.diag([0, 0.1, 0.1, 0.1]), design.T @ (total * y))
    model = statistics.solve(0.1)
    assert_allclose(statistics.gram, gram[1:, 1:], rtol=1e-10)
    assert_allclose(model.coef, coef[1:], rtol=1e-7)
    assert_allclose(model.rss, total @ (y - design @ coef) ** 2, rtol=1e-9)
    assert_allclose(model.effective_rows, factors.sum() ** 2 / (factors @ factors))
    assert_allclose(np.log(model.typical_weight), np.average(np.log(weights), weights=factors))
    assert model.n_rows == len(x)


@pytest.mark.parametrize("factor", [1e-9, 0.3, np.float64(7), np.float32(0.5), 2])
def test_one_factor_for_all_the_rows_changes_no_inference(factor):
    x, y, weights = rows(np.random.default_rng(1), 200)
    statistics = fb.accumulate(BASIS, x, y, sample_weight=weights)
    before, after = statistics.solve(), (factor * statistics).solve()
    assert_allclose((statistics * factor).weight_sum, float(factor) * weights.sum())
    assert_allclose(statistics.weight_sum, weights.sum())
    for name in ("sigma", "dof", "stderr", "log_likelihood", "bic", "gcv", "typical_weight"):
        assert_allclose(getattr(after, name), getattr(before, name), rtol=1e-3)
    assert_allclose(after.interval(GRID), before.interval(GRID), atol=1e-4)


def test_sigma_smoothing_and_intervals_suit_the_effective_rows():
    rng, results = np.random.default_rng(2), []
    for _ in range(200):
        model = streamed(*rows(rng, 1000), 0.8, 50)[0].solve()
        (low, high), truth = model.interval(GRID, kind="mean"), np.sin(5 * GRID)
        x, y, weights = rows(rng, 100)
        least, most = model.interval(x, sample_weight=weights)
        covered = np.mean((low < truth) & (truth < high)), np.mean((least < y) & (y < most))
        x, y, weights = rows(rng, round(model.effective_rows))
        fresh = fb.fit(BASIS, x, y, sample_weight=weights)
        results.append([model.sigma, *covered, model.dof - fresh.dof])
    sigma, of_mean, of_observations, extra_dof = np.mean(results, axis=0)
    assert sigma == pytest.approx(0.3, rel=0.02)
    assert 0.93 < of_mean < 0.975
    assert 0.94 < of_observations < 0.96
    assert abs(extra_dof) < 0.15


def test_it_saves_pickles_and_merges(tmp_path):
    rng = np.random.default_rng(3)
    statistics, factors = streamed(*rows(rng, 400), 0.9, 20)
    more = fb.accumulate(BASIS, *rows(rng, 50)[:2])
    statistics.save(tmp_path / "statistics.fb")
    factors = np.append(0.5 * factors, np.ones(50))
    expected = (0.5 * statistics + more).solve()
    assert_allclose(expected.effective_rows, factors.sum() ** 2 / (factors @ factors))
    for twin in fb.load(tmp_path / "statistics.fb"), pickle.loads(pickle.dumps(statistics)):
        (more + 0.5 * twin).solve().save(tmp_path / "model.fb")
        model = fb.load(tmp_path / "model.fb")
        assert_allclose(model.interval(GRID), expected.interval(GRID), atol=1e-6)
        assert "After forgetting" in str(model.summary())


def test_statistics_that_share_rows_stay_apart():
    x, y, _ = rows(np.random.default_rng(4), 30)
    first = fb.Statistics(BASIS).update(x[:10], y[:10])
    second = (0.5 * first).update(x[10:], y[10:])
    assert_allclose(first.update(x[10:15], y[10:15]).weight_sum, 15)
    assert_allclose(second.weight_sum, 25)


def test_rows_can_be_forgotten_altogether():
    x, y, _ = rows(np.random.default_rng(5), 100)
    statistics = fb.Statistics(BASIS).update(x, -y)
    assert (0 * statistics).n_rows == (0.9 * fb.Statistics(BASIS)).effective_rows == 0
    for _ in range(2000):
        statistics *= 0.5
    model = statistics.update(x, y).solve()
    assert_allclose(model.interval(GRID), fb.fit(BASIS, x, y).interval(GRID), atol=1e-6)


@pytest.mark.parametrize("factor", [-0.1, np.nan, np.inf, 1e200, "a", None, np.ones(2)])
def test_a_bad_factor_is_refused(factor):
    statistics = fb.Statistics(BASIS).update([0.1, 0.2], [1, 2])
    with pytest.raises((ValueError, TypeError)):
        statistics *= factor
    assert_allclose(statistics.weight_sum, 2)
