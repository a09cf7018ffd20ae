"""The variance that radial functions cannot reach, which opens the error bars away from the data.

Under the kernel penalty a term stands for a Gaussian process. Its centres give φᵀK⁻¹φ of the
process's variance at a row. No coefficient holds the rest, and far from the centres that is all.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.bases.families.kernel_matrix import SIDE_DEGREES, KernelFactor
from fastbasis.bases.families.radial import RadialFamily
from fastbasis.bases.matrix import fill_product, product_stencil
from fastbasis.bases.terms import Term, terms_by_label
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Blocks, Output, evaluate
from fastbasis.kernels.steps.matrix import allocate_zeros, sum_squares

_MOST_USUAL = 0.9  # Of the variance. Functions that are too narrow leave nearly all of it anywhere.


class _Kernel(NamedTuple):
    """A radial factor of a term."""

    factor: KernelFactor
    columns: np.ndarray  # Among the reader's.
    usual: float
    """What is unreached among the training rows too. The noise holds that much already."""

    def beyond_usual(self, total: np.ndarray, reached: np.ndarray) -> np.ndarray:
        beyond = np.maximum(total - reached - self.usual, 0)
        return beyond if len(self.factor.process.anchors) else beyond / (1 - self.usual)


class Unreached:
    """The unreached variance of one term, at unit noise. `scales` is 1/α, by target or for all."""

    def __init__(self, label: str, term: Term, training: Training, scales: np.ndarray) -> None:
        reader, n_rows = training.form.reader, training.n_rows
        self.label, self.scales, self._n_columns = label, scales, reader.n_columns
        self._kernels, self._others = [], []
        for own in term.factors:
            if isinstance(own.functions, RadialFamily):
                factor = own.functions.kernel_factor_in(term)
                usual = max(0, 1 - own.functions.size / n_rows) * _left_out_variance(factor)
                self._kernels.append(_Kernel(factor, reader.columns_of(own), usual))
            else:
                self._others.append(reader.bind(own))

    @functools.cached_property
    def _program(self) -> tuple[Program, np.ndarray]:
        """It gives φᵀK⁻¹φ for each radial factor, and last the others' sum of squares."""
        program = Program(self._n_columns)
        outputs = allocate_zeros(program, len(self._kernels) + bool(self._others))
        for (factor, columns, _), output in zip(self._kernels, outputs, strict=False):
            sum_squares(program, factor.add_whitened(program, program.columns[columns]), output)
        if self._others:
            values = product_stencil(program, self._others).values
            sum_squares(program, values, outputs[-1])
        return program, outputs

    @np.errstate(invalid="ignore", over="ignore")
    def variances(self, blocks: Blocks) -> np.ndarray:
        """The unreached variance at each row, for α = 1."""
        program, outputs = self._program
        table = np.hstack(blocks, dtype=np.float64)
        sums = evaluate(program, [table], Output(outputs[0], np.empty((len(table), len(outputs)))))
        whole = unreached = np.zeros(len(table))
        for index, kernel in enumerate(self._kernels):
            total = kernel.factor.process.variance(table[:, kernel.columns])
            own = kernel.beyond_usual(total, sums[:, index])
            unreached = unreached * (total - own) + whole * own if index else own
            whole = whole * total if index else total
        return unreached * sums[:, -1] if self._others else unreached

    def covariances(self, table: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The covariances between two sets of rows, for α = 1. They agree with `variances`."""
        (gains, whitened), (other_gains, other_whitened) = self._parts(table), self._parts(other)
        whole = math.prod(
            factor.process.covariance(table[:, columns], other[:, columns])
            for factor, columns, _ in self._kernels
        )
        reached = math.prod(a @ b.T for a, b in zip(whitened, other_whitened, strict=True))
        return (whole - reached) * (gains @ other_gains.T)

    def _parts(self, table: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The other factors, scaled down where part is usual; and each kernel's whitened values."""
        gains = np.ones((len(table), math.prod(own.functions.size for own in self._others)))
        if self._others:
            program = Program(self._n_columns)
            slots = program.allocate(gains.shape[1])
            fill_product(program, self._others, slots)
            evaluate(program, [table], Output(slots[0], gains))
        whitened = [factor.whitened(table[:, columns]) for factor, columns, _ in self._kernels]
        whole = math.prod(k.factor.process.variance(table[:, k.columns]) for k in self._kernels)
        reached = math.prod(np.square(own).sum(axis=1) for own in whitened)
        unscaled = (whole - reached) * np.square(gains).sum(axis=1)
        shares = self.variances([table]) / np.where(unscaled > 0, unscaled, np.inf)
        return gains * np.sqrt(np.minimum(shares, 1 / (1 - _MOST_USUAL)))[:, None], whitened


def _left_out_variance(factor: KernelFactor) -> float:
    """What the other centres leave unreached at a typical one, which stands in for a row."""
    if not factor.upper.size:
        return 0.0
    variance = float(np.median(linalg.column_norms(linalg.invert_upper(factor.upper).T) ** -2))
    return variance if len(factor.process.anchors) else min(variance, _MOST_USUAL)


def unreached_terms(training: Training, estimates: Estimates) -> Iterator[Unreached]:
    """An `Unreached` for each radial term that the fit held by the kernel penalty."""
    if not estimates.is_smooth:
        return
    for label, term in terms_by_label(training.basis.terms, training.basis.resolved_schema).items():
        if term.places.size and term.has(RadialFamily):
            strengths = np.atleast_1d(_strength(estimates.alpha, term, label))
            if strengths.all():
                scales = np.maximum(1 / strengths, _least_scales(term, training, estimates))
                yield Unreached(label, term, training, scales[: len(strengths)])


def _least_scales(term: Term, training: Training, estimates: Estimates) -> np.ndarray:
    """The variance of a term over its centres, in units of the noise's.

    On very smooth data the likelihood chooses a process far smaller than the signal, and gaps
    would get too narrow a band. A bare number as `alpha` states the process, and is believed.
    """
    family, rss = term.factors[0].functions, estimates.rss
    is_alone = len(term.factors) == 1 and isinstance(estimates.alpha, Mapping)
    if not (is_alone and isinstance(family, RadialFamily)) or family.kernel in SIDE_DEGREES:
        return np.zeros(1)
    values = family.kernel_factor.process.times(estimates.user[1 + term.places])
    spare = np.maximum(training.effective_rows - estimates.posterior.dof_shares.sum(axis=0), 0)
    return values.var(axis=0) * spare / np.where(rss > 0, rss, np.inf)


def _strength(alpha: object, term: Term, label: str) -> np.ndarray:
    """The strength of a term's norm. In a product, the first factor with a norm names it."""
    if not isinstance(alpha, Mapping):
        return np.asarray(alpha)
    roughness = (own.functions.roughness() for own in term.factors)
    first = next(axis for axis, own in enumerate(roughness) if own and own.free is None)
    return alpha[label if label in alpha else f"{label} [{first}]"]
