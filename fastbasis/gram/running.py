"""A dense Gram matrix that takes chunk after chunk, with no copy and no factorisation for each.

More rows never lower an eigenvalue. So a total that was well conditioned stays so, after
equilibration, until some entry of its diagonal has grown by more than the margin that it had.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbasis import linalg
from fastbasis.design.matrix import Design
from fastbasis.design.rows import Rows
from fastbasis.gram.factor import Triangle
from fastbasis.gram.routes.dense import dense_gram, factorize, limit_for, residual_margins

_SAMPLE_STEP = 509  # A prime, so as to follow no cycle in the rows.
_MOST_CHUNKS = 512
MOST_ROWS = 1 << 21


class RunningGram(NamedTuple):
    """Of all the rows so far. `n_rows` came since it started, and `samples` hold some of those."""

    design: Design
    gram: np.ndarray
    allowance: np.ndarray  # For its diagonal.
    weighted: bool
    n_rows: int = 0
    samples: tuple[np.ndarray, ...] = ()

    @classmethod
    def starting_from(
        cls, factor: Triangle, design: Design, rows: Rows, n_seen: int
    ) -> RunningGram | None:
        """For more chunks like `rows`, unless the factor has too little margin."""
        gram = linalg.cross(factor.root())
        pruned = factorize(gram, design, np.inf)
        if pruned is None:
            return None
        leading = pruned.leading(design.form.size)
        least, _ = linalg.extreme_singular_values(leading, linalg.column_norms(leading))
        # No eigenvalue is above the trace, which is the rank.
        growth = limit_for(len(rows), n_seen + MOST_ROWS) * least**2 / len(leading)
        growth = min(growth, residual_margins(pruned, design.form.size)[1].min() / 2)
        allowance = growth * gram.diagonal()
        if growth < 2 or not allowance.max() < 1e300:
            return None
        return cls(design, gram, allowance, rows.weighted)

    @property
    def is_full(self) -> bool:
        """Then it must go into the factor, so that its samples and its rounding stay small."""
        return self.n_rows >= MOST_ROWS or len(self.samples) >= _MOST_CHUNKS

    def extended(self, rows: Rows) -> RunningGram | None:
        """With these rows, unless they go beyond the allowance or are not finite."""
        if rows.weighted != self.weighted:
            return None
        gram = dense_gram(self.design, rows)
        gram += self.gram
        if np.count_nonzero(gram.diagonal() <= self.allowance) < len(gram):
            return None
        sample = np.concatenate([block[::-_SAMPLE_STEP] for block in rows.blocks], axis=1)
        n_rows, samples = self.n_rows + len(rows), (*self.samples, sample)
        return RunningGram(self.design, gram, self.allowance, self.weighted, n_rows, samples)

    def sample(self) -> Rows:
        return Rows([np.concatenate(self.samples)], self.weighted)

    def factor(self) -> Triangle:
        factor = factorize(self.gram, self.design, np.inf)
        assert factor is not None  # The allowance saw to that.
        return factor
