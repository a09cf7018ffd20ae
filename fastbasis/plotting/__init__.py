"""Pictures of models, bases and cross-validation. Matplotlib is imported when one is drawn.

Those three call this package from their `plot` methods, so it imports them for their types only.
"""

from fastbasis.plotting.bases import plot_basis
from fastbasis.plotting.models import plot_model
from fastbasis.plotting.strengths import plot_cross_validation

__all__ = ["plot_basis", "plot_cross_validation", "plot_model"]
