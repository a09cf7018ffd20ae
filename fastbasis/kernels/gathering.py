"""Moved to `copying`."""

from fastbasis.kernels.copying import ALL_ROWS, gather

__all__ = ["ALL_ROWS", "gather"]
