"""Pictures of models, bases, checks and cross-validation. Matplotlib is imported on first use.

Those four call this package from their `plot` methods, so it imports them for their types only.
"""

from fastbasis.plotting.bases import plot_basis
from fastbasis.plotting.checks import plot_check
from fastbasis.plotting.models import plot_model
from fastbasis.plotting.strengths import plot_cross_validation

__all__ = ["plot_basis", "plot_check", "plot_cross_validation", "plot_model"]
