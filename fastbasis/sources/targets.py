"""What y looks like, and how the targets of one source line up with those of another."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Targets(NamedTuple):
    n_columns: int
    names: tuple[str, ...] | None
    is_single: bool  # Whether y was 1-D.

    def shaped(self, values: np.ndarray) -> Any:
        """Values with a last axis of targets, in the shape that y had."""
        if not self.is_single:
            return values
        return float(values[0]) if values.ndim == 1 else values[..., 0]

    def places_in(self, given: Targets, title: str = "the data") -> list[int] | None:
        """Where each stands among those given, or None if they are in order."""
        if given.n_columns != self.n_columns:
            raise ValueError(
                f"The number of targets in {title} is {given.n_columns}, but it was "
                f"{self.n_columns} before. Give the same targets each time."
            )
        names, given_names = self.names, given.names
        if self.n_columns == 1 or names is None or given_names is None or given_names == names:
            return None
        if sorted(given_names) != sorted(names):
            raise ValueError(
                f"The targets in {title} are {list(given_names)}, but they were {list(names)} "
                f"before. Give the same targets each time."
            )
        return [given_names.index(name) for name in names]
