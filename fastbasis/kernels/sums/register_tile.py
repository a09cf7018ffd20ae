"""Moved to `target`."""

from fastbasis.kernels.target import LEFT

__all__ = ["LEFT"]
