"""The immutable contents of `Statistics`: a resolved basis, its accumulation, and counters."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastbasis.bases import Basis
from fastbasis.bases.arguments import MAX_FITTED, check_size
from fastbasis.design.rows import NotFiniteError, Rows
from fastbasis.design.scaling import ColumnSummary, Scaling
from fastbasis.design.working import WorkingForm, working_form
from fastbasis.gram.accumulation import Accumulation
from fastbasis.gram.alignment import aligned
from fastbasis.gram.factor import Triangle
from fastbasis.kernels.runner import reporting_to
from fastbasis.kernels.scans import sum_of_logs
from fastbasis.progress import Metered
from fastbasis.sources import Chunk, Missing, Source, Targets, screen
from fastbasis.storage.documents import basis_from_document, basis_to_document


@dataclass(frozen=True)
class Tally:
    basis: Basis
    targets: Targets
    accumulation: Accumulation
    n_rows: int = 0
    n_dropped: int = 0
    log_weights: float = 0.0

    @classmethod
    def empty(cls, basis: Basis, targets: Targets) -> Tally:
        check_size(basis, basis.n_functions, MAX_FITTED)
        form = working_form(basis)
        what = "The basis, with its lower-order terms and the targets,"
        check_size(what, form.size + targets.n_columns, 2 * MAX_FITTED)
        return cls(basis, targets, Accumulation(form))

    @property
    def form(self) -> WorkingForm:
        return self.accumulation.form

    def chunks_of(self, source: Source) -> Iterator[Chunk]:
        """With the columns and the targets in this tally's order."""
        order = self.targets.places_in(source.targets)
        return (chunk.with_targets_in(order) for chunk in self.form.reader.chunks(source))

    def with_source(
        self, source: Source, missing: Missing, advance: Callable[[int], None], *, final: bool
    ) -> Tally:
        """With all of a source's rows. `final` says that no others will follow."""
        tally, done = self, 0
        for chunk in self.chunks_of(source):
            done += chunk.n_rows
            tally = tally.with_chunk(chunk, missing, advance, final=final and done == source.n_rows)
        return tally

    def with_chunk(
        self, chunk: Chunk, missing: Missing, advance: Callable[[int], None], *, final: bool
    ) -> Tally:
        with Metered(advance, chunk.n_rows) as listener, reporting_to(listener):
            return self._with_unscreened(chunk, missing, final)

    def _with_unscreened(self, chunk: Chunk, missing: Missing, final: bool) -> Tally:
        if missing == "raise":
            try:  # The kernels notice a missing value for free, so look for it only if they do.
                return self._with_clean(chunk, final)
            except NotFiniteError:
                pass
        tally = self
        for piece, n_dropped in screen(chunk, missing):
            if piece.n_rows:
                with self._explaining_overflow():
                    tally = tally._with_clean(piece, final and piece is chunk)
            tally = tally.with_dropped(n_dropped)
        return tally

    @contextmanager
    def _explaining_overflow(self) -> Iterator[None]:
        try:
            yield
        except NotFiniteError:
            raise ValueError(
                f"The data is finite, but {self.basis!r} or the targets overflow float64 or give "
                f"NaN on it. Rescale the inputs and targets, lower the degree, or correct the "
                f"Custom function."
            ) from None

    def with_dropped(self, n_rows: int) -> Tally:
        return replace(self, n_dropped=self.n_dropped + n_rows)

    def _with_clean(self, chunk: Chunk, final: bool) -> Tally:
        blocks, log_weights = [*self.form.reader.blocks(chunk), *chunk.targets], 0.0
        if chunk.weights is not None:
            blocks.append(chunk.weights[:, None])
            with reporting_to(None):
                log_weights = sum_of_logs(chunk.weights)
            if not np.isfinite(log_weights):
                raise NotFiniteError
        rows = Rows(blocks, chunk.weights is not None)
        accumulation = self.accumulation.add(rows, more_to_come=not final)
        n_rows, log_weights = self.n_rows + len(rows), self.log_weights + log_weights
        return Tally(self.basis, self.targets, accumulation, n_rows, self.n_dropped, log_weights)

    def settled(self) -> Tally:
        if self.accumulation.is_settled:
            return self
        with self._explaining_overflow():
            return self._with(self.accumulation.settled())

    def without_factor(self) -> Tally:
        """What a model keeps of its statistics."""
        return self._with(self.accumulation._replace(factor=None))

    def _with(self, accumulation: Accumulation) -> Tally:
        counters = self.n_rows, self.n_dropped, self.log_weights
        return Tally(self.basis, self.targets, accumulation, *counters)

    def merged(self, other: Tally) -> Tally:
        """The rows of both, which must be settled."""
        if self.basis != other.basis:
            raise ValueError(
                f"These statistics have different bases: {self.basis!r} and {other.basis!r}. "
                f"Resolve one basis first, and give it to both."
            )
        gains_names = other.form.reader.schema.names and not self.form.reader.schema.names
        first, second = (other, self) if gains_names else (self, other)
        order = first.targets.places_in(second.targets, "the other statistics")
        theirs = aligned(second.accumulation, first.form, order or range(self.targets.n_columns))
        with self._explaining_overflow():
            accumulation = first.accumulation.merged(theirs)
        return Tally(
            first.basis,
            first.targets,
            accumulation,
            self.n_rows + other.n_rows,
            self.n_dropped + other.n_dropped,
            self.log_weights + other.log_weights,
        )

    def __sizeof__(self) -> int:
        """Dask goes by this in placing tasks and in spilling results to disk."""
        factor = self.accumulation.factor
        return object.__sizeof__(self) + (0 if factor is None else factor.upper.nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tally.from_document, (self.settled().to_document(for_file=False),)

    def to_document(self, *, for_file: bool) -> dict[str, Any]:
        """Plain data, once settled. A pickle keeps the basis itself, which may be Custom."""
        state = self.accumulation
        parts = {"spread": state.spread, "frame": state.scaling, "factor": state.factor}
        return {
            "basis": basis_to_document(self.basis) if for_file else self.basis,
            "targets": self.targets._asdict(),
            "n_rows": self.n_rows,
            "n_dropped": self.n_dropped,
            "log_weights": self.log_weights,
            "routes": list(state.routes),
            **{name: part and part._asdict() for name, part in parts.items()},
        }

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Tally:
        basis, targets = basis_from_document(document["basis"]), Targets(**document["targets"])
        empty = cls.empty(basis, targets._replace(names=targets.names and tuple(targets.names)))
        spread, scaling, factor = document["spread"], document["frame"], document["factor"]
        state = empty.accumulation._replace(
            spread=spread and ColumnSummary(**spread),
            scaling=scaling and Scaling(**scaling),
            factor=factor and Triangle(np.asfortranarray(factor["upper"]), factor["order"]),
            n_absorbed=document["n_rows"],
            routes=tuple(document["routes"]),
        )
        counters = {name: document[name] for name in ("n_rows", "n_dropped", "log_weights")}
        return replace(empty, accumulation=state, **counters)
