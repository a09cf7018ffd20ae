"""`Training`: what is known of the training rows apart from their sums. A model keeps this."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastbasis.bases import Basis
from fastbasis.bases.arguments import check_size, fitting_limit
from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows
from fastbasis.design.scaling import UNSCALED, ColumnSummary, Scaling
from fastbasis.design.working import WorkingForm, working_form
from fastbasis.sources import Chunk, Source, Targets
from fastbasis.sources.chunk import rows_per_chunk


class Memory(NamedTuple):
    """Σf and Σf² over the rows, where forgetting has multiplied a row's weight by f."""

    total: float
    squares: float

    def plus(self, total: float, squares: float) -> Memory:
        return Memory(self.total + total, self.squares + squares)


class Training(NamedTuple):
    basis: Basis  # Resolved.
    targets: Targets
    form: WorkingForm
    scaling: Scaling
    columns: ColumnSummary
    n_rows: int = 0  # Of positive weight.
    n_dropped: int = 0
    log_weights: float = 0.0  # Σ f·log w
    routes: tuple[str, ...] = ()
    memory: Memory | None = None  # None if nothing was forgotten, so that each f is 1.
    has_whole_targets: bool = True  # In a sample of each batch. It serves only for advice.
    has_unit_default: bool = False  # Whether a new row weighs 1, as it did in files of format 1.

    @classmethod
    def empty(cls, basis: Basis, targets: Targets) -> Training:
        support = sum(term.support for term in basis.terms)
        check_size(basis, basis.n_functions, limit := fitting_limit(support))
        form = working_form(basis)
        check_size("The basis, with its lower-order terms,", form.size, 2 * limit)
        columns = ColumnSummary.empty(len(form.degrees) + targets.n_columns)
        scaling = Scaling.placed((UNSCALED,) * len(form.degrees), np.zeros(targets.n_columns))
        return cls(basis, targets, form, scaling, columns)

    def design(self, weighted: bool = False) -> Design:
        return Design(self.form, self.scaling, weighted)

    @property
    def rows_per_chunk(self) -> int:
        """How many rows make a chunk, as `rows_of` gives them."""
        return rows_per_chunk(self.form.reader.n_columns + self.targets.n_columns + 1)

    def chunks_of(self, source: Source) -> Iterator[Chunk]:
        """A source's chunks, with the columns and the targets in the order of training."""
        order = self.targets.places_in(source.targets)
        chunks = self.form.reader.chunks(source)
        return chunks if order is None else (chunk.with_targets_in(order) for chunk in chunks)

    def rows_of(self, chunk: Chunk, advance: Callable[[int], None] | None = None) -> Rows:
        """A chunk as the kernels read it, with its labels as codes."""
        weights = [] if chunk.weights is None else [chunk.weights[:, None]]
        blocks = [*self.form.reader.blocks(chunk), *chunk.targets, *weights]
        return Rows(blocks, bool(weights), advance)

    def counting(self, n_rows: int, n_dropped: int, log_weights: float, *routes: str) -> Training:
        """With these added to its counts, and to its routes."""
        return self._replace(
            n_rows=self.n_rows + n_rows,
            n_dropped=self.n_dropped + n_dropped,
            log_weights=self.log_weights + log_weights,
            routes=tuple(dict.fromkeys(self.routes + routes)) if routes else self.routes,
            memory=self.memory and self.memory.plus(n_rows, n_rows),
        )

    def with_routes(self, *routes: str) -> Training:
        return self.counting(0, 0, 0.0, *routes)

    def counting_also(self, other: Training) -> Training:
        """With another's counts added to its own."""
        both = self.counting(other.n_rows, other.n_dropped, other.log_weights)
        both = both._replace(has_whole_targets=self.has_whole_targets and other.has_whole_targets)
        if self.memory is None and other.memory is None:
            return both
        return both._replace(memory=self.remembered.plus(*other.remembered))

    def noting_targets(self, rows: Rows) -> Training:
        """With `has_whole_targets` brought up to date."""
        if not self.has_whole_targets:
            return self
        targets = rows.sample[:, self.form.reader.n_columns :][:, : self.targets.n_columns]
        return self._replace(has_whole_targets=bool((targets.round() == targets).all()))

    def forgetting(self, factor: float) -> Training:
        """With the counts that follow from multiplying every weight by a factor."""
        total, squares = self.remembered
        memory = Memory(total * factor, squares * factor * factor)
        return self._replace(log_weights=self.log_weights * factor, memory=memory)

    @property
    def remembered(self) -> Memory:
        return self.memory or Memory(self.n_rows, self.n_rows)

    @property
    def weight_scale(self) -> float:
        """Σf / Σf². Times this, forgotten weights are on the scale of precisions again."""
        return self.memory.total / self.memory.squares if self.memory else 1.0

    @property
    def effective_rows(self) -> float:
        """(Σf)² / Σf²: so many rows, with none forgotten, would give a mean of equal variance."""
        return self.remembered.total * self.weight_scale

    @property
    def new_weight(self) -> float:
        """The weight of a new row, where none is given."""
        return 1.0 if self.has_unit_default else math.exp(self.mean_log_weight)

    @property
    def mean_log_weight(self) -> float:
        """The mean of log w, for the weights as they were given."""
        return self.log_weights / self.remembered.total
