"""Find the count of a family that was given none: fit, look for misfit, refine, and fit again."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastbasis.bases import Basis
from fastbasis.bases.families.surface import Surface, most_chosen
from fastbasis.dataset import Advance, Dataset
from fastbasis.design.misfit import CellGrid, Probe
from fastbasis.design.rows import Rows
from fastbasis.design.training import Training
from fastbasis.fitting.growth.finer_knots import MOST_INTERVALS, Origin, Refiner, origins_of
from fastbasis.fitting.growth.lack_of_fit import Evidence, Verdict, judge
from fastbasis.fitting.resolving import facts_of
from fastbasis.model import Model
from fastbasis.sources import Chunk

_MOST_SUMS = 1 << 20  # Cells times targets, in one grid.
_ROUNDING = 1e-9  # Residuals of this share of the targets' spread tell nothing.
_LEAST_GAIN = 4.0  # In AIC, for finer knots that the coefficients did not call for.
_CHEAP_SURFACE, _MOST_USED = 20_000, 0.5
_LEAST_USED = 0.15  # If the dof rises by less than this share of the new functions, growth ends.


class Trial(NamedTuple):
    """A fit of one basis, with strengths that were chosen for it."""

    model: Model
    state: Any = None  # Whatever the caller wants back from the fit that wins.
    rows_of: Callable[[Chunk], Rows] | None = None  # The working rows, under other noise.


def grows(asked: Basis, resolved: Basis, data: Dataset) -> bool:
    """Whether a basis leaves a count open, and the data can be read again to find it."""
    is_open = any(family.may_grow for family in asked.families())
    return is_open and data.source.rereadable and Refiner(asked, resolved).has_room(resolved)


def grown(asked: Basis, resolved: Basis, data: Dataset, fit: Callable[[Basis], Trial]) -> Trial:
    """The fit with as many functions as the data needs, in each family that was given no count."""
    refiner = Refiner(asked, resolved)
    facts = functools.cache(functools.partial(facts_of, resolved, data))
    tried: set[Origin] = set()
    closed: set[Origin] = set()
    best = latest = fit(resolved)
    needs = None
    while refiner.has_room(latest.model.basis):
        needs = _needs(latest, refiner.is_open, data) if needs is None else needs
        wanted, evidence = _next_step(needs, closed)
        if not wanted:
            break
        basis = refiner.refined(latest.model.basis, wanted, latest.model.n_rows, facts)
        if not (n_new := basis.n_functions - latest.model.basis.n_functions):
            closed |= wanted.keys()
            continue
        try:
            trial = fit(basis)
        except MemoryError:
            break
        n_new = min(n_new, _n_reached(trial.model) - _n_reached(latest.model))
        is_used = np.max(trial.model.dof - latest.model.dof) >= _LEAST_USED * n_new
        is_sure = evidence == Evidence.SURE and latest is best
        is_better = is_sure or _gain(best.model, trial.model) > _LEAST_GAIN
        best = trial if is_better else best
        # Knots can miss a wave that is just twice their gap, so strong misfit gets a second try.
        goes_on = evidence == Evidence.STRONG and not wanted.keys() <= tried
        if not (is_better and is_used):
            (tried if goes_on else closed).update(wanted)
        if (following := trial if goes_on else best) is not latest:
            latest, needs = following, None
    return best


def _n_reached(model: Model) -> int:
    """How many functions some row reaches."""
    return int(np.count_nonzero(model._estimates.function_means))


def _gain(coarse: Model, fine: Model) -> float:
    return float(np.max(coarse.aic - fine.aic))


class _Need(NamedTuple):
    origins: list[set[Origin]]  # For each axis of a grid, the open inputs that it stands for.
    verdict: Verdict


def _next_step(needs: list[_Need], closed: set[Origin]) -> tuple[dict[Origin, int], Evidence]:
    """The doublings to try, if any, and the best evidence for them.

    Simpler terms go first, since a product sees their misfit too and costs far more to refine.
    """
    wanted: dict[Origin, int] = {}
    evidence = Evidence.WEAK
    for _, group in itertools.groupby(sorted(needs, key=_order), _order):
        for origins, verdict in group:
            for own, doublings in zip(origins, verdict.doublings.tolist(), strict=True):
                for origin in own - closed if doublings else ():
                    wanted[origin] = max(doublings, wanted.get(origin, 0))
                    evidence = max(evidence, verdict.evidence)
        if wanted:
            break
    return wanted, evidence


def _order(need: _Need) -> int:
    return len(need.origins)


def _needs(trial: Trial, is_open: list[bool], data: Dataset) -> list[_Need]:
    """One light pass: what each block with an open count needs."""
    training, estimates = trial.model._training, trial.model._estimates
    coef, n_rows = estimates.working, training.n_rows
    spread = training.columns.deviation[-coef.shape[1] :]
    least = _ROUNDING * spread + 1e-14 * training.columns.magnitudes[-coef.shape[1] :]
    is_noisy = estimates.rss > least**2 * training.columns.weight
    opened = [
        (_deepened(grid, origins, n_rows, coef.shape[1]), origins)
        for grid, origins in _grids(training, is_open)
        if any(origins) and _may_be_refined(grid, n_rows) and is_noisy.any()
    ]
    if not opened:
        return []
    probe = Probe(training, coef, [grid for grid, _ in opened])
    of_chunk = functools.partial(_sums, probe, trial.rows_of or training.rows_of)
    sums = probe.by_grid(data.silent().total(training, of_chunk, is_checked=True))
    needs = []
    for (grid, origins), own in zip(opened, sums, strict=True):
        own_coef = coef[grid.block.indices().ravel()].T.reshape(-1, *grid.sizes)
        verdict = judge(grid, own[:, is_noisy], own_coef[is_noisy], spread[is_noisy])
        if not verdict.doublings.any() and _shows_its_grid(grid, trial.model):
            is_cheap = 2 ** sum(map(bool, grid.lines)) * grid.block.size <= _CHEAP_SURFACE
            verdict = Verdict(
                np.minimum(grid.depths, 1), Evidence.SURE if is_cheap else Evidence.WEAK
            )
        needs.append(_Need(origins, verdict))
    return needs


def _shows_its_grid(grid: CellGrid, model: Model) -> bool:
    """Whether a surface is held more by its grid than by its penalties.

    It then misses detail, and its knots show as a pattern in the map of its error bars.
    """
    block, estimates = grid.block, model._estimates
    if not any(isinstance(functions, Surface) for functions, _ in block.factors):
        return False
    shares = estimates.posterior.dof_shares
    dof = sum(shares[term.places + 1].sum(axis=(0, 1)) for term in block.terms)
    return np.max(dof) > _MOST_USED * np.count_nonzero(estimates.function_means[block.indices()])


def _may_be_refined(grid: CellGrid, n_rows: int) -> bool:
    if not any(isinstance(functions, Surface) for functions, _ in grid.block.factors):
        return math.prod(grid.sizes) < n_rows
    return 1.5 * grid.block.n_products < most_chosen(n_rows, sum(map(bool, grid.lines)))


def _sums(
    probe: Probe, rows_of: Callable[[Chunk], Rows], chunk: Chunk, advance: Advance
) -> np.ndarray:
    return probe.sums(rows_of(chunk))


def _grids(training: Training, is_open: list[bool]) -> Iterator[tuple[CellGrid, list[set[Origin]]]]:
    """The grid of each block, and the open inputs behind each of its axes."""
    basis = training.basis
    terms = zip(basis.terms, origins_of(basis), strict=True)
    by_place = {term.places.min(): (term, own) for term, own in terms if term.places.size}
    for block in training.form.blocks[1:]:
        own_terms = [by_place[term.places.min()] for term in block.terms]
        axes: list[set[Origin]] = [set()]
        for factor in block.factors:
            behind = [
                own
                for term, origins in own_terms
                for candidate, own in zip(term.factors, origins, strict=True)
                if candidate == factor and is_open[own[0][0]]
            ]
            n_axes = len(factor.functions.knot_lines()) or 1
            axes += [{own[index] for own in behind} for index in range(n_axes)]
        yield CellGrid.of(block), axes


def _deepened(grid: CellGrid, origins: list[set[Origin]], n_rows: int, n_targets: int) -> CellGrid:
    """With cells as small as the rows and the memory allow, along the open axes."""
    is_open = [bool(own) for own in origins]
    n_axes, n_cells = sum(is_open), math.prod(grid.shape)
    along = math.prod(itertools.compress(grid.shape, is_open))
    useful = max(16**n_axes, MOST_INTERVALS / along)
    allowed = min(4 * n_rows, _MOST_SUMS / n_targets) / n_cells
    depth = max(1, int(math.log2(min(useful, allowed)) / n_axes))
    return grid._replace(depths=[depth * own for own in is_open])
