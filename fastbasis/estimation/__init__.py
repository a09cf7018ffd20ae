"""From a state to estimates."""

from fastbasis.estimation.estimates import Estimates
from fastbasis.estimation.solver import (
    Details,
    Solver,
    coordinates_of,
    no_rows,
    penalty_for,
    require_memory,
)

__all__ = [
    "Details",
    "Estimates",
    "Solver",
    "coordinates_of",
    "no_rows",
    "penalty_for",
    "require_memory",
]
