"""`BasisFeatures`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastbasis.bases import Basis
from fastbasis.bases.evaluation import Reader
from fastbasis.estimators.base import BasisEstimator, check_weights
from fastbasis.sources import Schema, open_source, screen


class BasisFeatures(TransformerMixin, BasisEstimator):
    """The design matrix `basis(X)` as a scikit-learn transformer, to feed any other estimator.

    Args:
        basis: None means `Linear()`. Its arguments are parameters too, such as `basis__degree`.
        missing: "drop" leaves incomplete rows out of `fit`, and transforms them to NaN.

    Attributes:
        basis_: The basis, resolved on the training rows.

    >>> from fastbasis import Polynomial
    >>> BasisFeatures(Polynomial(2)).fit([[2, 3]]).get_feature_names_out(["a", "b"]).tolist()
    ['a', 'b', 'a^2', 'a b', 'b^2']
    """

    def __init__(self, basis: Basis | None = None, *, missing: str = "raise") -> None:
        self.basis = basis
        self.missing = missing

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take centres, knots, bounds and levels from X, and from y as `fastbasis.fit` would."""
        X = self._checked(X, reset=True)
        basis = self._resolved(X, y, sample_weight)
        if self.missing == "raise":
            source = open_source(X, None, sample_weight, targets=False)
            for chunk in Reader(basis.terms, basis.resolved_schema).chunks(source):
                next(screen(chunk, "raise"))
        self.basis_ = basis
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """`fit`, then `transform`, which is the one to look for missing values."""
        self.basis_ = self._resolved(self._checked(X, reset=True), y, sample_weight)
        return self.transform(X)

    def transform(self, X: Any) -> np.ndarray:
        """The (N, M) design matrix."""
        check_is_fitted(self, "basis_")
        design = self.basis_(self._checked(X, reset=False))
        self._refuse_missing(design)
        return design

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A readable name for each function."""
        check_is_fitted(self, "basis_")
        inputs = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        basis, schema = self.basis_, self.basis_.resolved_schema
        if schema.names is None:
            basis = basis.completed_as(Schema(tuple(inputs), schema.kinds))
        return np.array(basis.names, object)

    def _resolved(self, X: Any, y: Any, sample_weight: Any) -> Basis:
        check_weights(sample_weight)
        basis = self._given_basis()
        learns = any(family.may_grow or family.needs().targets for family in basis.families())
        # The next estimator may be a classifier, whose labels are nothing to regress on.
        is_numeric = learns and y is not None and np.asarray(y).dtype.kind in "biuf"
        return basis.resolve(X, sample_weight, y=y if is_numeric else None)
