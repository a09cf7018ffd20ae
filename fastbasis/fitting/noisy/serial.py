"""Least squares for errors that follow an AR(1) process in the order of the usable rows."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from fastbasis import linalg
from fastbasis.bases import Basis
from fastbasis.dataset import Dataset, Partition
from fastbasis.design.training import Training
from fastbasis.estimation import no_rows
from fastbasis.fitting.noisy.problem import Fit, Settings
from fastbasis.gram.lagged import LaggedSums
from fastbasis.gram.state import State
from fastbasis.kernels.threads import thread_limit
from fastbasis.noise.record import Noise


def fit_serial(
    data: Dataset, noise: Noise, basis: Basis, settings: Settings, earlier: Fit | None
) -> Fit:
    plain = data.add_to(State.empty(basis, data.source.targets))
    solve = settings.solver(basis)
    if not plain.training.n_rows:
        raise no_rows(plain.training.n_dropped)
    lagged = functools.cache(functools.partial(_lagged, plain.training, data))

    def fit_at(ar1: float) -> Fit:
        sums = lagged(math.copysign(1, ar1)).whitening(plain.triangle, abs(ar1))
        state = replace(plain, sums=sums)
        return Fit(state, state.training, solve(state), noise._replace(ar1=ar1))

    if not math.isnan(noise.ar1):
        return fit_at(noise.ar1)
    fit = fit_at(0.5)
    for _ in range(50):
        coef = (
            fit.estimates.working
            - np.eye(len(plain.triangle.order), 1) * plain.training.scaling.target_shift
        )
        rss, differences = (
            np.square(own.root() @ coef - own.rhs).sum() + own.leftover[0]
            for own in (plain.triangle, lagged(1).differences)
        )
        fit, before = (
            fit_at(float(np.clip(1 - differences / (2 * rss + 1e-300), -0.9999, 0.9999))),
            fit,
        )
        if abs(fit.noise.ar1 - before.noise.ar1) < 1e-4:
            break
    return fit


def _lagged(training: Training, data: Dataset, sign: float) -> LaggedSums:
    read = functools.partial(_read, training, sign)
    sums = data.reduce(data.request_of(training), read, _joined)
    assert sums is not None
    return sums


def _read(training: Training, sign: float, partition: Partition) -> LaggedSums | None:
    sums, design = None, training.design(weighted=True)
    with linalg.blas_threads(design.size, thread_limit()):
        for chunk, _ in partition.usable(training):
            if chunk.n_rows:
                rows = training.rows_of(chunk).with_weights()
                sums = _joined(sums, LaggedSums.of(design, rows, sign))
    return sums


def _joined(first: LaggedSums | None, later: LaggedSums | None) -> LaggedSums | None:
    return first.followed_by(later) if first and later else first or later
