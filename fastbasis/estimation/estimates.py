"""`Estimates`: what a solver found, with the costly details left until they are needed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastbasis import linalg
from fastbasis.design.training import Training
from fastbasis.kernels.threads import thread_limit
from fastbasis.solve.inference.posterior import Posterior
from fastbasis.solve.inference.undetermined import open_directions
from fastbasis.solve.penalties import Alpha
from fastbasis.solve.problem import Problem
from fastbasis.solve.solution import Solution
from fastbasis.sparse.posterior import SparsePosterior


class Details(Protocol):
    """The results that may cost as much as the fit, and so wait until they are needed."""

    @property
    def rank(self) -> int: ...
    @property
    def condition(self) -> float: ...
    @property
    def log_evidence(self) -> np.ndarray: ...
    @property
    def posterior(self) -> Posterior | SparsePosterior: ...


class _Saved(NamedTuple):
    rank: int
    condition: float
    log_evidence: np.ndarray
    posterior: Posterior | SparsePosterior


@dataclass
class DenseDetails:
    """The details of a dense solution, worked out when they are asked for."""

    solution: Solution
    training: Training
    centred: Callable[[np.ndarray], np.ndarray]

    @property
    def rank(self) -> int:
        return self.solution.problem.reduced.rank

    @property
    def condition(self) -> float:
        return self.solution.problem.reduced.condition

    @property
    def log_evidence(self) -> np.ndarray:
        log_weight = self.training.mean_log_weight - np.log(self.training.weight_scale)
        return self.solution.log_evidence(log_weight)

    @property
    def posterior(self) -> Posterior:
        working, user, dof_shares, variances = self.solution.roots()
        problem, null = self.solution.problem, self.solution.mixed.null
        nulls = working[:, :0], user[:, :0]
        if null.size:
            nulls = open_directions(problem, null, self.training.form.redundancy, self.centred)
        return Posterior(working, self.centred(user), dof_shares, variances, *nulls)


class LassoDetails(NamedTuple):
    """The rank and the condition are those of the unpenalised problem."""

    problem: Problem
    log_evidence: np.ndarray
    posterior: Posterior

    @property
    def rank(self) -> int:
        return self.problem.reduced.rank

    @property
    def condition(self) -> float:
        return self.problem.reduced.condition


class Deferred:
    """The details of a fit that is made only when one of them is needed."""

    def __init__(self, fit: Callable[[], Estimates]) -> None:
        self._fit = functools.cache(fit)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._fit(), name)


@dataclass(frozen=True, kw_only=True)
class Estimates:
    """All that a model knows beyond its basis and counters. Arrays have a last axis of targets."""

    working: np.ndarray
    user: np.ndarray  # The intercept, then `coef`.
    rss: np.ndarray
    total_squares: np.ndarray
    alpha: Alpha
    has_intercept: bool
    spans_constant: bool  # Then `total_squares` is about the mean.
    function_means: np.ndarray  # Of the working functions, over the training rows.
    open_labels: list[int]  # The columns in which nothing is known of a label that is no level.
    is_smooth: bool  # Whether the penalty was the basis's own, and not ridge or a matrix.
    is_lasso: bool = False  # Then the posterior has only the dof.
    details: Details

    def __post_init__(self) -> None:
        for array in (self.working, self.user, self.rss):
            array.setflags(write=False)

    @property
    def strengths(self) -> list[Any]:
        """The values in `alpha`. Each is a number, or an array with one for each target."""
        return list(self.alpha.values()) if isinstance(self.alpha, dict) else [self.alpha]

    @property
    def is_penalised(self) -> bool:
        return any(map(np.any, self.strengths))

    def _detail(self, name: str) -> Any:
        with threads_for(*self.working.shape):
            return getattr(self.details, name)

    @functools.cached_property
    def rank(self) -> int:
        return self._detail("rank")

    @functools.cached_property
    def condition(self) -> float:
        return self._detail("condition")

    @functools.cached_property
    def log_evidence(self) -> np.ndarray:
        return self._detail("log_evidence")

    @functools.cached_property
    def posterior(self) -> Posterior | SparsePosterior:
        return self._detail("posterior")

    @property
    def solution(self) -> Solution | None:
        """The dense solver's own result, if that is where these came from."""
        return self.details.solution if isinstance(self.details, DenseDetails) else None

    @functools.cached_property
    def roots(self) -> Posterior:
        """The posterior as dense roots, which a sparse one must be small enough to have."""
        posterior = self.posterior
        return posterior.densified() if isinstance(posterior, SparsePosterior) else posterior

    def draws(self, count: int) -> np.ndarray:
        """Working coefficients drawn from the posterior about 0, without its root if possible."""
        rng = np.random.default_rng(0)
        if isinstance(self.details, DenseDetails):
            return self.details.solution.draws(rng.standard_normal((len(self.working), count)))
        root = self.roots.working_root
        return linalg.product(root, rng.standard_normal((root.shape[1], count)))

    def with_posterior(
        self, posterior: Posterior | SparsePosterior, log_evidence: np.ndarray | None = None
    ) -> Estimates:
        evidence = self.log_evidence if log_evidence is None else log_evidence
        return replace(self, details=_Saved(self.rank, self.condition, evidence, posterior))

    def to_document(self) -> dict[str, Any]:
        names = [own.name for own in fields(self)[:-1]] + list(_Saved._fields[:-1])
        document = {name: getattr(self, name) for name in names}
        return document | {"uncertainty": self.posterior.to_document()}

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Estimates:
        own = dict(document)
        rank, condition = int(own.pop("rank")), float(own.pop("condition"))
        given = own.pop("uncertainty")
        posterior = SparsePosterior.from_document(given) if "parts" in given else Posterior(**given)
        saved = _Saved(rank, condition, own.pop("log_evidence"), posterior)
        return cls(**own, details=saved)


def threads_for(size: int, n_targets: int) -> contextlib.AbstractContextManager[None]:
    return linalg.blas_threads(size, thread_limit(), size * (size + n_targets))
