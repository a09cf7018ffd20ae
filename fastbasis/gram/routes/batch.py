"""What every route is given, and what it gives back. Costs are in cycles of one core."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows
from fastbasis.design.scaling import ColumnSummary
from fastbasis.gram.triangle import Triangle
from fastbasis.kernels.sums.dense import PRODUCTS_PER_CYCLE, gram_cycles

CALL = 1.5e6
"""The cost of building and starting one program from Python, while the other cores idle."""

DOUBT = 1.3
"""A shortcut must promise this much gain, since all these costs are rough."""

_QR_SLOWDOWN = 4.0  # How much longer a product takes in LAPACK's QR than in our kernels.


class Leeway(NamedTuple):
    """How rough the sums may be, because the caller will correct their solution by more passes."""

    ridge: float = 0.0  # The penalty is known to be at least this times ‖coef‖².
    group_size: int = 1  # If this is above 1, the sums are a sketch of the rows.
    seed: int = 0  # For the sketch's signs. Each Dask partition has its own.


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows to add to the sums of `n_before` earlier ones."""

    before: Triangle
    design: Design
    rows: Rows
    n_before: int
    leeway: Leeway | None = None

    @property
    def has_ridge(self) -> bool:
        """Beside a known ridge, a plain route seldom fails."""
        return bool(self.leeway and self.leeway.ridge)


class Offer(NamedTuple):
    """What a route would cost, and the call that takes it. That gives None if inaccurate."""

    cycles: float
    add: Callable[[], Triangle | Taken | None]
    is_local: bool = False  # Whether each row reaches few functions.


class Taken(NamedTuple):
    """Pending sums with some more rows in them, and the rows that they handed back."""

    pending: Pending
    refused: Iterable[Rows] = ()


class Pending(Protocol):
    """Sums that a route keeps in its own form from batch to batch, in one scaling."""

    @property
    def route(self) -> str: ...

    @property
    def n_rows(self) -> int: ...

    def add(self, rows: Rows) -> Taken | None:
        """The sums with more rows in them, or None if the rows do not suit."""

    def columns(self) -> ColumnSummary: ...

    def added_to(self, before: Triangle) -> Triangle: ...


def gram_cost(n_rows: float, size: float, fill: float = 4.0, n_targets: int = 0) -> float:
    """The cost of filling rows of so many columns, at `fill` cycles a value, and of their AᵀA."""
    return n_rows * (size * fill + gram_cycles(size, n_targets))


def qr_cost(n_rows: float, size: float) -> float:
    return n_rows * size * (25 + _QR_SLOWDOWN * size / PRODUCTS_PER_CYCLE)


def merging_cost(n_rows: float, width: float, size: float) -> float:
    """The cost of merging patches of rows, each of `width` columns out of `size`, by frontal QR."""
    return qr_cost(n_rows, math.sqrt(width * size))
