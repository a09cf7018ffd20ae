"""`BasisClassifier`, and `BasisRegressor` under a family, against scikit-learn's estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor
from sklearn.multiclass import OneVsRestClassifier

import fastbasis as fb

EXACT = {"solver": "newton-cholesky", "tol": 1e-12}


@pytest.fixture
def X(rng):
    return rng.normal(size=(300, 2))


def test_a_number_is_the_ridge_of_logistic_regression(X, draw, rng):
    y, weights = np.where(draw("binomial", X @ [1, -2]), "yes", "no"), rng.uniform(1, 2, 300)
    ours = fb.BasisClassifier(alpha=4.0).fit(X, y, weights)
    theirs = LogisticRegression(C=0.25, **EXACT).fit(X, y, weights)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-8)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-8)
    assert ours.score(X, y, weights) == theirs.score(X, y, weights)


def test_separated_classes_get_the_default_ridge_and_a_warning(X):
    with pytest.warns(ConvergenceWarning, match="separated"):
        ours = fb.BasisClassifier().fit(X, X[:, 0] > 0)
    assert_allclose(ours.coef_, LogisticRegression(**EXACT).fit(X, X[:, 0] > 0).coef_, atol=1e-7)


def test_more_classes_need_the_wrapper(X, rng):
    y = np.digitize(X[:, 0] + 0.3 * rng.logistic(size=300), [-0.5, 0.5])
    with pytest.raises(ValueError, match="OneVsRestClassifier"):
        fb.BasisClassifier().fit(X, y)
    assert OneVsRestClassifier(fb.BasisClassifier(fb.Spline(6))).fit(X, y).score(X, y) > 0.65


def test_an_incomplete_row_has_no_class(X, draw):
    y, X[0, 0] = draw("binomial", X[:, 1]), np.nan
    ours = fb.BasisClassifier(missing="drop").fit(X, y)
    assert np.isnan(ours.predict_proba(X)[0]).all()
    assert ours.score(X, y) == ours.score(X[1:], y[1:])
    with pytest.raises(ValueError, match=r"Row 0 .* no class"):
        ours.predict(X)


@pytest.mark.parametrize(
    ("family", "peer"), [("poisson", PoissonRegressor), ("gamma", GammaRegressor)]
)
def test_a_regressor_under_a_family(family, peer, X, draw):
    y = draw(family, X @ [0.5, -0.2])
    ours, theirs = fb.BasisRegressor(family=family, alpha=30.0), peer(alpha=0.1, **EXACT)
    assert_allclose(ours.fit(X, y).predict(X), theirs.fit(X, y).predict(X), rtol=1e-6)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))
    assert not hasattr(ours, "partial_fit")
