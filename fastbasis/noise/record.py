"""`Noise`: what a model keeps of its noise, where that is more than a residual sum of squares."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any, NamedTuple

from fastbasis.noise import FAMILIES, Likelihood, Normal


class Noise(NamedTuple):
    """The defaults stand for independent Gaussian noise, with the usual error bars."""

    family: Likelihood = Normal()
    has_offset: bool = False
    offset_column: str | None = None
    cov_type: str = "model"  # Or "HC1", or "cluster".
    n_clusters: int = 0
    ar1: float = 0.0
    # The rest is for the families other than the Gaussian.
    scale: float = 1.0
    deviance: float = 0.0
    log_likelihood: float = 0.0
    working_likelihood: float = 0.0  # The Gaussian one of the last least-squares problem.
    explained: float = 0.0
    problem: str | None = None  # Why the fit did not converge.

    def require_offsets(self, offsets: object) -> None:
        """Targets cannot be compared with the fit unless they come with their offsets."""
        if self.has_offset and offsets is None:
            raise ValueError("The model was fitted with an offset. Give these rows' as offset=.")

    def to_document(self) -> dict[str, Any]:
        numbers = {name: repr(float(getattr(self, name))) for name in _MAY_BE_NAN}
        return (
            self._asdict() | numbers | {"family": self.family.name, "shapes": asdict(self.family)}
        )

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Noise:
        """Raises an error unless a fit could have left each field."""
        fields: dict[str, Any] = document | {name: float(document[name]) for name in _MAY_BE_NAN}
        shapes = fields.pop("shapes")
        noise = cls(**fields)._replace(family=FAMILIES[fields["family"]](**shapes))
        if not (
            document.keys() == cls().to_document().keys()
            and shapes.keys() == asdict(noise.family).keys()
            and all(0 < value < math.inf for value in shapes.values())
            and all(isinstance(text, str | None) for text in (noise.offset_column, noise.problem))
            and isinstance(noise.has_offset, bool)
            and noise.cov_type in ("model", "HC1", "cluster")
            and isinstance(noise.n_clusters, int)
            and (noise.n_clusters > 1) == (noise.cov_type == "cluster")
            and -1 < noise.ar1 < 1
            and not noise.scale < 0
        ):
            raise ValueError("The field 'noise' is not valid.")
        return noise


_MAY_BE_NAN = "scale", "deviance", "log_likelihood", "working_likelihood", "explained"
"""JSON holds such numbers only as text."""
