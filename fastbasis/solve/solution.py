"""A problem solved under a penalty, and the way back to working and user coefficients."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from fastbasis import linalg
from fastbasis.solve.matrices import GradedQR, bands, dense
from fastbasis.solve.mixed import MixedModel, mixed_model
from fastbasis.solve.penalties import Penalty, check_targets
from fastbasis.solve.problem import Problem
from fastbasis.solve.strengths.choice import Fits, Spectral, chosen_fits, fits_at, rss_floor
from fastbasis.solve.strengths.gaps import gap_factors
from fastbasis.solve.strengths.score import Score, log_evidence
from fastbasis.solve.system import Solved, Stiffness, System
from fastbasis.solve.variables import Variables

_FIRMLY_HELD = 1e3  # Rounding cannot sway a column that is this many times the least that counts.


class Solutions:
    """Solves one problem for any penalty. Penalties of one shape share most of the work."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._latest: tuple[Penalty, bool, MixedModel] | None = None

    def _mixed(self, penalty: Penalty, *, is_reduced: bool | None) -> MixedModel:
        """If `is_reduced` is None, the data is reduced only for a graded ridge or matrix."""
        variables = None
        if self._latest and penalty.has_shape_of(self._latest[0]):
            if self._latest[1] == is_reduced:
                return self._latest[2]
            variables = self._latest[2].variables
        self._latest = None
        variables = variables or Variables(self.problem, penalty)
        is_wild = variables.stiffness.is_graded and not penalty.is_smooth
        is_reduced = is_wild if is_reduced is None else is_reduced
        mixed = mixed_model(self.problem, variables, is_reduced=is_reduced)
        self._latest = penalty, is_reduced, mixed
        return mixed

    def under(
        self, penalty: Penalty, start: np.ndarray | None = None, scale: float | None = None
    ) -> Solution:
        """The fit at the penalty's strengths, or at those that its method chooses.

        Args:
            start: Strengths to descend from, in place of a search of the whole range.
            scale: The variance of the noise, if it is known.
        """
        problem, strengths = self.problem, penalty.strengths
        if isinstance(strengths, str):
            mixed = self._mixed(penalty, is_reduced=None)
            score = Score(strengths, problem.n_rows, len(mixed.fixed.order), scale)
            squares = np.zeros(penalty.size + 1)
            squares[problem.coordinates.owners] = problem.norms**2
            gaps = gap_factors(penalty, squares[1:])
            return Solution(problem, mixed, *chosen_fits(problem, mixed, score, start, gaps), scale)
        strengths, n_targets = strengths[penalty.is_active], len(problem.factor.leftover)
        check_targets(strengths, n_targets)
        # The rank can cost several times as much as the solution, and a firm penalty needs none.
        mixed, softest = self._mixed(penalty, is_reduced=False), strengths.min(axis=1)
        solved = mixed.system.by_cholesky(softest, floor=_FIRMLY_HELD * mixed.noise)
        if solved and (strengths == softest[:, None]).all():
            return Solution(problem, mixed, strengths, [(np.arange(n_targets), solved)], scale)
        if solved is None:
            del mixed
            mixed = self._mixed(penalty, is_reduced=True)
        return Solution(problem, mixed, strengths, fits_at(mixed.system, strengths), scale)


@dataclass
class Solution:
    problem: Problem
    mixed: MixedModel
    strengths: np.ndarray  # Those above 0, with one column or one for each target.
    fits: Fits
    scale: float | None

    @functools.cached_property
    def _held(self) -> np.ndarray:
        held = np.empty((self.mixed.system.size, self.mixed.fixed.rhs.shape[1]))
        for targets, fit in self.fits:
            held[:, targets] = fit.solution
        return held

    @functools.cached_property
    def residual_squares(self) -> np.ndarray:
        return self.mixed.system.equations.residual_squares(self._held)

    def _strengths_of(self, targets: np.ndarray) -> np.ndarray:
        return self.strengths[:, targets % self.strengths.shape[1]]

    def log_evidence(self, mean_log_weight: float) -> np.ndarray:
        stiffness = self.mixed.system.stiffness
        count = self.problem.n_rows - len(self.mixed.fixed.order)
        squares = self.residual_squares + (self.strengths * stiffness.energies(self._held)).sum(0)
        volume = np.zeros(len(squares))
        for targets, fit in self.fits:
            strengths = self._strengths_of(targets)
            prior = self._log_prior_determinant(strengths[:, 0])
            if len(strengths):  # Within a group, the strengths are in proportion.
                prior += len(self._held) * np.log(strengths[0] / strengths[0, 0])
            volume[targets] = fit.log_determinant - prior
        squares += rss_floor(self.mixed)
        return log_evidence(squares, volume, count, mean_log_weight, self.scale)

    def _log_prior_determinant(self, strengths: np.ndarray) -> float:
        stiffness = self.mixed.system.stiffness
        if stiffness.is_graded:
            return 2 * np.log(abs(GradedQR(stiffness.root(strengths)).upper.diagonal())).sum()
        if stiffness.roots:
            return np.log(self.mixed.variables.spectrum(strengths).sum(axis=1)).sum()
        return np.log(stiffness.diagonals @ strengths).sum()

    def coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """The working coefficients, and θ: the intercept, then `coef`."""
        variables, user = self.least_norm(self.mixed.lift(self._held, self.mixed.fixed.rhs))
        for targets, fit in self.fits:
            if (factors := self._penalty_factors(fit)) is None:
                continue
            if narrower := self._without_null():
                return narrower.coefficients()
            rhs = self.mixed.system.equations.rhs[:, targets]
            rotated = factors.project(np.pad(rhs, ((0, len(user) - 1), (0, 0))))
            # On the penalty's rows the fit is minus the residual. The smaller has less rounding.
            fitted, misfit = rotated.copy(), -rotated
            fitted[len(factors.upper) :] = misfit[: len(factors.upper)] = 0.0
            is_close = linalg.column_norms(misfit) < linalg.column_norms(fitted)
            rotated = np.where(is_close, misfit, fitted)
            user[1:, targets] = self._from_penalty_rows(factors, rotated, targets)
        return self.problem.coordinates.working(variables), user

    def roots(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
        """The posterior's working root, user root, shares of the dof, and variances."""
        system, n_fixed = self.mixed.system, len(self.mixed.fixed.order)
        coordinates, width = self.problem.coordinates, n_fixed + len(self.fits) * system.size
        is_shared = len(self.fits) == 1 and isinstance(self.fits[0][1], Solved)
        variances = np.zeros((width, 1 if is_shared else self._held.shape[1]))
        shares = np.tile(self._free_shares()[:, None], variances.shape[1])
        working = np.empty((len(self.problem.factor.order), width), order="F")
        user = np.empty((len(shares), width), order="F")

        def lift(held: np.ndarray, rhs: np.ndarray, start: int) -> None:
            variables, own = self.least_norm(self.mixed.lift(held, rhs))
            columns = slice(start, start + own.shape[1])
            working[:, columns], user[:, columns] = coordinates.working(variables), own

        variances[:n_fixed] = 1.0
        for band in bands(n_fixed, len(user)):
            unit = np.eye(n_fixed, len(range(n_fixed)[band]), -band.start)
            lift(np.zeros((system.size, unit.shape[1])), unit, band.start)
        for index, (targets, fit) in enumerate(self.fits):
            span = slice(n_fixed + index * system.size, n_fixed + (index + 1) * system.size)
            root = fit.root if isinstance(fit, Spectral) else fit.inverse_root()
            columns = targets[: variances.shape[1]]
            variances[span, columns] = fit.variances if isinstance(fit, Spectral) else 1.0
            places = coordinates.owners[system.equations.order]
            shares[np.ix_(places, columns)] += self._held_shares(fit, root, targets)
            for band in bands(system.size, len(user)):
                held = root[:, band]
                lift(held, np.zeros((n_fixed, held.shape[1])), span.start + band.start)
            if factors := self._penalty_factors(fit):
                user[1:, span] = self._from_penalty_rows(factors, np.eye(system.size), targets)
        return working, user, shares, None if is_shared else variances

    def draws(self, white: np.ndarray) -> np.ndarray:
        """Working coefficients from the first targets' posterior, for columns of white noise."""
        (_, fit), size = self.fits[0], self.mixed.system.size
        held, rhs = white[:size], white[size:][: len(self.mixed.fixed.order)]
        if isinstance(fit, Spectral):
            held = linalg.product(fit.root, np.sqrt(fit.variances.max(axis=1))[:, None] * held)
        else:
            held = fit.colour(held)
        return self.problem.coordinates.working(self.mixed.lift(held, rhs))

    def _held_shares(
        self, fit: Solved | Spectral, root: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        """The diagonal of H⁻¹·Gram for the held variables, from the root of H⁻¹."""
        stiffness, data = self.mixed.system.stiffness, self.mixed.system.equations.data
        if isinstance(fit, Spectral):
            return linalg.product(root * linalg.product(linalg.cross(data), root), fit.variances)
        strengths = self._strengths_of(targets[:1])
        if not (fit.by_qr or stiffness.is_graded):
            columns = (root[:, band] for band in bands(*root.shape))
            taken = (np.einsum("ij,ij->i", own, stiffness.times(strengths, own)) for own in columns)
            return 1 - sum(taken, np.zeros(len(root)))[:, None]
        whitened = fit.whiten(data)
        shares = np.einsum("ij,ij->i", root, linalg.product(data.T, whitened))[:, None]
        shares[abs(shares).argmax()] += np.einsum("ij,ij", whitened, whitened) - shares.sum()
        return shares

    def _free_shares(self) -> np.ndarray:
        """One degree of freedom for each free variable, less its part in the null directions."""
        owners, mixed = self.problem.coordinates.owners, self.mixed
        shares = np.zeros(self.problem.coordinates.to_user.shape[0])
        if factors := self._norm_minimiser:
            shares[owners[mixed.variables.free]] = 1.0
            shares[1:] -= linalg.column_norms(factors.expand(np.eye(mixed.null.shape[1])).T) ** 2
        else:
            shares[owners[mixed.fixed.order]] = 1.0
            if 0 in owners and not shares[0]:  # The intercept takes its share back from a stand-in.
                sizes = abs(mixed.null @ mixed.null[owners == 0][0]) * self.problem.norms
                shares[[0, owners[(sizes * shares[owners]).argmax()]]] = 1.0, 0.0
        return shares

    def least_norm(self, variables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The variables and θ, moved along the null directions to the least ‖coef‖."""
        _, to_user, owners, converted = self.problem.coordinates
        user = linalg.product(to_user, variables)
        if self._norm_minimiser:
            amounts, residual = self._norm_minimiser.solve(user[1:])
            # The residual has digits that the difference lacks, unless huge rows spill into it.
            null = linalg.product(to_user, self.mixed.null)[1:]
            rounding = 1e-12 * (abs(user[1:]) + linalg.product(abs(null), abs(amounts)))
            user[1:] -= linalg.product(null, amounts)
            user[1:] = np.where(abs(residual - user[1:]) <= rounding, residual, user[1:])
            variables -= linalg.product(self.mixed.null, amounts)
            same = ~converted & (owners > 0)
            variables[same] = user[owners[same]]
            user[0] = dense(to_user[[0]])[0] @ variables
        return variables, user

    @functools.cached_property
    def _norm_minimiser(self) -> GradedQR | None:
        """Projects the null directions out of `coef`, unless they are too inexact to follow far."""
        to_user, null = self.problem.coordinates.to_user, self.mixed.null
        if not null.size:
            return None
        start = self.mixed.lift(self._held, self.mixed.fixed.rhs)
        factors = GradedQR(linalg.product(to_user, null)[1:])
        amounts, _ = factors.solve(linalg.product(to_user, start)[1:])
        return factors if self.problem.is_harmless(start, linalg.product(null, amounts)) else None

    def _penalty_factors(self, fit: Solved | Spectral) -> GradedQR | None:
        """The QR of the stacked system, where `coef` is best read from its penalty rows."""
        return fit.graded if self.mixed.variables.holds_all and isinstance(fit, Solved) else None

    def _without_null(self) -> Solution | None:
        """The same ridge fit, with what the data leaves open projected out of the penalty first.

        Otherwise rounding in those directions, which only the penalty holds, would swamp `coef`.
        """
        root, (equations, null, _) = self.problem.coordinates.to_user[1:], self.problem.reduced
        if self.mixed.null.size or not self.mixed.variables.is_ridge or not null.size:
            return None
        rank = len(equations.data)
        equations = equations.leading(rank)
        _, projected = GradedQR(linalg.product(root, null)).solve(dense(root[:, equations.order]))
        system = System(equations, Stiffness(np.zeros((rank, 1)), {0: projected}, is_graded=True))
        fixed, coupling = equations.leading(0), np.empty((0, rank))
        mixed = self.mixed._replace(fixed=fixed, coupling=coupling, system=system, null=null)
        narrower = replace(self, mixed=mixed, fits=fits_at(system, self.strengths))
        return narrower if narrower._norm_minimiser else None

    def _from_penalty_rows(
        self, factors: GradedQR, rotated: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        """`coef` from R times the variables. For ridge on powers, S times them cancels away."""
        root, size = self.mixed.variables.user_root, self.problem.coordinates.to_user.shape[0] - 1
        strength = self._strengths_of(targets)[0, 0]
        rows = factors.expand(rotated)[-size:] / np.sqrt(strength)
        return rows if root is None else np.linalg.solve(root, rows)
