"""`Random`: a random effect for each level."""

from __future__ import annotations

from typing import Any

from fastbasis.bases.families.categorical import Categorical
from fastbasis.bases.family import Roughness


class Random(Categorical):
    """Indicators under a ridge whose strength is chosen: a random effect, as `(1 | g)` in lme4.

    A level with few rows is drawn towards 0. A new level gets 0, and the variance of the effects
    is added to its error bar. `Random() * Linear()` gives random slopes.

    Args:
        levels: The labels, or a list of them for each input. None takes those in the data.

    >>> Random(["a", "b"])(["b", "new"])
    array([[0., 1.],
           [0., 0.]])
    """

    def __init__(self, levels: Any = None) -> None:
        super().__init__(levels, unseen="ignore")
        vars(self).update(arguments={"levels": self.levels}, sums_to_one=False)

    def roughness(self) -> Roughness:
        return Roughness()
