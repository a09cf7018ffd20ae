"""Each term's share of the mean, in working coefficients."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array, diags_array

from fastbasis import linalg
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.model.fitted import TermInfo
from fastbasis.solve.coordinates import conversion_matrix

_MOST_CANCELLATION = 1e9  # The sum of the shares then keeps 7 digits.


class Shares:
    """A term's share is its functions times its `coef`, and the intercept is the baseline.

    Powers of inputs far from 0, such as dates, make those so large that their sum has no digits
    left. Then each working function goes to the smallest term that involves it, each share is
    taken about its training mean, and the baseline is the mean prediction.
    """

    def __init__(self, training: Training, estimates: Estimates, terms: list[TermInfo]) -> None:
        self._means = estimates.function_means
        self._to_working = conversion_matrix(list(training.form.conversions(training.scaling)))
        working, sizes = estimates.working, abs(self._to_working)
        spread = np.sqrt(estimates.total_squares / training.columns.weight)
        needed = abs(working).max(axis=0) + spread
        self._owners: np.ndarray | None = None
        self.baseline = estimates.user[0]
        if (linalg.product(sizes, abs(estimates.user)) > _MOST_CANCELLATION * needed).any():
            # For each working function, the label of the term that takes it.
            self._owners = np.full(len(working), terms[0].label, object)
            for term in sorted(terms, key=lambda term: -len(term.places)):
                self._owners[sizes[:, term.places + 1].sum(axis=1) > 0] = term.label
            self.baseline = working[0] + self._means[1:] @ working[1:]

    def sparse_part(
        self, term: TermInfo, to_working: csr_array, to_user: csr_array
    ) -> tuple[csr_array, np.ndarray | None]:
        """`part` for the columns of sparse matrices, and any row to subtract from Φ·part."""
        if self._owners is None:
            places = term.places + 1
            return csr_array(self._to_working)[:, places] @ to_user[places], None
        is_own = (self._owners == term.label) & (np.arange(len(self._owners)) > 0)
        part = diags_array(1.0 * is_own, format="csr") @ to_working
        return part, self._means @ part

    def part(self, term: TermInfo, working: np.ndarray, user: np.ndarray) -> np.ndarray:
        """A term's part of some coefficients, which are given in both forms."""
        if self._owners is None:
            places = term.places + 1
            return linalg.product(self._to_working[:, places], user[places])
        part = working * (self._owners == term.label)[:, None]
        part[0] = -self._means[1:] @ part[1:]
        return part
