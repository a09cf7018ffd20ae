"""The estimators, against scikit-learn's own checks and its own estimators."""

import pickle
import tracemalloc
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer, StandardScaler
from sklearn.utils import estimator_checks

import fastbasis as fb

MIXED = (
    fb.Spline(6).on("x") + fb.Categorical().on("site") + fb.Fourier(1, timedelta(days=7)).on("day")
)


@pytest.fixture
def cubic(rng):
    X = rng.uniform(-1, 1, (200, 2))
    return X, X[:, 0] ** 3 - X[:, 0] * X[:, 1] + 0.05 * rng.normal(size=200)


@pytest.fixture
def frame(rng):
    days = pd.date_range("2024", periods=200)
    X = pd.DataFrame({"x": rng.random(200), "site": rng.choice(["a", "b"], 200), "day": days})
    return X, np.sin(4 * X.x) + (X.site == "a") + 0.1 * rng.normal(size=200)


@pytest.mark.filterwarnings("ignore:.*separat")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        fb.BasisRegressor(),
        fb.BasisRegressor(fb.Polynomial(2), alpha=0.01, missing="drop"),
        fb.BasisRegressor(family="poisson", alpha=0.01),
        fb.BasisClassifier(),
        fb.BasisFeatures(),
        fb.BasisFeatures(fb.Spline(4)),
    ],
    ids=repr,
)
def test_passes_the_checks_of_scikit_learn(estimator):
    results = estimator_checks.check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_a_basis_that_learns_fails_only_the_checks_that_start_with_partial_fit():
    results = estimator_checks.check_estimator(fb.BasisRegressor(fb.Spline(5)), on_fail=None)
    failures = [str(result["exception"]) for result in results if result["status"] == "failed"]
    assert len(failures) <= 2
    assert all("a first chunk" in failure for failure in failures)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
def test_passes_the_checks_on_names_and_output(check):
    getattr(estimator_checks, check)("BasisFeatures", fb.BasisFeatures(fb.Polynomial(2)))


@pytest.mark.parametrize("n_targets", [None, 1, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_equals_ridge_on_polynomial_features(rng, n_targets, fit_intercept):
    X, weights = rng.normal(size=(60, 2)), rng.uniform(0, 2, 60)
    y = rng.normal(size=(60, n_targets) if n_targets else 60)
    own = fb.BasisRegressor(fb.Polynomial(3), alpha=0.5, fit_intercept=fit_intercept)
    design = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    peer = Ridge(0.5, fit_intercept=fit_intercept).fit(design, y, weights)
    own.fit(X, y, weights)
    assert own.coef_.shape == (*y.shape[1:], 9)
    assert own.predict(X).shape == y.shape
    assert_allclose(own.coef_.ravel(), peer.coef_.ravel(), atol=1e-10)
    assert_allclose(own.intercept_, peer.intercept_, atol=1e-10)
    assert own.score(X, y, weights) == pytest.approx(peer.score(design, y, weights))


def test_grid_search_in_two_processes_scores_as_polynomial_features_do(cubic):
    own = make_pipeline(StandardScaler(), fb.BasisRegressor(fb.Polynomial(1).on(0, 1)))
    peer = make_pipeline(StandardScaler(), PolynomialFeatures(), LinearRegression())
    own = GridSearchCV(own, {"basisregressor__basis__degree": [1, 2, 3]}, cv=3, n_jobs=2)
    peer = GridSearchCV(peer, {"polynomialfeatures__degree": [1, 2, 3]}, cv=3)
    scores = [search.fit(*cubic).cv_results_["mean_test_score"] for search in (own, peer)]
    assert_allclose(*scores)
    assert own.best_estimator_[-1].basis == fb.Polynomial(3).on(0, 1)


def expression(first=5, second=6, degree=2):
    return fb.Spline(first).on(0) * fb.Spline(second).on(1) + fb.Polynomial(degree).on(2)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"basis__spline-2__knots": 9}, expression(second=9)),
        ({"basis__polynomial__degree": 4}, expression(degree=4)),
        ({"basis__knots": 9}, expression(9, 9)),
        ({"basis__spline-1__knots": 4, "basis__knots": 9}, expression(4, 9)),
        ({"basis__degree": 5, "basis": fb.Polynomial(1)}, fb.Polynomial(5)),
    ],
)
def test_nested_parameters_make_a_new_basis(params, expected):
    basis = expression()
    estimator = fb.BasisRegressor(basis).set_params(**params)
    assert (basis, estimator.basis, clone(estimator).basis) == (expression(), expected, expected)


def test_parameters_given_back_change_nothing(cubic):
    for basis in (expression(), fb.Gaussian(5).on(1).resolve(cubic[0])):
        estimator = fb.BasisFeatures(basis)
        assert estimator.set_params(**estimator.get_params()).basis is basis
    assert fb.BasisFeatures(fb.Polynomial(3).on("x")).get_params()["basis__degree"] == 3


@pytest.mark.parametrize(("name", "cause"), [("degree", "Ambiguous"), ("knot", "Invalid")])
def test_a_bad_parameter_is_refused_with_the_good_ones(name, cause):
    with pytest.raises(ValueError, match=f"{cause}.*basis__spline-1__knots"):
        fb.BasisRegressor(expression()).set_params(**{f"basis__{name}": 2})


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_tables_with_labels_and_dates_fit_as_in_the_plain_call(frame, convert):
    X, y = frame
    estimator = fb.BasisRegressor(MIXED).fit(convert(X), y)
    expected = fb.fit(MIXED, X, y).predict(X, return_std=True)
    assert_allclose(estimator.predict(convert(X), return_std=True), expected, rtol=1e-6)
    assert estimator.n_features_in_ == 3


def test_labels_work_in_arrays_and_lists(frame):
    X, y = frame[0][["x", "site"]], frame[1]
    estimator = fb.BasisRegressor(fb.Linear().on(0) + fb.Categorical().on(1))
    design = np.column_stack([X.x, X.site == "a"])
    for rows in (X.to_numpy(), X.to_numpy().tolist()):
        assert_allclose(
            estimator.fit(rows, y).predict(rows), LinearRegression().fit(design, y).predict(design)
        )


def test_column_transformer_gives_named_columns(frame):
    X = frame[0].set_index(np.arange(200)[::-1])
    steps = [
        ("smooth", fb.BasisFeatures(fb.Spline(5)), ["x"]),
        ("levels", fb.BasisFeatures(fb.Categorical()), ["site"]),
    ]
    table = ColumnTransformer(steps).set_output(transform="pandas").fit_transform(X)
    assert_allclose(table.iloc[:, :7], SplineTransformer(5).fit_transform(X[["x"]]), atol=1e-12)
    assert (table["levels__site=b"] == (X.site == "b")).all()


def test_feature_names_pass_through_a_pipeline_of_arrays(frame):
    basis = fb.Polynomial(2).on(1) + fb.Linear().on(0)
    pipeline = make_pipeline(StandardScaler(), fb.BasisFeatures(basis))
    pipeline.fit(frame[0][["x"]].assign(z=frame[1]))
    assert pipeline.get_feature_names_out().tolist() == ["z", "z^2", "x"]


def test_a_basis_resolved_on_a_wider_table_keeps_its_names(frame):
    features = fb.BasisFeatures(fb.Categorical().on("site").resolve(frame[0]))
    assert features.fit(frame[0][["site"]]).get_feature_names_out().tolist() == ["site=a", "site=b"]


@pytest.mark.parametrize("start_with", ["fit", "partial_fit"])
def test_partial_fit_equals_fit(rng, cubic, start_with):
    (X, y), weights = cubic, rng.uniform(0, 2, 200)
    whole = fb.BasisRegressor(fb.Spline(6, bounds=(-1, 1))).fit(X, y, weights)
    parts = getattr(clone(whole), start_with)(X[:50], y[:50], weights[:50])
    early = parts.model_
    for rows in np.array_split(np.arange(50, 200), 7):
        parts = pickle.loads(pickle.dumps(parts.partial_fit(X[rows], y[rows], weights[rows])))
    assert_allclose(parts.predict(X), whole.predict(X), atol=1e-7)
    assert (early.n_rows, parts.model_.n_rows, parts.fit(X, y).model_.n_rows) == (50, 200, 200)


def test_partial_fit_solves_once_with_the_parameters_that_it_had(cubic, monkeypatch):
    alphas, solve = [], fb.Statistics.solve

    def counted(self, alpha, **options):
        alphas.append(alpha)
        return solve(self, alpha, **options)

    monkeypatch.setattr(fb.Statistics, "solve", counted)
    estimator = fb.BasisRegressor(alpha=2.0).partial_fit(*cubic).partial_fit(*cubic)
    estimator.set_params(alpha=3.0).predict(cubic[0])
    assert (estimator.coef_.shape, alphas) == ((2,), [2.0])


def test_partial_fit_refuses_an_incomplete_or_changed_basis(cubic):
    estimator = fb.BasisRegressor(fb.Spline(5))
    with pytest.raises(ValueError, match="resolve"):
        estimator.partial_fit(*cubic)
    with pytest.raises(NotFittedError):
        estimator.predict(cubic[0])
    with pytest.raises(ValueError, match="earlier rows"):
        estimator.fit(*cubic).set_params(basis__knots=6).partial_fit(*cubic)


@pytest.mark.parametrize("masked", [False, True])
def test_missing_rows_are_refused_or_dropped(cubic, masked):
    X, y = cubic
    holes = np.ma.array(X, mask=np.arange(400).reshape(200, 2) == 15)
    holes, kept = holes if masked else holes.filled(np.nan), np.arange(200) != 7
    strict = fb.BasisRegressor().fit(X[kept], y[kept])
    for call in (strict.predict, fb.BasisFeatures().fit, fb.BasisFeatures().fit_transform):
        with pytest.raises(ValueError, match=r"[Rr]ow 7"):
            call(holes)
    lenient = fb.BasisRegressor(missing="drop").fit(holes, y)
    assert_allclose(lenient.predict(holes), np.where(kept, strict.predict(X), np.nan))
    assert lenient.score(holes, y) == pytest.approx(r2_score(y[kept], strict.predict(X[kept])))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_large_array_is_not_copied(rng, dtype):
    X, y = rng.random((400_000, 20), dtype), rng.random(400_000)
    estimator = fb.BasisRegressor().fit(X, y)
    estimator.predict(X)
    tracemalloc.start()
    estimator.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
