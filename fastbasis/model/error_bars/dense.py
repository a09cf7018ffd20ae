"""Error bars at new rows, for unit noise. They are infinite where the data determines nothing."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbasis import linalg
from fastbasis.bases.evaluation import map_rows
from fastbasis.bases.terms import Factor
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Blocks, Output, evaluate
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.matrix import allocate_outputs, allocate_zeros, combine, sum_squares
from fastbasis.kernels.steps.stencils import add_dots, add_quadratic_form
from fastbasis.kernels.threads import thread_limit
from fastbasis.model.error_bars.beyond import Beyond, beyond_terms
from fastbasis.model.error_bars.unreached import Spread, Unreached, unreached_terms
from fastbasis.model.predicting.programs import Outputs
from fastbasis.model.predicting.shares import Shares
from fastbasis.noise import Likelihood
from fastbasis.sources import Source, open_source
from fastbasis.sources.chunk import rows_per_chunk

_MOST_CANCELLATION = 1e12  # Of the terms of φᵀΣφ beside its least value: the sum keeps 4 digits.


def open_indicators(training: Training, estimates: Estimates) -> list[Factor]:
    """The indicators that give zeros at a new label, of which nothing is known."""
    factors = {factor for block in training.form.blocks for factor in block.factors}
    return [
        factor
        for factor in factors
        if factor.functions.reads == "labels"
        and not factor.functions.is_flexible
        and factor.columns[0] in estimates.open_labels
    ]


def priors_beyond(training: Training, estimates: Estimates) -> list[Unreached | Beyond]:
    """The variances that no coefficient holds."""
    with linalg.blas_threads(training.form.size, thread_limit()):
        return [*unreached_terms(training, estimates), *beyond_terms(training, estimates)]


class Uncertainty:
    """Variances have one column, or one for each target if the targets have their own strengths."""

    def __init__(self, training: Training, estimates: Estimates) -> None:
        self._form, self._functions = training.form, training.design().functions
        self._weight, self._user = training.columns.weight, estimates.user
        self._coef, self._posterior = estimates.working, estimates.roots
        self._open = open_indicators(training, estimates)
        self._unreached = priors_beyond(training, estimates)

    def at(self, source: Source, weights: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The means and their variances. The rows' weights, if any, are added to the list."""
        reader, run = self._form.reader, functools.partial(self._evaluate, self._unreached)
        outputs = map_rows(*self._program, reader, source, weights=weights, run=run, order="F")
        return self._judged(outputs, self._coef.shape[1], bool(self._posterior.working_null.size))

    def of_term(
        self, source: Source, shares: Shares, index: int, label: str, columns: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same for one term's share, given its index, its label and its columns."""
        posterior = self._posterior
        working = np.hstack([self._coef, posterior.working_root, posterior.working_null])
        user = np.hstack([self._user, posterior.user_root, posterior.user_null])
        return self.of_part(source, label, columns, shares.part(index, working, user))

    def of_part(
        self, source: Source, label: str, columns: tuple[int, ...], working: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same for one term, on these columns, from its part of [coef, root, null]."""
        n_targets, width = self._coef.shape[1], self._posterior.working_root.shape[1]
        coef, root, null = np.split(working, [n_targets, n_targets + width], axis=1)
        labels = [factor for factor in self._open if factor.columns[0] in columns]
        program = self._built(coef, root, null, labels, is_whole=False)
        run = functools.partial(self._evaluate, [t for t in self._unreached if t.label == label])
        outputs = map_rows(*program, self._form.reader, source, run=run, order="F")
        return self._judged(outputs, n_targets, bool(null.size))

    def _evaluate(
        self, unreached: list[Unreached | Beyond], program: Program, blocks: Blocks, output: Output
    ) -> None:
        """Run a program from `_built`, and add what radial terms cannot reach to the variances."""
        n_targets = self._coef.shape[1]
        end = n_targets + (1 if self._posterior.variances is None else n_targets)
        variances = evaluate(program, blocks, output)[:, n_targets:end]
        for term in unreached:
            variances += term.variances(blocks)[:, None] * term.scales[: end - n_targets]

    def differences(
        self, X: Any, reference: Any, family: Likelihood
    ) -> tuple[np.ndarray, np.ndarray]:
        """The means at X less their average over `reference`, and the variances of that."""
        posterior, n_targets = self._posterior, self._coef.shape[1]
        parts = self._coef, posterior.working_root, posterior.working_null
        ends = np.cumsum([part.shape[1] for part in parts])
        program = Program(self._form.reader.n_columns)
        slots = allocate_zeros(program, ends[-1] + len(self._open))
        self._functions.add_matvec(program, np.hstack(parts), slots[: ends[-1]])
        self._add_strangers(program, self._open, slots[ends[-1] :])
        total, n_rows, spread = np.zeros(len(slots)), 0, Spread(self._unreached)
        for block, rows in self._blocks((program, slots), reference, family):
            spread.add_reference(rows)
            total += block.sum(axis=0)
            n_rows += len(block)
        if not n_rows or np.isnan(total).any():
            raise ValueError("reference must hold one or more rows, with no missing input.")
        means, variances = [np.empty((0, n_targets))], [posterior.squares(parts[1][:0])]
        total[ends[-1] :] *= -1  # New labels on both sides do not cancel: they may differ.
        for block, rows in self._blocks((program, slots), X, family):
            mean, rotated, moved, strangers = np.split(block - total / n_rows, ends, axis=1)
            variance, squares = posterior.squares(rotated), np.einsum("ij,ij->i", moved, moved)
            variance[self._is_open(variance, squares) | (strangers > 0).any(axis=1)] = np.inf
            means.append(mean.copy())
            variances.append(variance + spread.variances(rows)[:, : variance.shape[1]])
        return np.concatenate(means), np.concatenate(variances)

    def _blocks(
        self, outputs: Outputs, X: Any, family: Likelihood
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The outputs for a few rows at a time; and those rows, as `Spread` takes them."""
        (program, slots), reader = outputs, self._form.reader
        for chunk in reader.chunks(open_source(X, targets=False)):
            for piece in chunk.pieces(rows_per_chunk(len(slots))):
                block = np.empty((piece.n_rows, len(slots)))
                rows = np.hstack([*reader.blocks(piece), np.ones((piece.n_rows, 1))])
                evaluate(program, [rows[:, :-1]], Output(slots[0], block))
                if family.link_name != "identity":  # Its error is carried over to first order.
                    rows[:, -1:] = family.slope(block[:, :1])
                    block[:, 1:] *= rows[:, -1:]
                    block[:, 0] = family.mean(block[:, 0])
                yield block, rows

    def _is_open(self, variances: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """Whether the null directions move a row by more than rounding, which grows far out."""
        return squares > 1 + self._weight * variances.min(axis=1)

    def _judged(
        self, outputs: np.ndarray, n_targets: int, has_null: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        end = n_targets + (1 if self._posterior.variances is None else n_targets)
        means, variances, rest = outputs[:, :n_targets], outputs[:, n_targets:end], outputs[:, end:]
        if has_null:
            variances[self._is_open(variances, rest[:, 0])] = np.inf
        if rest.shape[1] > has_null:
            variances[(rest[:, int(has_null) :] > 0).any(axis=1)] = np.inf
        return means, variances

    @functools.cached_property
    def _program(self) -> Outputs:
        root, null = self._posterior.working_root, self._posterior.working_null
        with linalg.blas_threads(self._form.size, thread_limit()):
            return self._built(self._coef, root, null, self._open, is_whole=True)

    def _built(
        self,
        coef: np.ndarray,
        root: np.ndarray,
        null: np.ndarray,
        labels: list[Factor],
        *,
        is_whole: bool,
    ) -> Outputs:
        """It gives the means, the variances, ‖φᵀ·null‖² if any, and a flag for each label."""
        form, scales, n_targets = self._form, self._posterior.variances, coef.shape[1]
        counts = np.cumsum([n_targets, 1 if scales is None else n_targets, bool(null.size)])
        program = Program(form.reader.n_columns)
        outputs = allocate_zeros(program, counts[-1] + len(labels))
        means, variances, squares, strangers = np.split(outputs, counts)
        is_sparse = 5 * sum(block.support for block in form.blocks) < form.size
        cancellation = np.einsum("ij,ij->i", root, root).max() * self._weight
        if scales is None and is_whole and is_sparse and cancellation < _MOST_CANCELLATION:
            stencils = list(self._functions.stencils(program))
            self._functions.add_matvec(program, coef, means)
            add_quadratic_form(program, stencils, linalg.cross(root.T), variances[0])
        elif scales is None and is_whole:
            self._add_by_triangle(program, coef, root, means, variances[0])
        else:
            self._functions.add_matvec(program, coef, means)
            rotated = self._times(program, root)
            if scales is None:
                sum_squares(program, rotated, variances[0])
            else:
                multiply(program, rotated, rotated, rotated)
                combine(program, rotated, scales, variances)
        if null.size:
            sum_squares(program, self._times(program, null), squares[0])
        self._add_strangers(program, labels, strangers)
        return program, outputs

    def _times(self, program: Program, matrix: np.ndarray) -> np.ndarray:
        """Add steps for Φ @ matrix, and give their slots."""
        slots = allocate_zeros(program, matrix.shape[1])
        self._functions.add_matvec(program, matrix, slots)
        return slots

    def _add_by_triangle(
        self, program: Program, coef: np.ndarray, root: np.ndarray, means: np.ndarray, variance: int
    ) -> None:
        """‖φᵀU‖², which cannot cancel. A triangular U with UUᵀ = Σ is half the work."""
        size = self._form.size
        functions = allocate_outputs(program, size)
        upper = linalg.triangular(root.T[:, ::-1]).T[::-1, ::-1]
        self._functions.fill(program, functions)
        combine(program, functions, coef, means)
        rotated = allocate_zeros(program, size)
        combine(program, functions, upper, rotated, upper=True)
        sum_squares(program, rotated, variance)

    def _add_strangers(self, program: Program, labels: list[Factor], outputs: np.ndarray) -> None:
        """Add steps that give 1 where a label is none of the levels, and 0 elsewhere."""
        for index, factor in enumerate(labels):
            stencil = self._form.reader.bind(factor).stencil(program)
            is_stranger = np.eye(len(stencil.columns), 1)[::-1]  # Their code is the last.
            by_code = stencil._replace(columns=np.arange(len(is_stranger)))
            add_dots(program, by_code, is_stranger, outputs[index : index + 1])
