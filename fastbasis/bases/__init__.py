"""The bases: one file a family, the algebra that combines them, and their working form."""

from fastbasis.bases.basis import Basis
from fastbasis.bases.categorical import Categorical
from fastbasis.bases.custom import Custom
from fastbasis.bases.exponents import multi_indices
from fastbasis.bases.fourier import Fourier
from fastbasis.bases.polynomial import Constant, Linear, Polynomial
from fastbasis.bases.radial import Gaussian, Radial
from fastbasis.bases.sigmoid import Sigmoid
from fastbasis.bases.spline import Spline

__all__ = [
    "Basis",
    "Categorical",
    "Constant",
    "Custom",
    "Fourier",
    "Gaussian",
    "Linear",
    "Polynomial",
    "Radial",
    "Sigmoid",
    "Spline",
    "multi_indices",
]
