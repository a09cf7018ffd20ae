"""The variables of a penalised fit: the modes of the flexible terms, beside all the others."""

from __future__ import annotations

import numpy as np

from fastbasis import linalg
from fastbasis.solve.matrices import Matrix, assemble, dense, pivoted_qr
from fastbasis.solve.modes import Part, TermModes
from fastbasis.solve.penalties import ROUNDING, AxisPenalty, Flexible, Penalty
from fastbasis.solve.problem import Problem
from fastbasis.solve.system import Stiffness

_CLEARLY_SEEN = 1e-5  # The data sees a kernel's weak directions at about the root of `ROUNDING`.


class Variables:
    """A change of variables u = B·v, after which the penalty holds each v or leaves it free.

    A mode takes the slot of one of its term's variables. Slots that are left over are in neither
    `held` nor `free`, and stay 0.

    Attributes:
        stiffness: The penalty on the held variables, which is positive definite.
        user_root: The root of a penalty matrix on polynomials, with a column for each of `coef`.
        holds_all: Whether ridge or a matrix holds every direction of `coef`.
        blur: The share of each variable's column that is error in B.
    """

    def __init__(self, problem: Problem, penalty: Penalty) -> None:
        _, self._to_user, owners, self._is_converted = problem.coordinates
        self._slot_of = np.zeros(penalty.size + 1, np.intp)
        self._slot_of[owners] = np.arange(len(owners))
        self.is_smooth = penalty.is_smooth
        self.is_ridge = penalty.is_ridge and not penalty.is_smooth
        self.blur = np.zeros(len(owners))
        self._shear: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        self.terms, self.user_root = self._modes(problem, penalty)
        is_used = self._in_use(has_intercept=0 in owners)
        # For each term, which of its modes are penalised.
        self._is_penalised = [
            (sum(map(modes.diagonal, modes.parts)) > 0) & is_used[self._slots(modes.places).ravel()]
            for modes in self.terms
        ]
        rank = sum(map(np.count_nonzero, self._is_penalised))
        rank += 0 if self.user_root is None else self.user_root.shape[0]
        diagonals, roots, is_graded = self._penalties(int(penalty.is_active.sum()))
        is_rooted = sum((abs(root).sum(axis=0) for root in roots.values()), 0 * self.blur) > 0
        is_held = (diagonals.any(axis=1) | is_rooted) & is_used
        if is_graded and rank < np.count_nonzero(is_held):
            self._shear_off(roots, is_held & ~diagonals.any(axis=1), is_held, rank)
        self.held = np.flatnonzero(is_held)
        self.free = problem.order[(is_used & ~is_held)[problem.order]]
        roots = {strength: root[:, self.held] for strength, root in roots.items()}
        self.stiffness = Stiffness(diagonals[self.held], roots, is_graded)
        self.holds_all = not penalty.is_smooth and rank == penalty.size

    def _modes(self, problem: Problem, penalty: Penalty) -> tuple[list[TermModes], Matrix | None]:
        """The modes of the terms or, for a penalty matrix on polynomials, its root instead."""
        terms, active = penalty.terms, np.array(penalty.labels, object)[penalty.is_active]
        positions = {label: position for position, label in enumerate(active)}
        if not (penalty.is_smooth or positions):
            return [], None
        if not (penalty.is_smooth or penalty.is_ridge):
            axis, root = self._settled_matrix(terms[0], problem)
            if self._is_converted[self._slots(terms[0].places)].any():
                return [], root
            terms = [terms[0]._replace(axes=(axis,))]
        modes = (TermModes(term, positions) for term in terms)
        return [own for own in modes if positions or any(own.axes)], None

    def _penalties(self, n_strengths: int) -> tuple[np.ndarray, dict[int, Matrix], bool]:
        """The penalties on all the slots. On polynomials they are in the user's units: graded."""
        to_coef, diagonals = self._to_user[1:], np.zeros((len(self.blur), n_strengths))
        roots = {} if self.user_root is None else {0: [linalg.product(self.user_root, to_coef)]}
        is_graded = bool(roots)
        for modes in self.terms:
            slots = self._slots(modes.places).ravel()
            is_converted = bool(self._is_converted[slots].any())
            for part in modes.parts:
                if part.root is None and not is_converted:
                    diagonals[slots, part.strength] += modes.diagonal(part)
                    continue
                root = linalg.product(_root_of(modes, part, to_coef.shape[0]), to_coef)
                roots.setdefault(part.strength, []).append(root)
                is_graded |= is_converted
        return diagonals, {strength: _stacked(own) for strength, own in roots.items()}, is_graded

    def _slots(self, places: np.ndarray) -> np.ndarray:
        return self._slot_of[places + 1]

    def _in_use(self, *, has_intercept: bool) -> np.ndarray:
        """All the slots but those of constraints, and of modes that repeat a simpler term."""
        is_used, is_repeat = np.ones(len(self.blur), bool), np.zeros(len(self.blur), bool)
        for modes in self.terms:
            is_used[self._slots(modes.term.places)] = False
            is_used[slots := self._slots(modes.places)] = True
            for axes in modes.term.repeated(has_intercept):
                first = tuple(0 if axis in axes else slice(None) for axis in range(slots.ndim))
                is_repeat[slots[first]] = True
        # A coefficient of polynomials draws on several variables, and is 0 only if all of them are.
        while is_repeat.any():
            drawn = abs(self._to_user[1:]) @ (is_used & ~is_repeat)
            mixed = self._slot_of[1:][(drawn > 0) & is_repeat[self._slot_of[1:]]]
            if not len(mixed):
                break
            is_repeat[mixed] = False
        return is_used & ~is_repeat

    def _settled_matrix(self, term: Flexible, problem: Problem) -> tuple[AxisPenalty, np.ndarray]:
        """A penalty matrix as an axis, and as a root with a column for each of `coef`.

        Where the matrix has no digits, it may be singular, as DᵀD is, or ill-conditioned, as a
        kernel's is. Such a direction goes free only if the data sees it clearly. The others are
        held by as much as the matrix's rounding.
        """
        root, pivots, _, _ = term.axes[0]
        assert root is not None and pivots is not None
        (rank, size), slots = root.shape, self._slots(term.places[pivots])
        null, is_free = np.empty((size, 0)), np.zeros(size, bool)
        if rank < size:
            scales = linalg.column_norms(root)
            shares = linalg.solve_upper(root[:, :rank], root[:, rank:])
            null = np.vstack([-shares, np.eye(size - rank)])
            is_free[rank:] = _are_seen(problem, slots, null)
            floors = np.sqrt(ROUNDING) * linalg.column_norms(null * scales[:, None])
            root = np.vstack([root, np.eye(size - rank, size, rank) * floors[:, None]])[~is_free]
            null = null[:, is_free[rank:]]
            if is_free.any():
                least, _ = linalg.extreme_singular_values(root[:rank, :rank], scales[:rank])
                self.blur[slots] = min(ROUNDING / least**2, 1e-6)
        axis = AxisPenalty(root[:, ~is_free], pivots[~is_free], None, null[np.argsort(pivots)])
        spread = np.zeros((len(root), len(self._slot_of) - 1))
        spread[:, term.places[pivots]] = root
        return axis, spread

    def _shear_off(
        self, roots: dict[int, Matrix], is_rooted: np.ndarray, is_held: np.ndarray, rank: int
    ) -> None:
        """Free some variables, by moving the others with them so that the penalty stays put."""
        slots = np.flatnonzero(is_rooted)
        rows = np.vstack([dense(root[:, slots]) for root in roots.values()])
        rows = rows[rows.any(axis=1)]
        packed, pivots, _ = pivoted_qr(rows / abs(rows).max(axis=1, keepdims=True))
        count = len(slots) - (np.count_nonzero(is_held) - rank)
        shares = linalg.solve_upper(packed[:count, :count], packed[:count, count:])
        self._shear = slots[pivots[:count]], slots[pivots[count:]], -shares
        is_held[self._shear[1]] = False

    def expand(self, values: np.ndarray) -> np.ndarray:
        """B @ values. It overwrites them."""
        if self._shear:
            moved, freed, shares = self._shear
            values[moved] += linalg.product(shares, values[freed])
        for modes in self.terms:
            if any(modes.axes):
                expanded = modes.expand(values[self._slots(modes.places)])
                values[self._slots(modes.term.places)] = expanded
        return values

    def pull(self, values: np.ndarray) -> np.ndarray:
        """B.T @ values. It overwrites them."""
        for modes in self.terms:
            if any(modes.axes):
                pulled = modes.pull(values[self._slots(modes.term.places)])
                values[self._slots(modes.places)] = pulled
        if self._shear:
            moved, freed, shares = self._shear
            values[freed] += linalg.product(shares.T, values[moved])
        return values

    def spectrum(self, strengths: np.ndarray) -> np.ndarray:
        """The penalty's eigenvalues, each to a constant factor, split by the strength they owe."""
        if len(strengths) == 1:
            return np.full((len(self.held), 1), strengths[0])
        if not self.stiffness.roots:
            return self.stiffness.diagonals * strengths
        pairs = zip(self.terms, self._is_penalised, strict=True)
        return np.vstack([modes.spectrum(strengths)[own] for modes, own in pairs])

    def strengths_by_term(self) -> list[np.ndarray]:
        """The positions of the strengths that act on the same modes."""
        groups = []
        for modes in self.terms:
            own = np.unique([part.strength for part in modes.parts])
            is_by_level = any(part.margin.level for part in modes.parts)
            groups += list(own[:, None]) if is_by_level else [own]
        return groups or [np.arange(1)]


def _root_of(modes: TermModes, part: Part, size: int) -> Matrix:
    """A part's root, with a column for each of `coef`."""
    if part.root is None:
        diagonal = modes.diagonal(part)
        held = np.flatnonzero(diagonal)
        rows, columns = np.arange(len(held))[:, None], modes.places.reshape(-1, 1)[held]
        return assemble((len(held), size), [(rows, columns, np.sqrt(diagonal[held]))])
    columns = modes.places.swapaxes(0, part.margin.axis).reshape(part.root.shape[1], -1)
    rows = np.arange(len(part.root) * columns.shape[1]).reshape(len(part.root), -1)
    return assemble((rows.size, size), [(rows, columns, part.root)])


def _stacked(matrices: list[Matrix]) -> Matrix:
    if all(isinstance(matrix, np.ndarray) for matrix in matrices):
        return np.vstack(matrices)
    from scipy import sparse

    return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], "csr")


def _are_seen(problem: Problem, slots: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Which of some directions of these variables the data clearly tells from the others."""
    variables = np.zeros((len(problem.norms), directions.shape[1]))
    variables[slots] = directions
    lengths = linalg.column_norms(variables * problem.norms[:, None])
    fitted = problem.fitted(variables) / np.where(lengths > 0, lengths, 1.0)
    is_seen = linalg.column_norms(fitted) > _CLEARLY_SEEN
    if is_seen.any():
        candidates = np.flatnonzero(is_seen)
        packed, pivots, _ = pivoted_qr(fitted[:, candidates])
        is_seen[candidates[pivots]] = abs(packed.diagonal()) > _CLEARLY_SEEN
    return is_seen
