"""`Model`: what a fit found, its predictions and its summary."""

from fastbasis.model.model import Model

__all__ = ["Model"]
