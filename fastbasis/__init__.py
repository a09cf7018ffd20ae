"""Fast, accurate regression on basis functions: y(x) = w₀ + Σ wⱼφⱼ(x).

>>> import fastbasis as fb
>>> fb.fit(fb.Polynomial(2), [0, 1, 2, 3], [1, 2, 5, 10]).predict([4]).round(9)
array([17.])
"""

from typing import TYPE_CHECKING, Any

from fastbasis.bases import (
    Basis,
    Categorical,
    Constant,
    Custom,
    Fourier,
    Gaussian,
    Linear,
    Polynomial,
    Radial,
    Random,
    Sigmoid,
    Spline,
    Surface,
    multi_indices,
)
from fastbasis.fitting import accumulate, fit, load
from fastbasis.fitting.cross_validation import CrossValidation, cross_validate
from fastbasis.model import Model
from fastbasis.model.grouped import GroupedModel
from fastbasis.sources import CSV
from fastbasis.statistics import Statistics

if TYPE_CHECKING:
    from fastbasis.estimators import BasisFeatures as BasisFeatures
    from fastbasis.estimators import BasisRegressor as BasisRegressor

__version__ = "0.1.0"

__all__ = [
    "CSV",
    "Basis",
    "Categorical",
    "Constant",
    "CrossValidation",
    "Custom",
    "Fourier",
    "Gaussian",
    "GroupedModel",
    "Linear",
    "Model",
    "Polynomial",
    "Radial",
    "Random",
    "Sigmoid",
    "Spline",
    "Statistics",
    "Surface",
    "accumulate",
    "cross_validate",
    "fit",
    "load",
    "multi_indices",
]


def __getattr__(name: str) -> Any:
    if name in ("BasisFeatures", "BasisRegressor"):  # On demand, as they import scikit-learn.
        from fastbasis import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module 'fastbasis' has no attribute {name!r}")
