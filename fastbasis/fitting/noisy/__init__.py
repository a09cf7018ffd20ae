"""`fit` under other noise: families, offsets, sandwich errors and AR(1) errors."""

from __future__ import annotations

import functools
import warnings
from numbers import Real
from typing import Any

import numpy as np

from fastbasis.bases import Basis
from fastbasis.checks import choice
from fastbasis.dataset import Dataset
from fastbasis.fitting.growth import Trial, grown, grows
from fastbasis.fitting.noisy.ar1 import fit_serial
from fastbasis.fitting.noisy.family import fit_family, resolved_under
from fastbasis.fitting.noisy.method import Fit, Method
from fastbasis.fitting.noisy.sandwich import Robust
from fastbasis.fitting.resolving import resolved_for_fit
from fastbasis.fitting.settings import Settings
from fastbasis.fitting.widths import ONE_FIT, Purpose
from fastbasis.model.other_noise import NoisyModel
from fastbasis.noise import Normal, family_named
from fastbasis.noise.record import Noise
from fastbasis.solve.penalties import kind_of
from fastbasis.sources import Chunk, Missing, screen
from fastbasis.sources.paths import format_of


def asked_noise(
    family: Any,
    offset: Any,
    cov_type: Any = None,
    clusters: Any = None,
    ar1: Any = None,
    by: Any = None,
) -> Noise:
    """What `fit`'s arguments ask for, with NaN for an `ar1` that is to be chosen."""
    default = "model" if clusters is None else "cluster"
    cov_type = choice("cov_type", cov_type or default, ["model", "HC1", "cluster"])
    if cov_type == "cluster" and clusters is None:
        raise ValueError('cov_type="cluster" needs clusters=, a label for each row.')
    if cov_type == "model" and clusters is not None:
        raise ValueError('clusters= gives sandwich errors. Leave out cov_type="model".')
    is_chosen = isinstance(ar1, str) and ar1 == "auto"
    is_number = isinstance(ar1, Real) and not isinstance(ar1, bool)
    if not (ar1 is None or is_chosen or (is_number and -1 < ar1 < 1)):
        raise ValueError(
            f'ar1 must be "auto", or the correlation of neighbouring rows\' errors, above −1 and '
            f"below 1; not {ar1!r}."
        )
    noise = Noise(
        family_named(family),
        has_offset=offset is not None,
        offset_column=offset if isinstance(offset, str) and not format_of(offset) else None,
        cov_type=cov_type if clusters is None else "cluster",
        ar1=np.nan if is_chosen else float(ar1 or 0),
    )
    if noise.ar1 and (noise.family != Normal() or noise.cov_type != "model"):
        raise ValueError(
            "ar1= is for Gaussian noise with the model's own error bars. Otherwise leave it out, "
            "and give runs of consecutive rows as clusters=."
        )
    if by is not None and clusters is not None:
        raise ValueError(
            "A fit takes the labels of by= or those of clusters=, but not both. Fit each group "
            "apart, or multiply the basis by Categorical()."
        )
    return noise


def less_offsets(data: Dataset, noise: Noise) -> Dataset:
    """Under Gaussian noise, an offset is simply taken from the targets."""
    if not noise.has_offset or noise.family != Normal():
        return data
    return data.mapped(functools.partial(_shifted, data.missing))


def needs_passes(noise: Noise) -> bool:
    """Whether a fit under this noise takes more than least squares."""
    return noise._replace(has_offset=False, offset_column=None) != Noise()


def fit_noisy(asked: Basis, data: Dataset, settings: Settings, noise: Noise) -> NoisyModel:
    method = method_for(data, noise)
    basis, fit = prepare_noisy(asked, data, settings, noise, method=method)
    if fit is None or settings != Settings():
        fit = method(basis, settings, fit)
    if fit.noise.problem:
        warnings.warn(fit.noise.problem, RuntimeWarning, stacklevel=3)
    return fit.model()


def method_for(data: Dataset, noise: Noise) -> Method:
    gaussian = fit_serial if noise.ar1 else _fit_gaussian
    method = functools.partial(gaussian if noise.family == Normal() else fit_family, data, noise)
    return method if noise.cov_type == "model" else Robust(method, data)


def prepare_noisy(
    asked: Basis,
    data: Dataset,
    settings: Settings,
    noise: Noise,
    purpose: Purpose = ONE_FIT,
    method: Method | None = None,
) -> tuple[Basis, Fit | None]:
    """The resolved basis and, if counts had to be found, the default fit that found them."""
    _check_source(data, noise)
    if noise.cov_type != "model" and kind_of(settings.alpha, settings.penalty) == "lasso":
        raise ValueError("A lasso has no error bars. Leave out cov_type= and clusters=.")
    if noise.family == Normal():
        basis = resolved_for_fit(asked, data, purpose)
    else:
        basis = resolved_under(asked, data, noise, purpose)
    if settings.has_matrix or not grows(asked, basis, data):
        return basis, None
    fit_basis, latest = method or method_for(data, noise), None

    def trial(finer: Basis) -> Trial:
        nonlocal latest
        latest = fit_basis(finer, Settings(), latest)
        return Trial(latest.model(), latest, latest.rows_of)

    best = grown(asked, basis, data, trial).state
    return best.training.basis, best


def _check_source(data: Dataset, noise: Noise) -> None:
    what = "ar1=" if noise.ar1 else "A sandwich error"
    what = what if noise.family == Normal() else f'family="{noise.family.name}"'
    if not data.source.rereadable:
        raise TypeError(
            f"{what} needs several passes over the rows, and a stream of chunks can be read only "
            f"once. Pass arrays, a table, files or Dask data."
        )
    if (n_targets := data.source.targets.n_columns) > 1:
        raise ValueError(f"{what} is for one target, but y has {n_targets}. Fit each one apart.")


def _fit_gaussian(
    data: Dataset, noise: Noise, basis: Basis, settings: Settings, earlier: Fit | None
) -> Fit:
    is_at_hand = earlier is not None and earlier.training.basis == basis
    state = earlier.state if earlier and is_at_hand else data.state_of(basis)
    return Fit(state, state.training, settings.solve(state), noise)


def _shifted(missing: Missing, chunk: Chunk) -> Chunk:
    assert chunk.offsets is not None
    if not np.isfinite(chunk.offsets).all():  # Later, the targets would get the blame.
        next(screen(chunk, missing))
    with np.errstate(invalid="ignore"):
        targets = tuple(block - chunk.offsets[:, None] for block in chunk.targets)
    return chunk._replace(targets=targets, offsets=None)
