"""`fit`, `accumulate` and `load`."""

from __future__ import annotations

import os
from typing import Any

from fastbasis.bases import Basis
from fastbasis.bases.basis import check_basis
from fastbasis.checks import choice
from fastbasis.dataset import Dataset
from fastbasis.fitting.grouping import fit_groups
from fastbasis.fitting.noisy import asked_noise, fit_noisy, less_offsets, needs_passes
from fastbasis.fitting.noisy.groups import fit_noisy_groups
from fastbasis.fitting.preparing import prepare
from fastbasis.fitting.settings import Settings
from fastbasis.fitting.solvers import SOLVERS
from fastbasis.fitting.solvers.square import square_fit
from fastbasis.fitting.widths import Purpose
from fastbasis.kernels.threads import limited_to
from fastbasis.model import Model
from fastbasis.model.grouped import GroupedModel
from fastbasis.model.other_noise import model_from_document, with_offset
from fastbasis.progress import Progress
from fastbasis.solve.penalties import check_alpha
from fastbasis.sources import open_source
from fastbasis.statistics import Statistics
from fastbasis.storage import archive
from fastbasis.storage.fields import check_fields

_KINDS: dict[str, type[Model | GroupedModel | Statistics]] = {
    "model": Model,
    "groups": GroupedModel,
    "statistics": Statistics,
}
# What rebuilding an object raises on a document with the wrong structure.
_NONSENSE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def accumulate(
    basis: Basis,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    missing: str = "raise",
    threads: int | None = None,
    progress: Progress = None,
) -> Statistics:
    """The statistics of some data, after resolving the basis on it. The arguments are `fit`'s."""
    source = open_source(X, y, sample_weight, keep=check_basis(basis).named_columns)
    with limited_to(threads), Dataset.opened(source, missing, progress) as data:
        return statistics_for(basis, data)


def statistics_for(
    basis: Basis, data: Dataset, alpha: Any = "auto", penalty: Any = None
) -> Statistics:
    """The statistics of the basis that `fit` would use under this penalty."""
    prepared = prepare(basis, data, Settings(alpha, penalty))
    return Statistics._of(prepared.basis, prepared.state(data))


def fit(
    basis: Basis,
    X: Any,
    y: Any = None,
    *,
    alpha: Any = "auto",
    penalty: Any = None,
    intercept: bool = True,
    family: str = "gaussian",
    offset: Any = None,
    cov_type: str | None = None,
    clusters: Any = None,
    ar1: float | str | None = None,
    solver: str = "auto",
    by: Any = None,
    sample_weight: Any = None,
    missing: str = "raise",
    threads: int | None = None,
    progress: Progress = None,
) -> Model | Any:
    """Minimise Σ wₙ (yₙ − intercept − basis(xₙ)·coef)² + penalty.

    Args:
        basis: The functions. What it leaves open is taken from the data, in a light first pass.
        X: An array, a table, a path, glob or list of files, a Dask array or frame, or (with no `y`)
            an iterable of `(X, y)` or `(X, y, weight)` chunks.
        y: (N,), (N, K) for K targets, or the name or names of columns of `X`.
        alpha: "auto" gives each flexible term its own strength by restricted marginal likelihood,
            and leaves the rest alone; "gcv" does so by generalised cross-validation. A number λ is
            ridge, λ‖coef‖², and 0 is least squares. A mapping is an earlier `model.alpha`.
        penalty: "ridge", "smooth" or an (M, M) matrix, to override the kind that `alpha` implies.
            "kernel" is another name for "smooth", where there are radial functions.
            "lasso" is alpha·‖coef‖₁.
        intercept: Whether to add a constant, which is never penalised.
        family: "binomial", "poisson", "negative_binomial", "gamma" or "student" puts its deviance
            in the place of the squares. The rows are then read several times.
        offset: A known part of the linear predictor, or its column's name.
        cov_type: "HC1" gives sandwich errors, which hold under noise of uneven size.
        clusters: A label for each row, or their column's name. The sandwich errors then hold
            under any correlation within a cluster.
        ar1: The correlation between the errors of neighbouring rows, or "auto" to estimate it.
        solver: "direct" is `accumulate(...).solve(...)`. "iterative" solves a sketch of the rows,
            and corrects that by passes at N·M operations each. "auto" takes the quickest way.
        by: A label for each row, or their column's name. Each label then gets a model of its own,
            on one shared basis, and the result is a `GroupedModel`.
        sample_weight: Relative precisions, or their column's name. Weight 0 leaves a row out.
        missing: "raise" names the first row with NaN, NaT, null or infinity; "drop" skips them.
        threads: The most threads to use. None is all.
        progress: None shows a bar once work runs long, and False never. A function is called with
            `(rows_done, rows_total or None)`, which counts from 0 in each pass over the rows.
    """
    check_alpha(alpha, penalty)
    choice("solver", solver, SOLVERS)
    keep = check_basis(basis).named_columns
    noise = asked_noise(family, offset, cov_type, clusters, ar1, by)
    if solver == "iterative" and (by is not None or needs_passes(noise)):
        raise ValueError(
            'solver="iterative" is for one model with independent Gaussian noise. Leave it out '
            "beside by=, family=, cov_type=, clusters= and ar1=."
        )
    groups, title = (by, "by") if clusters is None else (clusters, "clusters")
    source = open_source(
        X, y, sample_weight, offset=offset, groups=groups, groups_title=title, keep=keep
    )
    settings = Settings(alpha, penalty, intercept)
    with limited_to(threads), Dataset.opened(source, missing, progress) as data:
        data = less_offsets(data, noise)
        if needs_passes(noise):
            if by is None:
                return fit_noisy(basis, data, settings, noise)
            return fit_noisy_groups(basis, data, by, settings, noise)
        prepared = prepare(basis, data, settings, solver, Purpose(is_grouped=by is not None))
        if by is not None:
            return fit_groups(prepared.basis, data, by, settings, noise)
        model = square_fit(basis, prepared.basis, data, settings) if solver == "auto" else None
        return with_offset(model or prepared.model(data, settings, solver), noise)


def load(path: str | os.PathLike[str]) -> Model | GroupedModel | Statistics:
    """What the `save` of one of these wrote. Loading runs no code from the file."""
    document = archive.read(path)
    try:
        kind = _KINDS[document["kind"]]
        check_fields(document)
        if kind is Model:
            return model_from_document(document)
        loaded = object.__new__(kind)
        loaded.__setstate__(document)
    except _NONSENSE as error:
        raise ValueError(
            f"{os.fspath(path)!r} is damaged: it holds no whole model or statistics ({error!r}). "
            f"Restore it from a copy, or save it again."
        ) from error
    return loaded
