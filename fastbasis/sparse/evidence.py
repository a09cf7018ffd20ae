"""The log density of each target's contrasts: of what the unpenalised directions cannot fit."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from fastbasis.design.training import Training
from fastbasis.solve.strengths.score import log_evidence
from fastbasis.sparse.cholesky import Factor, sum_of
from fastbasis.sparse.layout import planned
from fastbasis.sparse.plan import Ordering
from fastbasis.sparse.problem import Problem
from fastbasis.sparse.system import Fit


class Evidence:
    """It collects a few numbers from each fit. The rest can cost a factor, so it waits."""

    def __init__(self, training: Training, scale: float | None) -> None:
        self._n_rows, self._scale = training.effective_rows, scale
        self._log_weight = training.mean_log_weight - np.log(training.weight_scale)
        self._fits: list[tuple[np.ndarray, float, np.ndarray]] = []

    def add(self, problem: Problem, fit: Fit) -> None:
        self._prior, self._owners = problem.prior, problem.owners
        self._gram, self._pinned = problem.system.sums.half, problem.null.pinned
        self._n_solved = problem.n_solved
        self._fits.append((fit.strengths, fit.log_determinant, fit.rss + fit.penalties.sum(axis=0)))

    def __call__(self) -> np.ndarray:
        values, free = [], self._free_volume() if len(self._fits[0][0]) else self._fits[0][1]
        for strengths, log_determinant, squares in self._fits:
            spectra = [own.values.sum(axis=1) for own in self._prior.spectra(strengths)]
            volume = log_determinant - free - sum(np.log(own).sum() for own in spectra)
            count = self._n_rows - self._n_solved + sum(map(len, spectra))
            values.append(log_evidence(squares, volume, count, self._log_weight, self._scale))
        return np.concatenate(values)

    def _free_volume(self) -> float:
        """The log determinant of the Gram matrix in the unpenalised directions, as pinned.

        It includes that of the change from `coef` to the variables, in the penalised directions.
        """
        prior, (size, _) = self._prior, self._gram.shape
        modes = prior.free_modes()[self._owners]
        modes = modes[:, np.flatnonzero(abs(modes).sum(axis=0))]
        stretches = abs(prior.to_user[self._owners].diagonal())
        held = 1 - (modes * modes).sum(axis=1)
        log_stretches = np.log(np.where(stretches > 0, stretches, 1.0))
        volume = prior.log_metric() + 2 * float(held @ log_stretches)
        if not (count := modes.shape[1]):
            return volume
        modes = sparse.vstack([modes, prior.means @ modes], "csr")
        springs, usage = np.zeros(size), 2 * self._gram.diagonal()
        springs[self._pinned] = np.maximum(usage[self._pinned], usage.mean())
        half = modes.T.tocsr() @ (self._gram @ modes + sparse.diags_array(springs / 2) @ modes)
        n_partners = np.diff(half.indptr) + np.bincount(half.indices, minlength=count)
        ordering = Ordering(np.argsort(n_partners, kind="stable"), np.ones(count, np.intp))
        plan = planned([half], ordering)
        factor = Factor(plan, sum_of(plan, half), np.zeros(count))
        return volume + np.log(factor.pivots).sum() - np.log(springs[self._pinned]).sum()
