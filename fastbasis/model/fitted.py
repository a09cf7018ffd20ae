"""What a fit found, and how well it fits."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from fastbasis.bases import Basis
from fastbasis.bases.families.random import Random
from fastbasis.bases.terms import split_linear, terms_by_label
from fastbasis.design.centring import is_flexible
from fastbasis.design.training import Training
from fastbasis.estimation import Estimates
from fastbasis.model.predicting.scoring import r_squared
from fastbasis.model.reports.pvalues import TermTests
from fastbasis.noise.record import Noise


class TermInfo(NamedTuple):
    """One additive part of a model."""

    label: str
    places: np.ndarray
    """Its functions, as positions in `coef`."""
    columns: tuple[int, ...]
    """Its inputs, as positions in `basis.schema`."""
    is_flexible: bool
    """Whether the default penalises it."""


class Fitted:
    """The side of `Model` that needs no new rows.

    Its names with an underscore are hidden from users, and are shared within the package.
    """

    _noise = Noise()

    def __init__(self, training: Training, estimates: Estimates) -> None:
        self._training, self._estimates = training, estimates
        self._shaped = training.targets.shaped

    @property
    def basis(self) -> Basis:
        """The resolved basis."""
        return self._training.basis

    @property
    def coef(self) -> np.ndarray:
        """The weight of each column of `basis(X)`."""
        return self._shaped(self._estimates.user[1:])

    @property
    def intercept(self) -> Any:
        """The constant term, which is 0 if the fit had none."""
        return self._shaped(self._estimates.user[0])

    @property
    def has_intercept(self) -> bool:
        return self._estimates.has_intercept

    @property
    def target_names(self) -> tuple[str, ...] | None:
        return self._training.targets.names

    @property
    def target_labels(self) -> list[str]:
        """`target_names` if there are any, or else y, or y0, y1 and so on."""
        n_targets, names, is_single = self._training.targets
        return list(names or (["y"] if is_single else [f"y{k}" for k in range(n_targets)]))

    @property
    def alpha(self) -> Any:
        """The strength of the penalty, or a dict of each term's. `alpha=` takes it back.

        Strengths that were chosen for several targets are arrays.
        """
        alpha = self._estimates.alpha
        return float(alpha) if isinstance(alpha, int) else copy.deepcopy(alpha)

    @property
    def n_rows(self) -> int:
        return self._training.n_rows

    @property
    def effective_rows(self) -> float:
        """The N of `sigma` and the error bars. Only forgetting makes it less than `n_rows`."""
        return self._training.effective_rows

    @property
    def n_dropped(self) -> int:
        return self._training.n_dropped

    @property
    def typical_weight(self) -> float:
        """The geometric mean of the training weights."""
        return float(np.exp(self._training.mean_log_weight))

    @property
    def rank(self) -> int:
        """The numerical rank of the design matrix, with the intercept."""
        return self._estimates.rank

    @property
    def condition(self) -> float:
        """Roughly the condition number of the equilibrated working design, within its rank."""
        return self._estimates.condition

    @property
    def route(self) -> str:
        """How the rows were accumulated, such as "dense", or "cells + qr" for several ways."""
        return " + ".join(self._training.routes)

    @functools.cached_property
    def terms(self) -> list[TermInfo]:
        """The additive parts: a term for each input of an additive family, and of `Linear`."""
        terms = terms_by_label(split_linear(self.basis.terms), self.basis.resolved_schema)
        return [
            TermInfo(label, term.places.ravel(), term.columns, is_flexible(term))
            for label, term in terms.items()
        ]

    @property
    def input_ranges(self) -> dict[int, tuple[float, float, float]]:
        """The least, the rough mean and the greatest training value of each numeric column."""
        spread, columns = self._training.columns, self._training.form.reader.request.numbers
        return {c: (spread.low[i], spread.mean[i], spread.high[i]) for i, c in enumerate(columns)}

    # The noise

    @property
    def family(self) -> str:
        return self._noise.family.name

    @property
    def family_parameters(self) -> dict[str, float]:
        """The estimates of "theta" for "negative_binomial", or "df" and "sigma" for "student"."""
        return asdict(self._noise.family)

    @property
    def ar1(self) -> float:
        """The correlation between the errors of neighbouring rows."""
        return self._noise.ar1

    @property
    def converged(self) -> bool:
        """Whether the fit converged. If not, `fit` warned, and the summary gives the cause."""
        return self._noise.problem is None

    def _remarks(self) -> Iterator[str]:
        """Sentences on the noise, for the summary."""
        return iter(())

    # How well it fits

    @property
    def deviance(self) -> Any:
        """Twice the log likelihood that a perfect fit would gain, times the scale."""
        return self.rss

    @property
    def rss(self) -> Any:
        """The weighted residual sum of squares in training."""
        return self._shaped(self._estimates.rss)

    @property
    def r2(self) -> Any:
        """R² in training: about the mean if the model spans the constant, and otherwise about 0."""
        return self._shaped(r_squared(self._estimates.rss, self._estimates.total_squares))

    def _by_target(self, values: np.ndarray) -> Any:
        """An array if the targets have strengths of their own, and otherwise one number."""
        if len(values) > 1 or any(map(np.ndim, self._estimates.strengths)):
            return np.broadcast_to(values, self._estimates.rss.shape)
        return float(values[0])

    @functools.cached_property
    def dof(self) -> Any:
        """The effective number of parameters, with the intercept."""
        if not self._estimates.is_penalised:
            return float(self.rank)
        return self._by_target(self._estimates.posterior.dof_shares.sum(axis=0))

    @property
    def term_dof(self) -> dict[str, Any]:
        """Each term's share of `dof`."""
        shares = self._estimates.posterior.dof_shares[1:]
        return {term.label: self._by_target(shares[term.places].sum(axis=0)) for term in self.terms}

    @functools.cached_property
    def _tests(self) -> TermTests:
        return TermTests(self)

    @property
    def term_pvalues(self) -> dict[str, Any]:
        """For each term, the p-value of its being zero. The summary says why any is NaN."""
        self._require_error_bars()
        found = [self._tests.p_values(target) for target in range(len(self._estimates.rss))]
        return {label: self._shaped(np.array([own[label] for own in found])) for label in found[0]}

    @property
    def _spare_rows(self) -> Any:
        """N − dof, or NaN if that is 0 but for rounding."""
        spare = self.effective_rows - self.dof
        return np.where(spare > 1e-9 * self.effective_rows, spare, np.nan)[()]

    @functools.cached_property
    def _sigmas(self) -> np.ndarray:
        """For each target, the noise that the posterior is to be multiplied by."""
        return np.sqrt(self._estimates.rss / self._spare_rows)

    @property
    def sigma(self) -> Any:
        """The noise at weight 1: √(rss / (N − dof)). NaN at exact interpolation."""
        return self._shaped(self._sigmas * self._training.weight_scale**0.5)

    @property
    def random_std(self) -> dict[str, Any]:
        """The standard deviation of the effects of each `Random` term, by its label."""
        alpha, deviations = self.alpha, {}
        for label, term in terms_by_label(self.basis.terms, self.basis.resolved_schema).items():
            flexible = [own.functions for own in term.factors if own.functions.is_flexible]
            if flexible and all(isinstance(own, Random) for own in flexible):
                strength = alpha[label] if isinstance(alpha, dict) else alpha
                if np.all(strength) and not self._estimates.is_lasso:
                    deviations[label] = self._shaped(self._sigmas / np.sqrt(strength))
        return deviations

    @property
    def beta(self) -> Any:
        """The maximum-likelihood noise precision, N / rss."""
        with np.errstate(divide="ignore"):
            return self._shaped(self._training.remembered.total / self._estimates.rss)

    @property
    def log_likelihood(self) -> Any:
        """The log likelihood of the training targets, at `beta`."""
        log_precision = np.log(self.beta / (2 * np.pi)) + self._training.mean_log_weight
        return self.effective_rows / 2 * (log_precision - 1)

    @property
    def log_evidence(self) -> Any:
        """The log of the restricted marginal likelihood, which `alpha="auto"` maximises."""
        return self._shaped(self._estimates.log_evidence.copy())

    @property
    def _n_parameters(self) -> Any:
        return self.dof

    @property
    def aic(self) -> Any:
        return 2 * self._n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> Any:
        return np.log(self.effective_rows) * self._n_parameters - 2 * self.log_likelihood

    @property
    def gcv(self) -> Any:
        """The generalised cross-validation score, N·rss / (N − dof)²."""
        return self.effective_rows * self.sigma**2 / self._spare_rows

    def _require_error_bars(self) -> None:
        if self._estimates.is_lasso:
            raise ValueError(
                "A lasso has no error bars, as they would ignore both its choice of functions and "
                "its shrinking of them. Use cross_validate for the error of its predictions, or "
                'penalty="ridge" for intervals.'
            )

    @property
    def covariance(self) -> np.ndarray:
        """The covariance of `coef`: sigma² over the penalised Gram matrix, NaN if undetermined."""
        self._require_error_bars()
        return self._shaped(self._estimates.posterior.covariance() * self._sigmas**2)

    @property
    def _stderrs(self) -> np.ndarray:
        self._require_error_bars()
        return self._estimates.posterior.deviations() * self._sigmas

    @property
    def stderr(self) -> np.ndarray:
        """The standard errors of `coef`, with NaN for those that the data does not determine."""
        return self._shaped(self._stderrs[1:])

    @property
    def intercept_stderr(self) -> Any:
        return self._shaped(self._stderrs[0])
