"""The bases: their families, the algebra that combines them, and their evaluation."""

from fastbasis.bases.basis import Basis
from fastbasis.bases.families.categorical import Categorical
from fastbasis.bases.families.custom import Custom
from fastbasis.bases.families.fourier import Fourier
from fastbasis.bases.families.polynomial import Constant, Linear, Polynomial, multi_indices
from fastbasis.bases.families.radial import Gaussian, Radial
from fastbasis.bases.families.random import Random
from fastbasis.bases.families.sigmoid import Sigmoid
from fastbasis.bases.families.spline import Spline
from fastbasis.bases.families.surface import Surface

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
    "Random",
    "Sigmoid",
    "Spline",
    "Surface",
    "multi_indices",
]
