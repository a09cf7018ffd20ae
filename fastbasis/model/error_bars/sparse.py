"""Error bars at new rows from a sparse posterior. They mean what those from a dense one do."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from fastbasis.bases.evaluation import SparseRows
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.kernels.runner import Blocks
from fastbasis.model.error_bars.dense import open_indicators, priors_beyond
from fastbasis.model.error_bars.unreached import Spread
from fastbasis.model.predicting.shares import Shares
from fastbasis.noise import Likelihood
from fastbasis.sources import Source, open_source
from fastbasis.sparse.posterior import SparsePosterior

_MOST_VALUES = 1 << 22  # The non-zeros of the rows that are held at once.


class SparseUncertainty:
    """It has the interface of `Uncertainty`."""

    def __init__(
        self, training: Training, estimates: Estimates, posterior: SparsePosterior
    ) -> None:
        self._form, self._estimates, self._posterior = training.form, estimates, posterior
        self._rows = SparseRows(training.design().functions, training.form.reader.n_columns)
        self._open = open_indicators(training, estimates)
        self._unreached = priors_beyond(training, estimates)

    def at(self, source: Source, weights: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        means, variances = self._nothing()
        for blocks, functions in self._pieces(source, weights):
            rows = self._in_variables(functions)
            means.append(functions @ self._estimates.working)
            own = self._posterior.variances_of(rows, in_gauge=False)
            variances.append(self._judged(own, rows @ self._posterior.null, blocks))
        return np.concatenate(means), np.concatenate(variances)

    def of_term(
        self, source: Source, shares: Shares, index: int, label: str, columns: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        estimates, posterior = self._estimates, self._posterior
        coef = shares.part(index, estimates.working, estimates.user)
        part, baseline = shares.sparse_part(index, posterior.to_working, posterior.to_user)
        means, variances, differences = *self._nothing(), _Differences(posterior, baseline)
        for blocks, functions in self._pieces(source):
            means.append(functions @ coef)
            own, moved = differences.of(functions @ part)
            variances.append(self._judged(own, moved, blocks, label, columns))
        return np.concatenate(means), np.concatenate(variances)

    def differences(
        self, X: Any, reference: Any, family: Likelihood
    ) -> tuple[np.ndarray, np.ndarray]:
        total, level, n_rows = np.zeros(self._posterior.to_user.shape[1]), np.zeros(1), 0
        spread, has_strangers = Spread(self._unreached), False
        for blocks, own, rows, table in self._linked(reference, family):
            spread.add_reference(table)
            total, level, n_rows = (
                total + rows.sum(axis=0),
                level + own.sum(axis=0),
                n_rows + len(own),
            )
            has_strangers |= bool(self._strangers(blocks).any())
        if not n_rows or np.isnan(level).any():
            raise ValueError("reference must hold one or more rows, with no missing input.")
        means, variances = self._nothing()
        differences = _Differences(self._posterior, total / n_rows)
        for blocks, own, rows, table in self._linked(X, family):
            means.append(own - level / n_rows)
            variance, moved = differences.of(rows)
            variance[(abs(moved) > 1).any(axis=1) | self._strangers(blocks) | has_strangers] = (
                np.inf
            )
            variances.append(variance + spread.variances(table)[:, : variance.shape[1]])
        return np.concatenate(means), np.concatenate(variances)

    def _linked(
        self, X: Any, family: Likelihood
    ) -> Iterator[tuple[Blocks, np.ndarray, csr_array, np.ndarray]]:
        """The means on the scale of y, their slopes by the variables, and the rows for `Spread`."""
        for blocks, functions in self._pieces(open_source(X, targets=False), most_rows=1 << 14):
            means, rows = functions @ self._estimates.working, self._in_variables(functions)
            table = np.hstack([*blocks, np.ones((len(means), 1))])
            if family.link_name != "identity":
                table[:, -1:], means = family.slope(means), family.mean(means)
                rows = sparse.diags_array(table[:, -1], format="csr") @ rows
            yield blocks, means, rows, table

    def _nothing(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return [self._estimates.working[:0]], [np.empty((0, len(self._posterior.parts)))]

    def _pieces(
        self, source: Source, weights: list[np.ndarray] | None = None, most_rows: int = _MOST_VALUES
    ) -> Iterator[tuple[Blocks, csr_array]]:
        reader = self._form.reader
        for chunk in reader.chunks(source):
            if weights is not None and chunk.weights is not None:
                weights.append(chunk.weights)
            for piece in chunk.pieces(min(most_rows, 1 + _MOST_VALUES // self._rows.width)):
                blocks = reader.blocks(piece)
                yield blocks, self._rows(blocks)

    def _in_variables(self, functions: csr_array) -> csr_array:
        to_working = self._posterior.to_working
        if not self._is_unchanged:
            return functions @ to_working
        entries = functions.data, functions.indices, functions.indptr
        return csr_array(entries, (functions.shape[0], to_working.shape[1]))

    @functools.cached_property
    def _is_unchanged(self) -> bool:
        matrix = self._posterior.to_working
        return matrix.nnz == matrix.shape[0] and bool((matrix.diagonal() == 1).sum() == matrix.nnz)

    def _strangers(self, blocks: Blocks, columns: tuple[int, ...] | None = None) -> np.ndarray:
        """Which rows have a label that nothing is known of."""
        codes, found = [own for block in blocks for own in block.T], np.zeros(len(blocks[0]), bool)
        for factor in self._open:
            if columns is None or factor.columns[0] in columns:
                [place] = self._form.reader.columns_of(factor)
                found |= codes[place] == len(factor.functions.level_array)  # type: ignore[attr-defined]
        return found

    def _judged(
        self,
        variances: np.ndarray,
        moved: np.ndarray,
        blocks: Blocks,
        label: str | None = None,
        columns: tuple[int, ...] | None = None,
    ) -> np.ndarray:
        for term in self._unreached:
            if label in (None, term.label):
                variances += term.variances(blocks)[:, None] * term.scales[: variances.shape[1]]
        variances[(abs(moved) > 1).any(axis=1) | self._strangers(blocks, columns)] = np.inf
        return variances


class _Differences:
    """The variances of rows of the variables, each less one row that may be dense."""

    def __init__(self, posterior: SparsePosterior, baseline: np.ndarray | None) -> None:
        self._posterior, self._baseline = posterior, baseline
        if baseline is not None:
            self._pulled = np.hstack([part.times(baseline[:, None]) for part in posterior.parts])

    def of(self, rows: csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Also how far the undetermined directions move each."""
        posterior, baseline = self._posterior, self._baseline
        variances, moved = posterior.variances_of(rows, in_gauge=True), rows @ posterior.null
        if baseline is None:
            return variances, moved
        variances += baseline @ self._pulled - 2 * (rows @ self._pulled)
        return np.maximum(variances, 0.0), moved - baseline @ posterior.null
