"""`Model`: a fitted regression."""

from __future__ import annotations

import functools
import os
from typing import Any, NamedTuple

import numpy as np

from fastbasis import linalg, storage
from fastbasis.bases import Basis
from fastbasis.bases.arguments import choice
from fastbasis.bases.mapping import map_rows
from fastbasis.bases.roughness import flexible_terms
from fastbasis.bases.terms import split_linear, term_labels
from fastbasis.contrasts import differences
from fastbasis.estimation import Estimates, without_factor
from fastbasis.kernels.threads import limited_to
from fastbasis.prediction import Outputs, Predictor
from fastbasis.report import Summary, summarise
from fastbasis.scoring import r_squared, score
from fastbasis.sources import check_missing, is_dask, open_source
from fastbasis.tally import Tally


class TermInfo(NamedTuple):
    """One additive part of a model."""

    label: str
    places: np.ndarray
    """Its functions, as positions in `coef`."""
    columns: tuple[int, ...]
    """Its inputs, as positions in `basis.schema`."""
    is_flexible: bool
    """Whether the default penalises it."""


class Model:
    """An immutable fit, from `fit` or `Statistics.solve`.

    With K targets, arrays have a last axis of length K, and numbers become arrays of that length.
    """

    def __init__(self, tally: Tally, estimates: Estimates) -> None:
        self._tally, self._estimates = without_factor(tally), estimates
        self._shaped = tally.targets.shaped

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._tally, self._estimates)

    @property
    def basis(self) -> Basis:
        """The resolved basis."""
        return self._tally.basis

    @property
    def coef(self) -> np.ndarray:
        """The weight of each column of `basis(X)`."""
        return self._shaped(self._estimates.user[1:])

    @property
    def intercept(self) -> Any:
        """0 if the fit had none."""
        return self._shaped(self._estimates.user[0])

    @property
    def has_intercept(self) -> bool:
        return self._estimates.has_intercept

    @property
    def target_names(self) -> tuple[str, ...] | None:
        return self._tally.targets.names

    @property
    def target_labels(self) -> list[str]:
        """`target_names` if there are any, or else y, or y0, y1 and so on."""
        n_targets, names, is_single = self._tally.targets
        return list(names or (["y"] if is_single else [f"y{k}" for k in range(n_targets)]))

    @property
    def alpha(self) -> float | dict[str, float]:
        """The strength of the penalty, or of each term's. `alpha=` takes it back."""
        alpha = self._estimates.alpha
        return float(alpha) if isinstance(alpha, float | int) else dict(alpha)

    @property
    def n_rows(self) -> int:
        return self._tally.n_rows

    @property
    def n_dropped(self) -> int:
        return self._tally.n_dropped

    @property
    def typical_weight(self) -> float:
        """The geometric mean of the training weights."""
        return float(np.exp(self._tally.log_weights / self.n_rows))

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
        return " + ".join(self._tally.accumulation.routes)

    @functools.cached_property
    def terms(self) -> list[TermInfo]:
        """The additive parts: a term for each input of an additive family, and of `Linear`."""
        assert self.basis.schema is not None
        terms, flexible = split_linear(self.basis.terms), flexible_terms(self.basis)
        return [
            TermInfo(
                label,
                term.places.ravel(),
                tuple(dict.fromkeys(c for f in term.factors for c in f.columns)),
                label in flexible,
            )
            for term, label in zip(terms, term_labels(terms, self.basis.schema), strict=True)
        ]

    @property
    def input_ranges(self) -> dict[int, tuple[float, float, float]]:
        """Roughly the least, mean and greatest training value of each numeric column."""
        spread, columns = self._tally.accumulation.spread, self._tally.form.reader.request.numbers
        assert spread is not None
        return {c: (spread.low[i], spread.mean[i], spread.high[i]) for i, c in enumerate(columns)}

    # How well it fits

    @property
    def rss(self) -> Any:
        """The weighted residual sum of squares in training."""
        return self._shaped(self._estimates.rss)

    @property
    def r2(self) -> Any:
        """R² in training: uncentred if there is no intercept."""
        return self._shaped(r_squared(self._estimates.rss, self._estimates.total_squares))

    @functools.cached_property
    def dof(self) -> float:
        """The effective number of parameters, with the intercept."""
        alpha = self.alpha
        penalised = any(alpha.values()) if isinstance(alpha, dict) else alpha > 0
        return float(self._estimates.posterior.dof_shares.sum()) if penalised else float(self.rank)

    @property
    def term_dof(self) -> dict[str, float]:
        """Each term's share of `dof`."""
        shares = self._estimates.posterior.dof_shares[1:]
        return {term.label: float(shares[term.places].sum()) for term in self.terms}

    @property
    def _spare_rows(self) -> float:
        spare = self.n_rows - self.dof
        return spare if spare > 1e-9 * self.n_rows else np.nan

    @property
    def _sigmas(self) -> np.ndarray:
        return np.sqrt(self._estimates.rss / self._spare_rows)

    @property
    def sigma(self) -> Any:
        """The noise at weight 1: √(rss / (N − dof)). NaN at exact interpolation."""
        return self._shaped(self._sigmas)

    @property
    def beta(self) -> Any:
        """The maximum-likelihood noise precision, N / rss."""
        with np.errstate(divide="ignore"):
            return self._shaped(self.n_rows / self._estimates.rss)

    @property
    def log_likelihood(self) -> Any:
        """Of the training targets, at `beta`."""
        return self.n_rows / 2 * (np.log(self.beta / (2 * np.pi)) - 1) + self._tally.log_weights / 2

    @property
    def aic(self) -> Any:
        return 2 * self.dof - 2 * self.log_likelihood

    @property
    def bic(self) -> Any:
        return np.log(self.n_rows) * self.dof - 2 * self.log_likelihood

    @property
    def gcv(self) -> Any:
        """The generalised cross-validation score, N·rss / (N − dof)²."""
        return self.n_rows * self.rss / self._spare_rows**2

    @property
    def covariance(self) -> np.ndarray:
        """Of `coef`: sigma² times the inverse penalised Gram matrix."""
        return self._shaped(
            linalg.cross(self._estimates.posterior.user_root[1:].T)[..., None] * self._sigmas**2
        )

    @property
    def _stderrs(self) -> np.ndarray:
        return np.outer(linalg.column_norms(self._estimates.posterior.user_root.T), self._sigmas)

    @property
    def stderr(self) -> np.ndarray:
        return self._shaped(self._stderrs[1:])

    @property
    def intercept_stderr(self) -> Any:
        return self._shaped(self._stderrs[0])

    def summary(self, max_rows: int | None = 60) -> Summary:
        """The coefficients and the flexible terms as tables: text, or HTML in a notebook.

        A table with more than `max_rows` rows is abridged. None shows everything.
        """
        return summarise(self, max_rows)

    def plot(self, X: Any = None, y: Any = None, **options: Any) -> Any:
        """Draw the fit, with the data if it is given. See `fastbasis.plotting.plot_model`."""
        from fastbasis.plotting import plot_model

        return plot_model(self, X, y, **options)

    # New rows

    def _run(self, outputs: Outputs, X: Any, threads: int | None) -> np.ndarray:
        with limited_to(threads):
            return map_rows(*outputs, self._tally.form.reader, open_source(X, targets=False))

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        *,
        sample_weight: Any = None,
        threads: int | None = None,
    ) -> Any:
        """The mean and, if asked, the standard deviation of a new observation of `sample_weight`.

        A row with a missing input gives NaN. Dask input gives lazy Dask arrays.
        """
        if is_dask(X):
            from fastbasis.distributed.predicting import predict_lazily

            return predict_lazily(self, X, return_std, sample_weight)
        if return_std:
            return self._mean_and_std(X, sample_weight, threads, with_noise=True)
        reader, source = self._tally.form.reader, open_source(X, targets=False)
        with limited_to(threads):
            means = map_rows(*self._predictor.means, reader, source, run=self._predictor.run_means)
        return self._shaped(means)

    def _mean_and_std(
        self, X: Any, sample_weight: Any, threads: int | None, *, with_noise: bool
    ) -> tuple[Any, Any]:
        source = open_source(X, None, sample_weight, targets=False, keep=self.basis.named_columns)
        weights = [np.empty(0)]
        with limited_to(threads):
            both = map_rows(
                *self._predictor.means_and_variance,
                self._tally.form.reader,
                source,
                weights=weights,
                order="F",
            )
        variance, noise = both[:, -1], np.concatenate(weights) if len(weights) > 1 else 1.0
        if np.any(noise < 0):
            raise ValueError(
                f"sample_weight is negative in row {np.argmax(noise < 0)}. Weights are relative "
                f"precisions: give 0 or more."
            )
        with np.errstate(divide="ignore"):
            variance += 1 / noise if with_noise else 0.0
        deviation = np.sqrt(variance, variance)[:, None]
        std = np.multiply(deviation, self._sigmas, deviation if len(self._sigmas) == 1 else None)
        return self._shaped(both[:, :-1]), self._shaped(std)

    def interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "observation",
        *,
        sample_weight: Any = None,
        threads: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """(low, high) for a new "observation" or for the "mean", by Student's t on N − dof."""
        reach = self._t_quantile(level)
        with_noise = choice("kind", kind, ["observation", "mean"]) == "observation"
        mean, half = self._mean_and_std(X, sample_weight, threads, with_noise=with_noise)
        half *= reach
        return mean - half, mean + half

    def contrast(
        self, X: Any, reference: Any, level: float = 0.95, *, threads: int | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(difference, low, high): the mean at each row of X less its average over `reference`.

        The interval is for that difference, so the uncertainty that the rows share cancels.
        """
        reach, n_targets = self._t_quantile(level), self._tally.targets.n_columns
        coef = np.hstack([self._estimates.working, self._estimates.posterior.working_root])
        with limited_to(threads):
            difference, spread = differences(
                self._tally, self._predictor.values(coef), n_targets, X, reference
            )
        half = np.outer(spread, reach * self._sigmas)
        return (
            self._shaped(difference),
            self._shaped(difference - half),
            self._shaped(difference + half),
        )

    def _t_quantile(self, level: float) -> float:
        from scipy.special import stdtrit

        if not (isinstance(level, float | np.floating) and 0 < level < 1):
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
        return stdtrit(self._spare_rows, (1 + level) / 2)

    def predict_terms(self, X: Any, *, threads: int | None = None) -> dict[str, np.ndarray]:
        """Each term's share of the mean, by label. With the intercept they add up to `predict`."""
        shares = self._run(self._predictor.shares([term.places for term in self.terms]), X, threads)
        parts = np.hsplit(shares, len(self.terms))
        return {
            term.label: self._shaped(part) for term, part in zip(self.terms, parts, strict=True)
        }

    def gradient(self, X: Any, *, threads: int | None = None) -> np.ndarray:
        """The (N, D) slopes of the mean, by the inputs of training and in their order.

        They are per second for dates, and 0 for labels and unused columns.
        """
        for family in self.basis.families():
            if family.reads == "rows":
                raise ValueError(
                    f"{family!r} has no gradient. Take finite differences of predict instead."
                )
        slopes = self._run(self._predictor.gradients, X, threads)
        n_targets = self._tally.targets.n_columns
        return self._shaped(slopes.reshape(len(slopes), slopes.shape[1] // n_targets, n_targets))

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        missing: str = "raise",
        threads: int | None = None,
    ) -> Any:
        """R² on new data, about their own mean. It streams, as `fit` does."""
        source = open_source(X, y, sample_weight, keep=self.basis.named_columns)
        with limited_to(threads):
            return self._shaped(score(self._tally, self._predictor, source, check_missing(missing)))

    # Files and pickles

    def _document(self, *, for_file: bool) -> dict[str, Any]:
        return {
            "kind": "model",
            "tally": self._tally.to_document(for_file=for_file),
            "estimates": self._estimates.to_document(),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `fastbasis.load`, all or nothing."""
        storage.write(path, self._document(for_file=True))

    def __getstate__(self) -> dict[str, Any]:
        return self._document(for_file=False)

    def __setstate__(self, document: dict[str, Any]) -> None:
        tally = Tally.from_document(document["tally"])
        Model.__init__(self, tally, Estimates.from_document(document["estimates"]))

    def __repr__(self) -> str:
        return f"<Model of {self.basis!r}, fitted to {self.n_rows:,} rows>"
