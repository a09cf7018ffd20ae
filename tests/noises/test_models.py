"""What a model gives under other noise, on every kind of basis, and whether its bands hold."""

import pickle

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import solve_triangular
from scipy.signal import lfilter
from scipy.special import expit

import fastbasis as fb
from fastbasis.noise.counts import Binomial
from fastbasis.storage import archive

FAMILIES = ["binomial", "poisson", "negative_binomial", "gamma", "student"]


def mean_of(family, predictor):
    return {"binomial": expit, "student": np.array, "gaussian": np.array}.get(family, np.exp)(
        predictor
    )


@pytest.fixture
def X(rng):
    return rng.uniform(-1, 1, (1500, 2))


def truth(X):
    return 0.5 + np.sin(3 * X[:, 0]) + 0.5 * X[:, 1]


@pytest.mark.parametrize(
    ("basis", "options"),
    [
        (fb.Spline(), {"alpha": "gcv"}),
        (fb.Spline(6), {"intercept": False}),
        (fb.Spline(5).on(0) * fb.Spline(5).on(1), {}),
        (fb.Gaussian(30), {}),
        (fb.Surface(100), {}),
        (fb.Fourier(2, 2.1).on(0) + fb.Spline(5, shape="increasing").on(1), {}),
        (fb.Polynomial(5), {"penalty": "lasso"}),
        (fb.Custom(np.sin) + fb.Polynomial(3), {"alpha": 1e-3}),
    ],
    ids=lambda value: repr(value)[:30],
)
@pytest.mark.parametrize("family", ["poisson", "student"])
def test_every_basis_and_penalty(family, basis, options, X, draw):
    model = fb.fit(basis, X, draw(family, truth(X)), family=family, **options)
    assert model.converged
    assert np.std(model._on_link_scale.predict(X) - truth(X)) < 0.12


def test_terms_average_zero_and_strengths_can_be_given_back(X, draw):
    y = draw("poisson", truth(X))
    model = fb.fit(fb.Spline(8), X, y, family="poisson")
    terms = np.array(list(model.predict_terms(X).values()))
    assert_allclose(terms.mean(axis=1), 0, atol=1e-10)
    assert_allclose(np.exp(model.baseline + terms.sum(axis=0)), model.predict(X))
    again = fb.fit(model.basis, X, y, family="poisson", alpha=model.alpha)
    assert_allclose(again.coef, model.coef, atol=1e-7)
    for factor in (0.2, 5):
        other = {label: alpha * factor for label, alpha in model.alpha.items()}
        worse = fb.fit(model.basis, X, y, family="poisson", alpha=other)
        assert worse.log_evidence < model.log_evidence


def test_a_spline_gets_the_knots_that_counts_need(rng, draw):
    x = rng.random(20_000)
    model = fb.fit(fb.Spline(), x, draw("poisson", np.sin(100 * x)), family="poisson")
    assert np.std(np.log(model.predict(x)) - np.sin(100 * x)) < 0.08


def test_correlated_errors_do_not_pass_for_a_need_of_knots(rng):
    x = np.linspace(0, 1, 800)
    assert fb.fit(fb.Spline(), x, np.sin(5 * x) + serial(rng, 0.8), ar1=0.8).basis.n_functions == 22
    wiggly = fb.fit(fb.Spline(), x, 3 * np.sin(90 * x) + serial(rng, 0.5), ar1="auto")
    assert np.std(wiggly.predict(x) - 3 * np.sin(90 * x)) < 0.3


def test_outliers_do_not_sway_the_widths(X, rng):
    y = truth(X) + rng.normal(0, 0.1, len(X)) + 1000 * (rng.random(len(X)) < 0.03)
    model = fb.fit(fb.Gaussian(40), X, y, family="student")
    assert np.std(model.predict(X) - truth(X)) < 0.02


@pytest.mark.parametrize("family", FAMILIES)
def test_gradient_and_contrast_are_on_the_scale_of_y(family, X, draw):
    model = fb.fit(fb.Polynomial(2), X, draw(family, truth(X)), family=family)
    rows, step = X[:5], np.array([1e-6, 0])
    slopes = (
        model.predict(rows + step, offset=0.3) - model.predict(rows - step, offset=0.3)
    ) / 2e-6
    assert_allclose(model.gradient(rows, offset=0.3)[:, 0], slopes, rtol=1e-6)
    difference, low, high = model.contrast(rows, X[5:9])
    assert_allclose(difference, model.predict(rows) - model.predict(X[5:9]).mean())
    functions, posterior = np.c_[np.ones(9), model.basis(X[:9])], model._estimates.posterior
    changes = 1e-4 * model._sigmas * posterior.user_root  # Independent errors of the coefficients.
    moved = mean_of(family, functions @ (np.r_[model.intercept, model.coef][:, None] + changes))
    spread = np.linalg.norm(moved[:5] - moved[5:].mean(axis=0) - difference[:, None], axis=1) / 1e-4
    assert_allclose((high - low) / 2, 1.96 * spread, rtol=2e-3)


@pytest.mark.parametrize(
    "options",
    [{"family": family} for family in FAMILIES]
    + [{"ar1": "auto"}, {"clusters": np.arange(1500) // 9}],
    ids=lambda options: str(next(iter(options.values())))[:17],
)
def test_files_pickles_summaries_and_plots(options, X, draw, tmp_path):
    family = options.get("family", "gaussian")
    y, offset = draw(family, truth(X) + X[:, 1]), X[:, 1]
    model = fb.fit(fb.Spline(6), X, y, offset=offset, **options)
    model.save(tmp_path / "model.fb")
    for copy in (fb.load(tmp_path / "model.fb"), pickle.loads(pickle.dumps(model))):
        assert isinstance(copy, fb.Model) and str(copy.summary()) == str(model.summary())
        assert_array_equal(copy.interval(X[:9]), model.interval(X[:9]))
    assert (f"Family {family}" in str(model.summary())) == (family != "gaussian")
    assert "fitted as Gaussian" not in str(model.summary())
    matplotlib.use("Agg")
    line = model.plot(X, y, offset=offset)[1].lines[0]
    assert np.polyfit(*line.get_data(), 1)[0] == pytest.approx(0.5, abs=0.2)
    single = fb.fit(fb.Spline(6), X[:, 0], y, **options)
    x, drawn = single.plot(X[:, 0], y).lines[0].get_data()
    assert_allclose(drawn, single.predict(x))
    plt.close("all")


@pytest.mark.parametrize(
    "change",
    [{"family": "beta"}, {"shapes": {}}, {"shapes": {"theta": -1.0}}, {"ar1": 2.0}, {"scale": "1"}],
)
def test_a_damaged_record_of_the_noise_is_refused(change, X, draw, tmp_path):
    path = tmp_path / "model.fb"
    fb.fit(fb.Linear(), X, draw("poisson", truth(X)), family="negative_binomial").save(path)
    document = archive.read(path)
    archive.write(path, document | {"noise": document["noise"] | change})
    with pytest.raises(ValueError, match="damaged"):
        fb.load(path)


@pytest.mark.parametrize("family", FAMILIES)
def test_missing_inputs_unknown_means_and_a_column_of_targets(family, X, draw):
    X[:, 1] = X[:, 0]
    model = fb.fit(fb.Linear(), X, draw(family, X[:, 0])[:, None], family=family)
    rows = [[0.1, 0.1], [np.nan, 0], [0, 1]]
    (mean, std), (low, high) = model.predict(rows, True), model.interval(rows)
    assert {own.shape for own in (mean, std, low, high)} == {(3, 1)}
    assert np.isnan([mean[1], std[1], low[1], high[1]]).all()
    assert low[0] < mean[0] < high[0] and std[0] < np.inf == std[2]
    assert_array_equal([*low[2], *high[2]], mean_of(family, [-np.inf, np.inf]))


@pytest.mark.parametrize("chance", [0.3, 2e-18, 1 - 1e-6])
def test_an_interval_takes_any_number_of_trials(chance):
    trials, binomial = 1e20, Binomial()
    count = trials * binomial.quantile(0.975, np.array([chance]), trials, 1.0)[0]
    deviation = np.sqrt(trials * chance * (1 - chance))
    assert (count - trials * chance) / deviation == pytest.approx(1.96, abs=0.05)


@pytest.mark.parametrize("family", ["gamma", "student"])
@pytest.mark.parametrize("kind", ["mean", "observation"])
def test_intervals_are_open_if_no_rows_are_left_for_the_scale(family, kind):
    model = fb.fit(fb.Linear(), [0.0, 1.0], [1.0, 3.0], family=family)
    low, high = model.interval([0.5, np.nan], kind=kind)
    assert_array_equal(
        [low, high], [[0 if family == "gamma" else -np.inf, np.nan], [np.inf, np.nan]]
    )


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("exposure", [1e9, 1e15])
def test_rare_events_are_not_taken_for_separation(family, exposure, rng, draw):
    x = rng.random(300)
    counts = draw("poisson", 1 + x)
    rates = fb.fit(fb.Linear(), x, counts / exposure, family=family, sample_weight=exposure)
    assert_allclose(rates.coef, fb.fit(fb.Linear(), x, counts, family="poisson").coef, 1e-6)


def test_cross_validation_finds_a_lassos_strengths_under_a_family(rng, draw):
    X = rng.normal(size=(300, 6))
    y = draw("poisson", 0.5 + 0.6 * X[:, 0])
    result = fb.cross_validate(fb.Linear(), X, y, penalty="lasso", family="poisson", folds=3)
    assert result.alphas[0] == pytest.approx(2 * abs(X.T @ (y - y.mean())).max(), rel=1e-5)
    assert result.mse.min() < 0.8 * result.mse[0]
    assert result.model.coef[0] == pytest.approx(0.6, abs=0.15)


def test_cross_validation_passes_over_a_strength_that_separates():
    x = np.linspace(-1, 1, 40)
    result = fb.cross_validate(fb.Linear(), x, x > 0, alphas=[0, 0.1], family="binomial")
    assert (result.mse[0], result.best_alpha) == (np.inf, 0.1)
    with pytest.raises(ValueError, match="perfectly separated"):
        fb.cross_validate(fb.Linear(), x, x > 0, alphas=[0], family="binomial")


def serial(rng, ar1):
    return lfilter([0.4 * (1 - ar1**2) ** 0.5], [1, -ar1], rng.normal(size=900))[100:]


RUNS = np.arange(800) // 10
NOISES = {
    "outliers": (
        lambda rng: rng.normal(0, 0.3, 800) + 9 * (rng.random(800) < 0.02),
        {"family": "student"},
    ),
    "uneven": (lambda rng: rng.normal(0, np.linspace(0.3, 0.9, 800)), {"cov_type": "HC1"}),
    "clusters": (lambda rng: rng.normal(rng.normal(0, 0.3, 80)[RUNS], 0.3), {"clusters": RUNS}),
    "ar1": (lambda rng: serial(rng, 0.8), {"ar1": "auto"}),
}


@pytest.mark.parametrize("kind", [*FAMILIES, *NOISES])
def test_bands_cover(kind, rng, draw):
    x, covered = np.linspace(0, 1, 800), []
    curve = (
        1.5 + np.sin(7 * x) - 1.5 * np.exp(-(((x - 0.4) / 0.15) ** 2)) - 1.5 * (kind == "binomial")
    )
    noise, options = NOISES.get(kind, (None, {"family": kind}))
    mean = curve if noise else mean_of(kind, curve)
    for _ in range(60 if kind in ("clusters", "ar1") else 14):  # These hold few independent errors.
        y, new = (curve + noise(rng) if noise else draw(kind, curve) for _ in range(2))
        model = fb.fit(fb.Spline(20), x, y, **options)
        bands = (model.interval(x, kind="mean"), mean), (model.interval(x), new)
        covered.append([np.mean((low <= own) & (own <= high)) for (low, high), own in bands])
    of_mean, of_new = np.mean(covered, axis=0)
    chance = np.std(covered, axis=0)[0] / len(covered) ** 0.5  # The simulation's standard error.
    assert 0.92 - chance < of_mean < 0.98 + chance
    assert 0.92 < of_new <= (1 if kind in FAMILIES[:3] else 0.98)  # Counts come in whole steps.


@pytest.mark.parametrize("ar1", [0.9, 0.0, -0.5])
def test_ar1_maximises_the_restricted_likelihood(ar1, rng):
    X = rng.normal(size=(800, 3))
    y = X[:, 0] + serial(rng, ar1)
    found, lags = (
        fb.fit(fb.Linear(), X, y, ar1="auto").ar1,
        abs(np.subtract.outer(*[range(800)] * 2)),
    )

    def restricted_deviance(ar1):
        root = np.linalg.cholesky(ar1**lags)
        upper = np.linalg.qr(solve_triangular(root, np.c_[np.ones(800), X, y], lower=True), "r")
        logs = np.log(abs(upper.diagonal()))
        return np.log(root.diagonal()).sum() + logs[:4].sum() + 796 * logs[4]

    assert found == pytest.approx(ar1, abs=0.1)
    assert restricted_deviance(found) < min(
        map(restricted_deviance, found + np.array([-3e-4, 3e-4]))
    )
