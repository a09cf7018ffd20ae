"""What the estimators share: a basis with nested parameters, and scikit-learn's checks on X."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from fastbasis.bases import Basis, Linear
from fastbasis.bases.basis import check_basis
from fastbasis.estimators.parameters import parameters, with_parameters
from fastbasis.sources import check_missing, is_dask
from fastbasis.sources.paths import names_files
from fastbasis.sources.values import kind_of_array

_PREFIX = "basis__"


def check_weights(sample_weight: Any) -> None:
    """scikit-learn expects these words. A column's name, or lazy data, is checked as it is read."""
    is_at_hand = not (sample_weight is None or is_dask(sample_weight) or names_files(sample_weight))
    if is_at_hand and not isinstance(sample_weight, str) and not np.asarray(sample_weight).any():
        raise ValueError("Every sample_weight is zero. Give some row a positive weight.")


class BasisEstimator(BaseEstimator):
    basis: Basis | None
    missing: str

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments and, if `deep`, those of the basis."""
        nested = parameters(self.basis) if deep and isinstance(self.basis, Basis) else {}
        return super().get_params(deep) | {_PREFIX + key: value for key, value in nested.items()}

    def set_params(self, **params: Any) -> Self:
        """Set arguments. Those such as `basis__degree` put a new basis in place of the old."""
        nested = {
            key.removeprefix(_PREFIX): params.pop(key)
            for key in list(params)
            if key.startswith(_PREFIX)
        }
        super().set_params(**params)
        if nested:
            self.basis = with_parameters(self._given_basis(), nested)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def _given_basis(self) -> Basis:
        return Linear() if self.basis is None else check_basis(self.basis)

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """X, after a look at its shape and names. Its values are checked as they are used."""
        check_missing(self.missing)
        is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind == "f"
        if is_matrix or hasattr(X, "columns") or is_dask(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        array = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        if isinstance(X, np.ma.MaskedArray) or array.dtype.kind in "US":
            return X  # Conversion lost the mask, or made text of the numbers beside text.
        if array.dtype == object and "other" in map(kind_of_array, array.T):
            return array.astype(float)  # It raises the error that scikit-learn's users know.
        return array

    def _refuse_missing(self, results: Any) -> None:
        """A missing input makes its whole row of results NaN, so X need not be read again."""
        if self.missing == "raise" and isinstance(results, np.ndarray) and results.size:
            first = results if results.ndim == 1 else results[:, 0]
            if np.isnan(first.min()):
                raise ValueError(
                    f"Row {np.isnan(first).argmax()} of X holds NaN, NaT, null or infinity, or "
                    f'overflows the basis. Correct it, or set missing="drop" to get NaN there.'
                )
