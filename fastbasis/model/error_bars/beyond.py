"""The prior variance where no coefficient reaches: at a new level, or outside a surface."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastbasis.bases.families.random import Random
from fastbasis.bases.families.surface import Surface
from fastbasis.bases.matrix import fill_product
from fastbasis.bases.terms import Factor, Term, terms_by_label
from fastbasis.design.roughness import flexible_terms
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.kernels.program import Program
from fastbasis.kernels.runner import Blocks, Output, evaluate
from fastbasis.solve.matrices import dense
from fastbasis.solve.penalties import Flexible, Margin

_MOST_OTHERS = 2000  # Beside more functions than this, a product is taken to be like its factor.


class Beyond:
    """That variance for one term, at unit noise and for the targets that `scales` marks with 1.

    It has the interface of `Unreached`.
    """

    def __init__(
        self,
        label: str,
        term: Term,
        flexible: Flexible,
        strengths: Mapping[str, float],
        training: Training,
        scales: np.ndarray,
    ) -> None:
        self.label, self.scales, self._reader = label, scales, training.form.reader
        self._term, self._flexible, self._strengths = term, flexible, strengths

    def variances(self, blocks: Blocks) -> np.ndarray:
        columns = [column for block in blocks for column in block.T]
        total, factors = np.zeros(len(blocks[0])), self._term.factors
        is_new = np.zeros(len(total), bool)
        for axis, factor in enumerate(factors):
            own = [columns[index] for index in self._reader.columns_of(factor)]
            if isinstance(factor.functions, Random):
                is_new |= own[0] == factor.functions.size
            elif isinstance(factor.functions, Surface):
                drift = self._drift(axis, factor.functions, own)
                if len(rows := np.flatnonzero(drift)):
                    others = self._values([*factors[:axis], *factors[axis + 1 :]], blocks, rows)
                    total[rows] += drift[rows] * np.square(others).sum(axis=1)
        if len(rows := np.flatnonzero(is_new)):
            others = self._values([factors[axis] for axis in self._fixed_axes], blocks, rows)
            total[rows] += np.einsum("ij,ij->i", others @ self._level_covariance, others)
        return total

    def covariances(self, table: np.ndarray, other: np.ndarray) -> np.ndarray:
        """`table` ends in the rows of `other`. Different rows are taken to be independent."""
        return np.eye(len(table), len(other), len(other) - len(table)) * self.variances([other])

    def _drift(self, axis: int, surface: Surface, inputs: list[np.ndarray]) -> np.ndarray:
        """The variance of the change that the surface might make on the way out from its bounds."""
        total = np.zeros(len(inputs[0]))
        for index, (low, high, values) in enumerate(zip(*surface.ends, inputs, strict=True)):
            cells = np.maximum(low - values, values - high) / surface.spacing
            if (cells > 0).any():
                table = self._drifts[axis][index]
                total += np.interp(cells, np.arange(len(table)), table)
        return total

    @functools.cached_property
    def _drifts(self) -> dict[int, list[np.ndarray]]:
        margins, tables = self._flexible.margins, {}
        for axis, lattice in {margin.axis: margin.lattice for margin in margins}.items():
            own = {m.power or 0: self._strengths[m.label] for m in margins if m.axis == axis}
            if lattice:
                tables[axis] = [lattice.drift(own, index) for index in range(len(lattice.shape))]
        return tables

    @property
    def _fixed_axes(self) -> list[int]:
        factors = enumerate(self._term.factors)
        axes = [axis for axis, factor in factors if not isinstance(factor.functions, Random)]
        return axes if math.prod(self._term.places.shape[a] for a in axes) <= _MOST_OTHERS else []

    @functools.cached_property
    def _level_covariance(self) -> np.ndarray:
        """The prior covariance of one level's coefficients."""
        sizes = {axis: self._term.places.shape[axis] for axis in self._fixed_axes}
        precision = np.zeros((math.prod(sizes.values()),) * 2)
        for margin in self._flexible.margins:
            root: Any = margin.lattice.root(margin.power or 0) if margin.lattice else margin.root
            if root is None or margin.axis in sizes:
                part: Any = np.full((1, 1), self._strengths[margin.label])
                for axis, size in sizes.items():
                    is_own = axis == margin.axis and root is not None
                    part = np.kron(part, dense(root.T @ root) if is_own else np.eye(size))
                precision += part
        return np.linalg.pinv(precision, hermitian=True)

    def _values(self, factors: list[Factor], blocks: Blocks, rows: np.ndarray) -> np.ndarray:
        """The product of some factors at some rows."""
        size = math.prod(factor.functions.size for factor in factors)
        if not factors or size > _MOST_OTHERS:
            return np.ones((len(rows), 1))
        program = Program(self._reader.n_columns)
        slots = program.allocate(size)
        fill_product(program, list(map(self._reader.bind, factors)), slots)
        output = Output(slots[0], np.empty((len(rows), size)))
        return evaluate(program, [block[rows] for block in blocks], output)


def beyond_terms(training: Training, estimates: Estimates) -> Iterator[Beyond]:
    """A `Beyond` for each term with a `Random` or a `Surface`, and each target's own strengths."""
    basis, alpha = training.basis, estimates.alpha
    if not any(isinstance(family, Random | Surface) for family in basis.families()):
        return
    flexible = flexible_terms(basis)
    for label, term in terms_by_label(basis.terms, basis.resolved_schema).items():
        if not term.has(Random | Surface):
            continue
        if not estimates.is_smooth:  # Plain ridge is a prior for a new level too, but no other is.
            if term.has(Surface):
                continue
            flexible[label] = flexible[label]._replace(margins=[Margin("penalty", 0, None)])
        names = [margin.label for margin in flexible[label].margins]
        given = (alpha[name] if isinstance(alpha, Mapping) else alpha for name in names)
        strengths = np.array(np.broadcast_arrays(*map(np.atleast_1d, given)))
        for own, scales in zip(strengths.T, np.eye(strengths.shape[1]), strict=True):
            named = dict(zip(names, np.maximum(own, 1e-100), strict=True))
            yield Beyond(label, term, flexible[label], named, training, scales)
