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
    sandwich_ratios: tuple[float, ...] = ()
    """Along each column of the posterior's root, the sandwich's variance over the model's."""
    ar1: float = 0.0
    sandwich_prior: float = 1.0  # The same ratio for the penalty's part of the variance.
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
        return self._asdict() | {"family": self.family.name, "shapes": asdict(self.family)}

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Noise:
        """It raises an error unless a fit could have left each field."""
        family = FAMILIES[document["family"]](**document["shapes"])
        noise = cls(*(document[name] for name in cls._fields))._replace(family=family)
        noise = noise._replace(sandwich_ratios=tuple(noise.sandwich_ratios))
        positive = *family.shapes, *noise.sandwich_ratios, noise.sandwich_prior
        numbers = *noise[cls._fields.index("ar1") : -1], *positive
        if not (
            document["shapes"].keys() == asdict(family).keys()
            and all(type(number) is float for number in numbers)
            and all(0 < value < math.inf for value in positive)
            and all(isinstance(text, str | None) for text in (noise.offset_column, noise.problem))
            and type(noise.has_offset) is bool
            and noise.cov_type in ("model", "HC1", "cluster")
            and type(noise.n_clusters) is int
            and (noise.n_clusters > 1 if noise.cov_type == "cluster" else noise.n_clusters == 0)
            and -1 < noise.ar1 < 1
            and not noise.scale < 0
        ):
            raise ValueError("The field 'noise' is not valid.")
        return noise
