"""The sums of each group of rows, from one pass over a source.

Rows wait until they make a batch, which is sorted by group. A group's part of it goes to a `State`
of its own if it is large, or lies far from the others. All other parts go to one `Stack` together.
"""

from __future__ import annotations

import copy
import functools
from collections import Counter
from collections.abc import Callable, Hashable

import numpy as np

from fastbasis import linalg
from fastbasis.design.matrix import summarise_sample
from fastbasis.design.rounding import check_powers
from fastbasis.design.rows import Rows
from fastbasis.design.scaling import Scaling
from fastbasis.gram.buffer import RowBuffer
from fastbasis.gram.routes.batch import CALL
from fastbasis.gram.stack import MOST_COLUMNS, Stack
from fastbasis.gram.state import State
from fastbasis.gram.triangle import Triangle
from fastbasis.kernels.distinct import MULTIPLIERS
from fastbasis.kernels.sums.grouped import qr_cycles, sorted_rows
from fastbasis.sources import Chunk, Kind, Missing, Source, screen
from fastbasis.sources.chunk import Labels
from fastbasis.sources.missing import has_weight

_MOST_BYTES = 8 << 30  # For the sums of all the groups together.
_BYTES_BESIDE_SUMS = 4000  # For each group.
_MOST_PENDING = 20  # Pending sums can be large, so only this many groups may keep them.


def fold_of(positions: np.ndarray, n_folds: int) -> np.ndarray:
    """The fold of each row, by a fixed hash of its number. The numbers must rise.

    Each run of `n_folds` rows has one row in each fold, so the folds are even. The hash turns each
    run by its own amount, so that no fold follows a cycle in the rows.
    """
    runs = positions // n_folds
    mixed = np.arange(runs[0], runs[-1] + 1, dtype=np.uint64)
    for factor in MULTIPLIERS:
        mixed *= np.uint64(factor)
        mixed ^= mixed >> np.uint64(31)
    turns = (mixed >> np.uint64(33)).astype(np.intp)
    return (positions + turns[runs - runs[0]]) % n_folds


def fold_labels(chunk: Chunk, n_folds: int) -> Labels:
    codes = fold_of(chunk.positions(), n_folds)
    return Labels(codes, np.arange(codes.max() + 1))


class Groups:
    """Rows go to `n_folds` folds or, with no count, to the groups that their chunks name.

    Once it is read or merged, each group is either in `stack` or in `states`.
    """

    def __init__(self, empty: State, n_folds: int | None = None) -> None:
        self._empty, self._n_folds = empty, n_folds
        self.numbers: dict[Hashable, int] = {}  # Of each label that has usable rows.
        self.kind: Kind = "number"  # Of the labels.
        self.dropped: Counter[Hashable] = Counter()  # By label, or None for rows without one.
        self.states: dict[int, State] = {}
        self.shared = empty.training  # It has no rows, but the scaling of the stack.
        side = self.shared.form.size + self.shared.targets.n_columns
        can_stack = isinstance(empty.sums, Triangle) and side <= MOST_COLUMNS
        self._most_stacked_rows = 2 * CALL / qr_cycles(side) if can_stack else 0
        self.stack = Stack.empty(self.shared)

    def check_count(self, n_groups: int) -> None:
        most = _MOST_BYTES // (self._empty.sums.nbytes + _BYTES_BESIDE_SUMS)
        if n_groups > most:
            raise ValueError(
                f"With this basis the limit is {most:,} folds or groups. Use fewer, or a smaller "
                f"basis."
            )

    def read(self, source: Source, missing: Missing, advance: Callable[[int], None]) -> Groups:
        """Take in all the rows of a source."""
        training = self._empty.training
        step = training.rows_per_chunk
        buffer, waiting = RowBuffer(), []
        for whole in training.chunks_of(source):
            self.kind = whole.origin.group_kind
            for chunk in whole.pieces(step):
                for usable in self._screened(chunk, missing):
                    rows, numbers = training.rows_of(usable), self._numbers_of(usable)
                    if 4 * len(rows) >= step:
                        self._add(rows, numbers)
                        continue
                    buffer, _ = buffer.extended(rows, np.inf)
                    waiting.append(numbers)
                    if buffer.n_rows >= step:
                        self._add(buffer.rows(), np.concatenate(waiting))
                        buffer, waiting = RowBuffer(), []
                advance(chunk.n_rows)
        if waiting:
            self._add(buffer.rows(), np.concatenate(waiting))
        self.states = {number: state.flushed() for number, state in self.states.items()}
        return self._settled()

    def _labels_of(self, chunk: Chunk) -> Labels:
        if self._n_folds is None and chunk.groups is not None:
            return chunk.groups
        return fold_labels(chunk, self._n_folds or 1)

    def _screened(self, chunk: Chunk, missing: Missing) -> list[Chunk]:
        """The usable rows of a chunk. The others are counted in `dropped`."""
        screened = list(screen(chunk, missing))
        usable = [piece for piece, _ in screened if piece.n_rows]
        if any(n_dropped for _, n_dropped in screened):
            is_dropped = has_weight(chunk)
            for piece in usable:
                is_dropped[piece.positions() - chunk.first_row] = False
            codes, values = self._labels_of(chunk)
            self.dropped.update(np.array([*values.tolist(), None], object)[codes[is_dropped]])
        return usable

    def _numbers_of(self, chunk: Chunk) -> np.ndarray:
        """The number of each row's group."""
        codes, values = self._labels_of(chunk)
        used, numbers = np.flatnonzero(np.bincount(codes)), np.empty(len(values), np.intp)
        numbers[used] = self._numbered(values[used].tolist())
        return numbers[codes]

    def _numbered(self, labels: list[Hashable]) -> list[int]:
        numbers = [self.numbers.setdefault(label, len(self.numbers)) for label in labels]
        self.check_count(len(self.numbers))
        return numbers

    def _add(self, rows: Rows, numbers: np.ndarray) -> None:
        counts, starts = np.bincount(numbers), np.zeros(numbers.max() + 1, np.intp)
        is_small = counts <= self._most_stacked_rows
        small, large = np.flatnonzero(is_small & (counts > 0)), np.flatnonzero(~is_small)
        order = np.append(small, large)
        starts[order] = counts[order].cumsum() - counts[order]
        rows = Rows([sorted_rows(rows.blocks, numbers, starts)], rows.weighted)
        if len(small):
            is_taken = self._stack(rows[: counts[small].sum()], small, counts[small])
            large = np.append(small[~is_taken], large)
        for number in large.tolist():
            own = rows[starts[number] : starts[number] + counts[number]]
            state = self.states.get(number, self._empty).with_finite_rows(own, is_last=True)
            self.states[number] = state if number < _MOST_PENDING else state.flushed()

    def _stack(self, rows: Rows, groups: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Add sorted rows to the stack, and tell which of their groups it could take."""
        form = self.shared.form
        with np.errstate(all="ignore"), linalg.blas_threads(form.size, 1):
            sample = summarise_sample(form, rows, len(rows))
            check_powers(form, sample)
            if not len(self.stack.groups):
                self.shared = self.shared._replace(scaling=Scaling.fitting(sample, form.degrees))
            self.shared = self.shared.noting_targets(rows)
            stack = Stack.of_rows(self.shared, rows, groups, counts)
            is_taken = stack.suits(form, self.shared.scaling)
            self.stack = self.stack.merged(stack.only(is_taken))
        return is_taken

    def _settled(self) -> Groups:
        """Groups that have a state take their rows out of the stack."""
        self._unstack(np.isin(self.stack.groups, list(self.states)))
        return self

    def _unstack(self, is_moved: np.ndarray) -> None:
        for place in np.flatnonzero(is_moved).tolist():
            self._merge_state(int(self.stack.groups[place]), self.stack.state(place, self.shared))
        self.stack = self.stack.only(~is_moved)

    def _merge_state(self, number: int, state: State) -> None:
        self.states[number] = self.states[number].merged(state) if number in self.states else state

    def _copy(self) -> Groups:
        twin = copy.copy(self)
        twin.numbers, twin.states = dict(self.numbers), dict(self.states)
        return twin

    def merged(self, other: Groups) -> Groups:
        """The rows of both. Neither is changed."""
        both, other = self._copy(), other._copy()
        both.kind = self.kind if self.numbers else other.kind
        both.dropped = self.dropped + other.dropped
        if not len(both.stack.groups):
            both.shared = other.shared
        both.shared = both.shared.counting_also(other.shared)
        form, old, new = both.shared.form, other.shared.scaling, both.shared.scaling
        if not new.has_inputs_of(old):
            other._unstack(~other.stack.suits(form, new))
            other.stack = other.stack.rescaled(form, old, new)
        numbers = np.array(both._numbered(list(other.numbers)), np.intp)
        both.stack = both.stack.merged(other.stack._replace(groups=numbers[other.stack.groups]))
        for number, state in other.states.items():
            both._merge_state(int(numbers[number]), state)
        return both._settled()

    @functools.cached_property
    def places(self) -> dict[int, int]:
        """Where each number stands in the stack, once all the rows are in."""
        return {number: place for place, number in enumerate(self.stack.groups.tolist())}

    def state(self, label: Hashable) -> State:
        """One group's rows."""
        number = self.numbers[label]
        state = self.states.get(number) or self.stack.state(self.places[number], self.shared)
        return state.with_dropped(self.dropped[label])
