"""From a state to estimates."""

from fastbasis.estimation.estimates import Deferred, Estimates
from fastbasis.estimation.solver import Solver, coordinates_of, no_rows, penalty_for, require_memory

__all__ = [
    "Deferred",
    "Estimates",
    "Solver",
    "coordinates_of",
    "no_rows",
    "penalty_for",
    "require_memory",
]
