"""`BasisRegressor`."""

from __future__ import annotations

import functools
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, column_or_1d

from fastbasis.bases import Basis
from fastbasis.checks import flag
from fastbasis.dataset import Dataset
from fastbasis.estimators.base import BasisEstimator, check_weights
from fastbasis.fitting import fit, statistics_for
from fastbasis.model import Model
from fastbasis.noise import FAMILIES, Normal
from fastbasis.solve.penalties import check_alpha
from fastbasis.sources import open_source
from fastbasis.statistics import Statistics


class BasisRegressor(MultiOutputMixin, RegressorMixin, BasisEstimator):
    """`fastbasis.fit` as a scikit-learn regressor. X may be a table with labels and dates.

    Args:
        basis: None means `Linear()`. Its arguments are parameters too, such as `basis__degree`.
        alpha: As in `fit`, like `penalty`, `family`, `cov_type` and `ar1`.
        solver: As in `fit`, but "direct" by default, which alone keeps `statistics_`.
        missing: "drop" skips incomplete rows in `fit` and `score`, and predicts NaN for them.

    Attributes:
        model_: The `Model`, with its intervals, summary and plot.
        coef_: (M,), or (K, M) for K targets.
        statistics_: After a fit in one pass, all the rows so far, to solve again or to save.

    >>> from fastbasis import Polynomial
    >>> BasisRegressor(Polynomial(2)).fit([[0], [1], [2]], [1, 2, 5]).predict([[3]]).round(9)
    array([10.])
    """

    statistics_: Statistics

    def __init__(
        self,
        basis: Basis | None = None,
        *,
        alpha: Any = "auto",
        penalty: Any = None,
        family: str = "gaussian",
        cov_type: str | None = None,
        ar1: float | str | None = None,
        solver: str = "direct",
        fit_intercept: bool = True,
        missing: str = "raise",
    ) -> None:
        self.basis = basis
        self.alpha = alpha
        self.penalty = penalty
        self.family = family
        self.cov_type = cov_type
        self.ar1 = ar1
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.missing = missing

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, clusters: Any = None
    ) -> Self:
        """Resolve the basis on X and fit it, forgetting any earlier rows."""
        for name in ("statistics_", "_model"):
            self.__dict__.pop(name, None)
        X, basis = self._training_inputs(X, y), self._given_basis()
        check_weights(sample_weight)
        if self._takes_one_pass() and offset is None and clusters is None:
            source = open_source(X, y, sample_weight, keep=basis.named_columns)
            with Dataset.opened(source, self.missing, progress=False) as data:
                statistics = statistics_for(basis, data, self.alpha, self.penalty)
            self._model: Model | None = self._solver(statistics)()
            return self._keep(statistics)
        if not self._has_plain_noise() and getattr(y, "shape", ())[1:] == (1,):
            y = column_or_1d(y, warn=True)
        names = ("alpha", "penalty", "family", "cov_type", "ar1", "solver", "missing")
        options = {name: getattr(self, name) for name in names}
        options |= {"sample_weight": sample_weight, "offset": offset, "clusters": clusters}
        self._model = fit(basis, X, y, intercept=self.fit_intercept, progress=False, **options)
        return self

    def _has_plain_noise(self) -> bool:
        return self.family == Normal.name and self.cov_type is None and self.ar1 is None

    def _takes_one_pass(self) -> bool:
        return self._has_plain_noise() and self.solver == "direct"

    @available_if(_takes_one_pass)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows: the result is that of `fit` on all of them, and is solved for when needed.

        To start with this, the basis must be complete, as for `Statistics`.
        """
        X, basis = self._training_inputs(X, y), self._given_basis()
        if self.__sklearn_is_fitted__() and not hasattr(self, "statistics_"):
            raise ValueError("The earlier rows took several passes or had offsets. Call fit.")
        if self.__sklearn_is_fitted__() and basis != self._first_basis:
            raise ValueError(
                f"The earlier rows were taken on {self._first_basis!r}, not {basis!r}. Call fit, "
                f"or start again with a clone."
            )
        statistics = self.statistics_ if self.__sklearn_is_fitted__() else Statistics(basis)
        statistics.update(X, y, sample_weight, missing=self.missing, progress=False)
        self._model = None
        return self._keep(statistics)

    def predict(self, X: Any, return_std: bool = False, *, offset: Any = None) -> Any:
        """The mean and, if asked, the standard deviation of a new observation."""
        result = self.model_.predict(self._checked(X, reset=False), return_std, offset=offset)
        self._refuse_missing(result[0] if return_std else result)
        return result

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """R², averaged over the targets. Under a family, the share of deviance explained."""
        model, X = self.model_, self._checked(X, reset=False)
        return float(np.mean(model.score(X, y, sample_weight, offset=offset, missing=self.missing)))

    @property
    def model_(self) -> Model:
        check_is_fitted(self)
        if self._model is None:
            self._model = self._solve()
        return self._model

    @property
    def coef_(self) -> np.ndarray:
        return self.model_.coef.T

    @property
    def intercept_(self) -> Any:
        return self.model_.intercept

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._has_plain_noise()
        tags.target_tags.positive_only = FAMILIES.get(str(self.family), Normal).limits[0] == 0
        return tags

    def _training_inputs(self, X: Any, y: Any) -> Any:
        if y is None:
            raise ValueError("BasisRegressor requires y to be passed, but the target y is None.")
        check_alpha(self.alpha, self.penalty)
        flag("fit_intercept", self.fit_intercept)
        return self._checked(X, reset=not self.__sklearn_is_fitted__())

    def _solver(self, statistics: Statistics) -> functools.partial[Model]:
        """It binds today's parameters, so that a later `set_params` does not change the fit."""
        return functools.partial(
            statistics.solve, self.alpha, penalty=self.penalty, intercept=self.fit_intercept
        )

    def _keep(self, statistics: Statistics) -> Self:
        self.statistics_, self._solve = statistics, self._solver(statistics)
        self._first_basis: Basis = self._given_basis()
        return self
