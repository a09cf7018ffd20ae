"""`BasisClassifier`."""

from __future__ import annotations

import functools
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from fastbasis.bases import Basis
from fastbasis.checks import flag
from fastbasis.estimators.base import BasisEstimator, check_weights
from fastbasis.fitting import fit
from fastbasis.fitting.noisy.family import SeparationError
from fastbasis.model import Model


class BasisClassifier(ClassifierMixin, BasisEstimator):
    """`fastbasis.fit(..., family="binomial")` as a scikit-learn classifier of two classes.

    If the basis separates the classes perfectly, it warns and takes the ridge penalty of
    `LogisticRegression`. The arguments are those of `BasisRegressor`.

    Attributes:
        classes_: The two labels, in order.
        model_: The `Model` of the probability of the second, with its intervals, summary and plot.
        coef_: (1, M).

    >>> X, y = [[0], [1], [2], [3]], ["no", "yes", "no", "yes"]
    >>> BasisClassifier().fit(X, y).predict([[0], [3]]).tolist()
    ['no', 'yes']
    """

    model_: Model

    def __init__(
        self,
        basis: Basis | None = None,
        *,
        alpha: Any = "auto",
        penalty: Any = None,
        fit_intercept: bool = True,
        missing: str = "raise",
    ) -> None:
        self.basis = basis
        self.alpha = alpha
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.missing = missing

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Resolve the basis on X, and fit the log odds of the second class."""
        if y is None:
            raise ValueError("BasisClassifier requires y to be passed, but the target y is None.")
        self.__dict__.pop("model_", None)
        X, y = self._checked(X, reset=True), column_or_1d(y, warn=True)
        check_weights(sample_weight)
        check_classification_targets(y)
        classes = np.unique(y)
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported, but y has {len(classes)} classes. Wrap "
                f"the estimator in sklearn.multiclass.OneVsRestClassifier."
            )
        if len(classes) < 2:
            raise ValueError("y holds only one class. Give rows of both.")
        fit_with = functools.partial(
            fit,
            self._given_basis(),
            X,
            y == classes[1],
            family="binomial",
            intercept=flag("fit_intercept", self.fit_intercept),
            sample_weight=sample_weight,
            missing=self.missing,
            progress=False,
        )
        try:
            self.model_ = fit_with(alpha=self.alpha, penalty=self.penalty)
        except SeparationError:
            self.model_ = fit_with(alpha=1.0)
            warnings.warn(
                "The classes are perfectly separated, so the coefficients have no finite estimate. "
                "They were fitted under a ridge penalty with alpha=1; set alpha to choose it.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self.classes_ = classes
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of the second class."""
        check_is_fitted(self, "model_")
        log_odds = np.asarray(self.model_._on_link_scale.predict(self._checked(X, reset=False)))
        self._refuse_missing(log_odds)
        return log_odds

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (N, 2) probabilities of the classes."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        from scipy.special import log_expit

        return log_expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class. No label stands for a missing one, so a missing input is an error."""
        log_odds = self.decision_function(X)
        if np.isnan(log_odds).any():
            raise ValueError(
                f"Row {np.isnan(log_odds).argmax()} of X has a missing value, so it has no class. "
                f"Leave it out, or use predict_proba, which gives NaN there."
            )
        return self.classes_[(log_odds > 0).astype(np.intp)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the complete rows whose class is predicted."""
        from sklearn.metrics import accuracy_score

        log_odds = self.decision_function(X)
        kept = ~np.isnan(log_odds)
        predicted = self.classes_[(log_odds[kept] > 0).astype(np.intp)]
        weights = None if sample_weight is None else np.asarray(sample_weight)[kept]
        return accuracy_score(column_or_1d(y)[kept], predicted, sample_weight=weights)

    @property
    def coef_(self) -> np.ndarray:
        check_is_fitted(self, "model_")
        return self.model_.coef[None]

    @property
    def intercept_(self) -> np.ndarray:
        check_is_fitted(self, "model_")
        return np.array([self.model_.intercept])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = False  # `predict` cannot take them.
        return tags
