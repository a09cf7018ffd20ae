"""The basis that a fit uses: resolved on the data, with the counts that the targets call for."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from fastbasis.bases import Basis
from fastbasis.bases.basis import AnyBasis
from fastbasis.bases.families.surface import Surface
from fastbasis.dataset import Dataset
from fastbasis.estimation import Solver, penalty_for
from fastbasis.fitting.growth import Trial, grown, grows
from fastbasis.fitting.resolving import resolved_for_fit, resolved_on
from fastbasis.fitting.settings import Settings
from fastbasis.fitting.solvers import solved
from fastbasis.fitting.solvers.direct import refined_if_sparse, solved_directly
from fastbasis.fitting.widths import ONE_FIT, Purpose
from fastbasis.gram.state import State
from fastbasis.model import Model
from fastbasis.sources import Chunk, Labels, Request, open_source

_GROUPS_ASKED = 4


class Prepared(NamedTuple):
    """A resolved basis and, if counts had to be found, the default fit that found them."""

    basis: Basis
    trial: Trial | None = None

    def state(self, data: Dataset) -> State:
        """The sums of all the rows, by a pass unless they are at hand."""
        return self.trial.state if self.trial else data.state_of(self.basis)

    def model(self, data: Dataset, settings: Settings, solver: str) -> Model:
        """The fit that the settings ask for, from what is at hand if that will do."""
        if self.trial is None or solver == "iterative":
            return solved(self.basis, data, settings, solver)
        model, state, _ = self.trial
        if state is None:  # Only the default model was wanted.
            return model
        penalty = settings.penalty_on(self.basis)
        if not settings.is_default:
            model = solved_directly(state, penalty, settings.intercept)
        return refined_if_sparse(state, model, data, penalty) if solver == "auto" else model


def prepare(
    asked: Basis,
    data: Dataset,
    settings: Settings,
    solver: str = "direct",
    purpose: Purpose = ONE_FIT,
) -> Prepared:
    """Counts are found under the default smoothing, so that every `alpha` gets the same basis.

    A penalty matrix was written for the first count, so that one stays. The sums are kept, unless
    only the default model is wanted and it may come from a quicker solver.
    """
    basis = resolved_for_fit(asked, data, purpose._replace(interpolates=settings.is_unpenalised))
    if settings.has_matrix:
        return Prepared(basis)
    if purpose.is_grouped:
        return Prepared(_with_counts_for_groups(asked, basis, data))
    return _with_counts(asked, basis, data, solver == "direct" or not settings.is_default)


def resolve(asked: AnyBasis, X: Any, y: Any, sample_weight: Any) -> AnyBasis:
    """`Basis.resolve`."""
    source = open_source(X, y, sample_weight, targets=y is not None, keep=asked.named_columns)
    with Dataset.opened(source, "drop", progress=False) as data:
        basis = resolved_on(asked, data, asked.size_limit)
        return basis if y is None else cast(AnyBasis, _with_counts(asked, basis, data, False).basis)


def _with_counts(asked: Basis, basis: Basis, data: Dataset, keeps_sums: bool) -> Prepared:
    if not grows(asked, basis, data):
        return Prepared(basis)
    are_surfaces = all(isinstance(own, Surface) for own in asked.families() if own.may_grow)
    start = None

    def fit(finer: Basis) -> Trial:
        """A surface's strengths suit a finer grid too, unless the coarse one saw little."""
        nonlocal start
        trial = _default_fit(data, keeps_sums, finer, start)
        is_telling = are_surfaces and 5 * np.min(trial.model.dof) > finer.n_functions
        start = trial.model.alpha if is_telling else None
        return trial

    trial = grown(asked, basis, data, fit)
    return Prepared(trial.model.basis, trial)


def _with_counts_for_groups(asked: Basis, basis: Basis, data: Dataset) -> Basis:
    """The curves of groups may cancel in the pooled rows, so the largest are also asked alone."""
    if not grows(asked, basis, data):
        return basis
    basis = _with_counts(asked, basis, data, False).basis
    first = next(data.source.chunks(Request((), ()), targets=False), None)
    for label in _commonest(first.groups) if first and first.groups else ():
        alone = replace(data.silent(), source=data.source.mapped(functools.partial(_only, label)))
        with contextlib.suppress(ValueError):  # The group may have no usable rows.
            basis = _with_counts(asked, basis, alone, False).basis
    return basis


def _commonest(groups: Labels) -> list[Any]:
    counts = np.bincount(groups.codes[groups.codes >= 0])
    return groups.values[np.argsort(-counts, kind="stable")[:_GROUPS_ASKED]].tolist()


def _only(label: Any, chunk: Chunk) -> Chunk:
    """The rows of other groups get the weight 0."""
    codes, labels = cast(Labels, chunk.groups)
    is_own = np.append(labels == label, False)[codes]
    return chunk._replace(weights=is_own * (1.0 if chunk.weights is None else chunk.weights))


def _default_fit(data: Dataset, keeps_sums: bool, basis: Basis, start: Any) -> Trial:
    empty = State.empty(basis, data.source.targets)
    if not (keeps_sums or empty.is_sparse):
        return Trial(solved(basis, data, Settings(), "auto"))
    state = data.add_to(empty)
    estimates = Solver(state, intercept=True).solve(penalty_for(basis, "auto", None), start=start)
    return Trial(Model(state.training, estimates), state)
