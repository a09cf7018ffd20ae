"""`ErrorBars`: what the variances at new rows have in common, for a dense or a sparse posterior."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import diags_array

from fastbasis import linalg
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.kernels.runner import Blocks
from fastbasis.kernels.threads import thread_limit
from fastbasis.model.error_bars.beyond import Beyond, beyond_terms
from fastbasis.model.error_bars.unreached import Unreached, unreached_terms
from fastbasis.model.fitted import TermInfo
from fastbasis.model.predicting.shares import Shares
from fastbasis.noise import Likelihood
from fastbasis.sources import Source, open_source

MeansAndVariances = tuple[np.ndarray, np.ndarray]

_MOST_REFERENCE = 500  # Of more reference rows than this, an even sample stands for all.


class ErrorBars(abc.ABC):
    """It gives means, and their variances at unit noise: infinite where nothing determines them.

    Variances have one column, or one for each target if the targets have their own strengths.
    `priors` has the terms whose prior has a part that no coefficient holds.
    """

    def __init__(self, training: Training, estimates: Estimates, n_variances: int) -> None:
        self._form, self._estimates, self._n_variances = training.form, estimates, n_variances
        self._functions = training.design().functions
        # These indicators give zeros at a new label, of which nothing is known.
        self._open = {
            factor
            for block in self._form.blocks
            for factor in block.factors
            if factor.functions.reads == "labels"
            and not factor.functions.is_flexible
            and factor.columns[0] in estimates.open_labels
        }
        with linalg.blas_threads(self._form.size, thread_limit()):
            self.priors: list[Unreached | Beyond] = [
                *unreached_terms(training, estimates),
                *beyond_terms(training, estimates),
            ]

    @abc.abstractmethod
    def at(self, source: Source) -> MeansAndVariances:
        """The linear predictor at each row, and its variance."""

    @abc.abstractmethod
    def of_term(self, source: Source, shares: Shares, term: TermInfo) -> MeansAndVariances:
        """One term's share of the linear predictor at each row, and its variance."""

    @abc.abstractmethod
    def _linearised(self, source: Source) -> Iterator[tuple[Blocks, np.ndarray, Any]]:
        """Give, in pieces, the inputs, the means, and their slopes by the posterior's variables."""

    @abc.abstractmethod
    def _variances_about(self, baseline: np.ndarray) -> Callable[[Any], np.ndarray]:
        """A function from rows of such slopes to the variance of each row less the baseline."""

    def differences(self, X: Any, reference: Any, family: Likelihood) -> MeansAndVariances:
        """The means at X less their average over `reference`, and the variances of that."""
        total_mean: Any = 0.0
        total_slopes: Any = 0.0
        priors, has_new_label = _PriorDifferences(self.priors), False
        for table, means, slopes in self._on_scale_of_y(reference, family):
            priors.add_reference(table)
            total_mean += means.sum(axis=0)
            total_slopes += slopes.sum(axis=0)
            has_new_label |= bool(np.any(self._has_new_label([table])))
        if not priors.n_rows or np.isnan(total_mean).any():
            raise ValueError("reference must hold one or more rows, with no missing input.")
        variances_of, parts = self._variances_about(total_slopes / priors.n_rows), []
        for table, means, slopes in self._on_scale_of_y(X, family):
            variances = variances_of(slopes) + priors.variances(table)[:, : self._n_variances]
            # New labels on both sides do not cancel, as they may differ.
            variances[self._has_new_label([table]) | has_new_label] += np.inf
            parts.append((means - total_mean / priors.n_rows, variances))
        return self._joined(parts)

    def _on_scale_of_y(self, X: Any, family: Likelihood) -> Iterator[tuple[Any, np.ndarray, Any]]:
        """`_linearised` through the inverse link, whose slope follows the inputs in one table."""
        for blocks, means, slopes in self._linearised(open_source(X, targets=False)):
            table = np.hstack([*blocks, np.ones((len(means), 1))])
            if family.link_name != "identity":
                table[:, -1:], means = family.slope(means), family.mean(means)
                if isinstance(slopes, np.ndarray):
                    slopes *= table[:, -1:]
                else:
                    slopes = diags_array(table[:, -1], format="csr") @ slopes
            yield table, means, slopes

    def _joined(self, parts: list[MeansAndVariances]) -> MeansAndVariances:
        no_rows = self._estimates.working[:0], np.empty((0, self._n_variances))
        means, variances = zip(no_rows, *parts, strict=True)
        return np.concatenate(means), np.concatenate(variances)

    def _add_unheld(self, variances: np.ndarray, blocks: Blocks, term: TermInfo | None) -> None:
        """Add the variance that no coefficient holds, of one term or of all."""
        for prior in self.priors:
            if term is None or term.label == prior.label:
                variances += prior.variances(blocks)[:, None] * prior.scales[: self._n_variances]
        if self._open:
            variances[self._has_new_label(blocks, term)] += np.inf

    def _has_new_label(self, blocks: Blocks, term: TermInfo | None = None) -> np.ndarray:
        """Which rows have a label that nothing is known of. Its code follows the levels'."""
        columns = [column for block in blocks for column in block.T]
        is_new = np.zeros(len(blocks[0]), bool)
        for factor in self._open:
            if term is None or factor.columns[0] in term.columns:
                [place] = self._form.reader.columns_of(factor)
                is_new |= columns[place] == len(factor.functions.level_array)  # type: ignore[attr-defined]
        return is_new


class _PriorDifferences:
    """What some priors add to the variance of a row's mean less the average over reference rows.

    Rows come as the reader's columns, with the slope of the inverse link as one more.
    """

    def __init__(self, priors: list[Unreached | Beyond]) -> None:
        self._priors, self.n_rows, self._step = priors, 0, 1
        self._reference = np.empty((0, 0))

    def add_reference(self, rows: np.ndarray) -> None:
        kept = self._reference.reshape(-1, rows.shape[1])
        kept = np.vstack([kept, rows[-self.n_rows % self._step :: self._step]])
        while len(kept) > _MOST_REFERENCE:
            kept, self._step = kept[::2], 2 * self._step
        self._reference, self.n_rows = kept, self.n_rows + len(rows)

    def variances(self, rows: np.ndarray) -> np.ndarray:
        reference, total = self._reference, np.zeros((len(rows), 1))
        shares, slopes = reference[:, -1] / len(reference), rows[:, -1]
        for prior in self._priors:
            both = np.vstack([rows, reference])[:, :-1]
            with_mean = prior.covariances(both, reference[:, :-1]) @ shares
            own = slopes * prior.variances([rows[:, :-1]]) - 2 * with_mean[: len(rows)]
            own = np.maximum(slopes * own + shares @ with_mean[len(rows) :], 0)
            total = total + own[:, None] * prior.scales
        return total
