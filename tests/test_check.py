"""`Model.check` names each planted fault and no other, and is quiet on a sound fit."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import fastbasis as fb

BASIS = fb.Spline(12)


def problem(fault=None, seed=0, n_rows=1500):
    """The rows are sorted by x0, as a time series is."""
    rng = np.random.default_rng(seed)
    X, noise = rng.uniform(0, 1, (n_rows, 3)), rng.normal(0, 0.3, n_rows)
    X[:, 0].sort()
    mean = np.sin(6 * X[:, 0]) + X[:, 1]
    return X, {
        None: lambda: mean + noise,
        "exact": lambda: X.sum(axis=1),
        "uniform noise": lambda: mean + rng.uniform(-1, 1, n_rows),
        "wiggle": lambda: mean + noise + 0.3 * np.sin(70 * X[:, 1]),
        "wiggle in time": lambda: mean + noise + 0.5 * np.sin(70 * X[:, 0]),
        "wiggle in time, little noise": lambda: mean + noise / 100 + np.sin(70 * X[:, 0]),
        "interaction": lambda: mean + noise + 2 * (X[:, 1] - 0.5) * (X[:, 2] - 0.5),
        "ar1": lambda: mean + lfilter([1], [1, -0.8], noise),
        "negative ar1": lambda: mean + lfilter([1], [1, 0.4], noise),
        "fan": lambda: mean + noise * (0.3 + X[:, 2]),
        "outliers": lambda: mean + noise + 3 * rng.choice([-1, 0, 1], n_rows, p=[0.01, 0.98, 0.01]),
        "student": lambda: mean + 0.3 * rng.standard_t(3, n_rows),
        "binary": lambda: rng.binomial(1, 1 / (1 + np.exp(1 - mean))),
    }[fault]()


@pytest.mark.parametrize("n_rows", [60, 2000])
@pytest.mark.parametrize("kind", [None, "exact", "uniform noise"])
def test_a_sound_fit_draws_no_finding(kind, n_rows):
    problems = [problem(kind, seed, n_rows) for seed in range(12)]
    checks = [fb.fit(BASIS, X, y).check(X, y) for X, y in problems]
    assert sum(bool(check.findings) for check in checks) <= (n_rows < 100)
    assert "nothing amiss" in str(min(checks, key=lambda check: len(check.findings)))


def test_new_rows_are_allowed_the_error_of_the_fit():
    for seed in range(5):
        model = fb.fit(BASIS, *problem(seed=seed, n_rows=150))
        kinds = {own.kind for own in model.check(*problem(seed=99, n_rows=5000)).findings}
        assert "too few functions" not in kinds


@pytest.mark.parametrize(
    ("fault", "kind", "remedy"),
    [
        ("wiggle", "too few functions", "knots= of Spline(x1)"),
        ("wiggle in time", "too few functions", "knots= of Spline(x0)"),
        ("wiggle in time, little noise", "too few functions", "knots= of Spline(x0)"),
        ("interaction", "too few functions", "Spline().on(1) * Spline().on(2)"),
        ("ar1", "correlated errors", 'ar1="auto"'),
        ("negative ar1", "correlated errors", 'ar1="auto"'),
        ("fan", "uneven errors", 'cov_type="HC1"'),
        ("outliers", "heavy tails", 'family="student"'),
        ("student", "heavy tails", 'family="student"'),
        ("binary", "family", 'family="binomial"'),
    ],
)
def test_each_fault_is_named_alone(fault, kind, remedy):
    for seed in range(4):
        X, y = problem(fault, seed)
        check = fb.fit(BASIS, X, y).check(X, y)
        assert [finding.kind for finding in check.findings] == [kind]
        assert remedy in check.findings[0].remedy
        assert remedy in str(check)


def test_the_remedies_work():
    X, y = problem("wiggle")
    assert not fb.fit(fb.Spline(60), X, y).check(X, y).findings
    X, y = problem("fan")
    weights = (0.3 + X[:, 2]) ** -2
    assert not fb.fit(BASIS, X, y, sample_weight=weights).check(X, y, weights).findings


@pytest.mark.parametrize(
    ("basis", "remedy"),
    [
        (fb.Gaussian(5, 1.0), "centers="),
        (fb.Polynomial(2), "degree="),
        (fb.Linear(), "Add Spline().on(0)"),
    ],
    ids=str,
)
def test_the_remedy_suits_the_basis(basis, remedy):
    X, y = problem()
    assert remedy in str(fb.fit(basis, X, y).check(X, y))


def test_chunks_give_the_same_check_and_the_correlations_are_numpy_s():
    X, y = problem("ar1", n_rows=250_000)
    model = fb.fit(BASIS, X, y)
    whole = model.check(X, y)
    chunked = model.check(zip(np.array_split(X, 37), np.array_split(y, 37), strict=True))
    assert chunked.findings == whole.findings
    errors = y - model.predict(X)
    expected = [errors[lag:] @ errors[:-lag] / (errors @ errors) for lag in range(1, 21)]
    assert_allclose(chunked.residuals.correlations[1:, 0], expected, atol=1e-10)


def test_memory_does_not_grow_with_a_stream():
    X, y = problem(n_rows=100_000)
    model = fb.fit(BASIS, X, y)
    tracemalloc.start()
    model.check((X, y) for _ in range(25))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_files_several_targets_and_missing_values(tmp_path):
    (X, good), (_, bad) = problem(), problem("outliers")
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "good": good, "<bad>": bad})
    table.loc[7, "a"] = np.nan
    table.to_parquet(path := tmp_path / "rows.parquet")
    model = fb.fit(BASIS, path, ["good", "<bad>"], missing="drop")
    check = model.check(path, ["<bad>", "good"], missing="drop")
    assert [finding[:2] for finding in check.findings] == [("heavy tails", "<bad>")]
    assert "&lt;bad&gt;" in check._repr_html_()
    with pytest.raises(ValueError, match="row 7"):
        model.check(path, ["good", "<bad>"])
    with pytest.raises(ValueError, match="20 or more"):
        model.check(table.tail(5), ["good", "<bad>"])


def test_the_plot_shows_the_input_with_the_pattern():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    X, y = problem("wiggle")
    days = np.datetime64("2024-01-01") + (X[:, 1] * 1e7).astype("timedelta64[s]")
    table = {"a": X[:, 0], "$day$": days}
    check = fb.fit(BASIS, table, y).check(table, y)
    axes = check.plot()
    axes[0].figure.canvas.draw()
    assert [ax.get_xlabel() for ax in axes] == [
        "fitted y",
        "$day$",
        "normal quantile",
        "rows apart",
    ]
    pyplot.close(axes[0].figure)
    with pytest.raises(ValueError, match="target must be"):
        check.plot(target="z")


def test_the_summary_remarks_on_whole_numbers(tmp_path):
    X, binary = problem("binary")
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0]))

    def summary(y):
        fb.fit(BASIS, X, y).save(tmp_path / "model.fb")
        return str(fb.load(tmp_path / "model.fb").summary())

    assert 'family="binomial"' in summary(binary)
    assert 'family="poisson"' in summary(counts)
    for y in counts + 0.5, counts - 3, counts + 1000, np.ones(len(X)):
        assert "family=" not in summary(y)
    shards = sum(fb.accumulate(fb.Linear(), X, y) for y in (counts, X[:, 0]))
    assert "family=" not in str(shards.solve().summary())
    assert "binomial" in str(fb.fit(fb.Linear(), X, binary, by=X[:, 2] > 0.5)[True].summary())


@pytest.mark.parametrize(
    ("fault", "options"),
    [
        ("ar1", {"ar1": "auto"}),
        ("ar1", {"clusters": np.arange(1500) // 30}),
        ("fan", {"cov_type": "HC1"}),
        ("outliers", {"family": "student"}),
        ("binary", {"family": "binomial"}),
    ],
    ids=["ar1", "clusters", "HC1", "student", "binomial"],
)
def test_what_is_cured_is_not_reported(fault, options):
    X, y = problem(fault)
    assert not fb.fit(BASIS, X, y, **options).check(X, y).findings


def test_counts():
    (X, _), rng = problem(), np.random.default_rng(1)
    offset = rng.uniform(0, 2, len(X))
    mean = np.exp(offset + np.sin(6 * X[:, 0]))

    def check(y, family):
        return fb.fit(BASIS, X, y, family=family, offset=offset).check(X, y, offset=offset)

    assert not check(rng.poisson(mean), "poisson").findings
    assert not check(rng.gamma(3, mean), "gamma").findings
    spread = rng.poisson(mean * rng.gamma(2, 0.5, len(X)))
    assert 'family="negative_binomial"' in str(check(spread, "poisson"))
    assert not check(spread, "negative_binomial").findings
    wiggly = rng.poisson(mean * np.exp(0.3 * np.sin(70 * X[:, 1])))
    assert "knots= of Spline(x1)" in str(check(wiggly, "poisson"))
