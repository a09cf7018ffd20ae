"""Fast, accurate regression on basis functions: y(x) = w₀ + Σ wⱼφⱼ(x).

>>> import fastbasis as fb
>>> fb.fit(fb.Polynomial(2), [0, 1, 2, 3], [1, 2, 5, 10]).predict([4]).round(9)
array([17.])
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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
    from fastbasis.estimators import BasisClassifier as BasisClassifier
    from fastbasis.estimators import BasisFeatures as BasisFeatures
    from fastbasis.estimators import BasisRegressor as BasisRegressor
    from fastbasis.fitting import accumulate, fit, load
    from fastbasis.fitting.cross_validation import CrossValidation, cross_validate
    from fastbasis.model import Model
    from fastbasis.model.grouped import GroupedModel
    from fastbasis.sources import CSV
    from fastbasis.statistics import Statistics

__version__ = "0.2.0"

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

_HOMES = (
    "bases",
    "fitting",
    "fitting.cross_validation",
    "model",
    "model.grouped",
    "sources",
    "statistics",
)


def __getattr__(name: str) -> Any:
    """Imports the public names on first use, so that the command's help needs no NumPy."""
    if name in ("BasisClassifier", "BasisFeatures", "BasisRegressor"):  # These import scikit-learn.
        return getattr(import_module("fastbasis.estimators"), name)
    if name not in __all__:
        raise AttributeError(f"module 'fastbasis' has no attribute {name!r}")
    for home in _HOMES:
        names = vars(import_module(f"fastbasis.{home}"))
        globals().update({public: names[public] for public in __all__ if public in names})
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
