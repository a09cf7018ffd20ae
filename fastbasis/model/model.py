"""`Model`: a fitted regression."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbasis.bases.evaluation import Run, map_rows
from fastbasis.checks import choice, count
from fastbasis.estimation import Estimates
from fastbasis.kernels.runner import evaluate
from fastbasis.kernels.threads import limited_to
from fastbasis.model.error_bars.base import ErrorBars
from fastbasis.model.error_bars.dense import DenseErrorBars
from fastbasis.model.error_bars.draws import draw_predictors
from fastbasis.model.error_bars.sparse import SparseErrorBars
from fastbasis.model.fitted import Fitted
from fastbasis.model.predicting.grid import Grid
from fastbasis.model.predicting.new_rows import NewRows
from fastbasis.model.predicting.programs import Outputs, Predictor
from fastbasis.model.predicting.scoring import score
from fastbasis.model.predicting.shares import Shares
from fastbasis.model.reports.sobol import sobol_indices
from fastbasis.model.reports.summary import summarise
from fastbasis.model.reports.tables import Summary
from fastbasis.noise import Likelihood, Normal
from fastbasis.sources import Source, check_missing, is_dask, open_source
from fastbasis.sources.opening import IfPresent
from fastbasis.sparse.posterior import SparsePosterior
from fastbasis.storage import archive
from fastbasis.storage.states import training_from_document, training_to_document

if TYPE_CHECKING:
    from fastbasis.model.reports.check import Check


class Model(Fitted):
    """An immutable fit, from `fit` or `Statistics.solve`.

    With K targets, arrays have a last axis of length K, and numbers become arrays of that length.
    """

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._training, self._estimates)

    @functools.cached_property
    def _error_bars(self) -> ErrorBars:
        self._require_error_bars()
        if isinstance(posterior := self._estimates.posterior, SparsePosterior):
            return SparseErrorBars(self._training, self._estimates, posterior)
        return DenseErrorBars(self._training, self._estimates)

    @functools.cached_property
    def _shares(self) -> Shares:
        return Shares(self._training, self._estimates, self.terms)

    def summary(self, max_rows: int | None = 60) -> Summary:
        """The coefficients and the flexible terms as tables: text, or HTML in a notebook.

        A table with more than `max_rows` rows is abridged. None shows everything.
        """
        return summarise(self, max_rows)

    def sobol(self) -> tuple[np.ndarray, np.ndarray]:
        """(first, total): each input's share of the variance, alone and with its interactions.

        The basis is a Legendre polynomial, for inputs that are uniform on its bounds, or a Hermite
        one, for standard normal inputs. The inputs are independent, and in the order of training.
        """
        first, total = sobol_indices(self.basis, self._estimates.user[1:])
        is_open = self._estimates.posterior.is_undetermined[1:].any()
        if is_open and self.rank < self.basis.n_functions:
            raise ValueError(
                f"The data determines only {self.rank:,} of the {self.basis.n_functions:,} "
                f'coefficients, so it does not determine the indices. Fit with penalty="lasso".'
            )
        return self._shaped(first), self._shaped(total)

    def plot(self, X: Any = None, y: Any = None, **options: Any) -> Any:
        """Draw the fit, with the data if it is given. See `fastbasis.plotting.plot_model`."""
        from fastbasis.plotting import plot_model

        return plot_model(self, X, y, **options)

    # New rows

    def _run(
        self, outputs: Outputs, X: Any, threads: int | None, run: Run = evaluate
    ) -> np.ndarray:
        source = open_source(X, targets=False)
        with limited_to(threads):
            return map_rows(*outputs, self._training.form.reader, source, run=run)

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        threads: int | None = None,
    ) -> Any:
        """The mean and, if asked, the standard deviation of a new observation of `sample_weight`.

        That weight is `typical_weight` if it is left out. The deviation is infinite where the data
        does not determine the mean. A row with a missing input gives NaN. Dask input gives lazy
        Dask results. Left out, `offset` is the column that the fit used, if X has it, or else 0.
        """
        if not isinstance(return_std, int | np.bool_ | None):
            raise TypeError(
                f"The second argument of predict is return_std, not a {type(return_std).__name__}. "
                f"Pass all the inputs as one table or 2-D array, or call grid() for a map."
            )
        if is_dask(X):
            from fastbasis.model.predicting.lazy import predict_lazily

            return predict_lazily(self, X, return_std, sample_weight, offset=self._offset(offset))
        rows = self._new_rows(X, sample_weight if return_std else None, offset)
        if return_std:
            return self._observation_std(rows, threads)
        means = self._run(self._predictor.means, rows.source, threads, self._predictor.run_means)
        return self._mean_of(rows.plus_offsets(self._shaped(means)))

    def grid(self, shape: Any = 200, *, at: Any = None, threads: int | None = None) -> Any:
        """An xarray Dataset of the "mean" and of its "std", over the training range.

        Args:
            shape: The number of nodes along each numeric input, or a count for each.
            at: For some inputs by name, a value to hold them at, or the values along their axes.
        """
        return Grid(self, shape, at).dataset(threads)

    def _mean_and_its_std(self, X: Any, threads: int | None = None) -> tuple[Any, Any]:
        """The mean and its standard deviation on the scale of y, at an offset of 0."""
        rows = NewRows(open_source(X, targets=False, keep=self.basis.named_columns))
        predictor, std = self._on_link_scale._predictor_and_std(rows, threads, with_noise=False)
        if self._link.link_name != "identity":
            std = (self._mean_of(predictor + std) - self._mean_of(predictor - std)) / 2
        return self._mean_of(predictor), std

    def _offset(self, offset: Any) -> Any:
        """The given offset, or else the column that the fit used."""
        column = self._noise.offset_column
        return IfPresent(column) if offset is None and column is not None else offset

    def _new_rows(self, X: Any, sample_weight: Any, offset: Any) -> NewRows:
        offset, keep = self._offset(offset), self.basis.named_columns
        return NewRows(open_source(X, None, sample_weight, offset=offset, targets=False, keep=keep))

    def _with_targets(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Source:
        offset, keep = self._offset(offset), self.basis.named_columns
        return open_source(X, y, sample_weight, offset=offset, keep=keep)

    def _mean_of(self, predictor: Any) -> Any:
        """The inverse of the link."""
        return predictor

    @property
    def _link(self) -> Likelihood:
        """The family whose link takes what `predict` gives to the linear predictor."""
        return Normal()

    @property
    def _on_link_scale(self) -> Model:
        return self

    def _observation_std(self, rows: NewRows, threads: int | None) -> tuple[Any, Any]:
        return self._predictor_and_std(rows, threads, with_noise=True)

    def _predictor_and_std(
        self, rows: NewRows, threads: int | None, *, with_noise: bool
    ) -> tuple[Any, Any]:
        """The linear predictor, with its offsets, and its standard deviation."""
        with limited_to(threads):
            means, variances = self._error_bars.at(rows.source)
        weights = rows.weights(self._training.new_weight)
        if with_noise:
            with np.errstate(divide="ignore"):
                variances += self._training.weight_scale / weights
        std = scaled_deviations(np.sqrt(variances, out=variances), self._sigmas)
        return rows.plus_offsets(self._shaped(means)), self._shaped(std)

    def interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "observation",
        *,
        sample_weight: Any = None,
        offset: Any = None,
        threads: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """(low, high) for a new "observation" or for the "mean", by Student's t on N − dof."""
        reach = self._t_quantile(level)
        with_noise = choice("kind", kind, ["observation", "mean"]) == "observation"
        rows = self._new_rows(X, sample_weight, offset)
        mean, half = self._predictor_and_std(rows, threads, with_noise=with_noise)
        half = scaled_deviations(half, reach)
        return mean - half, mean + half

    def sample(
        self, X: Any, n: int, seed: Any = None, *, offset: Any = None, threads: int | None = None
    ) -> np.ndarray:
        """(N, n) values of the mean, a column for each curve that is drawn from the posterior.

        `seed` is what `numpy.random.default_rng` takes. A row that is undetermined gives NaN.
        """
        n, rows = count("n", n, least=1), self._new_rows(X, None, offset)
        with limited_to(threads):
            draws = draw_predictors(self, rows.source, n, np.random.default_rng(seed))
        return self._mean_of(rows.plus_offsets(self._shaped(draws)))

    def contrast(
        self, X: Any, reference: Any, level: float = 0.95, *, threads: int | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(difference, low, high): the mean at each row of X less its average over `reference`.

        The interval is for that difference, so the uncertainty that the rows share cancels.
        """
        reach = self._t_quantile(level)
        with limited_to(threads):
            difference, variances = self._error_bars.differences(X, reference, self._link)
        half = scaled_deviations(np.sqrt(variances), reach * self._sigmas)
        low, high = difference - half, difference + half
        return self._shaped(difference), self._shaped(low), self._shaped(high)

    def _t_quantile(self, level: float) -> Any:
        from scipy.special import stdtrit

        if not (isinstance(level, float | np.floating) and 0 < level < 1):
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
        return stdtrit(self._spare_rows, (1 + level) / 2)

    def predict_terms(self, X: Any, return_std: bool = False, *, threads: int | None = None) -> Any:
        """Each term's share of the mean, in a dict by label; if asked, a dict of deviations too.

        With `baseline` the shares add up to `predict`.
        """
        estimates, labels = self._estimates, [term.label for term in self.terms]
        if not return_std:
            parts = [self._shares.part(t, estimates.working, estimates.user) for t in self.terms]
            shares = self._run(self._predictor.values(np.hstack(parts)), X, threads)
            return dict(zip(labels, map(self._shaped, np.hsplit(shares, len(labels))), strict=True))
        source = open_source(X, targets=False)
        if len(labels) > 1 and not source.rereadable:
            raise ValueError(
                "The terms' error bars read X once for each term. Pass a list or a table."
            )
        means, stds = {}, {}
        for term in self.terms:
            with limited_to(threads):
                mean, variances = self._error_bars.of_term(source, self._shares, term)
            means[term.label] = self._shaped(mean)
            stds[term.label] = self._shaped(scaled_deviations(np.sqrt(variances), self._sigmas))
        return means, stds

    @property
    def baseline(self) -> Any:
        """What `predict` has beyond the sum of `predict_terms`.

        It is `intercept`, unless powers of inputs far from 0 make that too large to add to.
        """
        return self._shaped(self._shares.baseline)

    def gradient(self, X: Any, *, offset: Any = None, threads: int | None = None) -> np.ndarray:
        """The (N, D) slopes of the mean, by the inputs of training and in their order.

        They are per second for dates, and 0 for labels and unused columns. Only under a
        link do they depend on the `offset`.
        """
        rows = self._new_rows(X, None, offset)
        slopes = self._run(self._predictor.gradients, rows.source, threads)
        n_targets = self._training.targets.n_columns
        return self._shaped(slopes.reshape(len(slopes), slopes.shape[1] // n_targets, n_targets))

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        missing: str = "raise",
        threads: int | None = None,
    ) -> Any:
        """R² on new data, or the share of deviance explained, about their own mean. It streams."""
        source = self._with_targets(X, y, sample_weight, offset)
        with limited_to(threads):
            r2 = score(self._training, self._predictor, self._noise, source, check_missing(missing))
        return self._shaped(r2)

    def check(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        missing: str = "raise",
        threads: int | None = None,
    ) -> Check:
        """What the residuals of these rows say against the model, with remedies. It streams."""
        from fastbasis.model.reports.check import check

        source = self._with_targets(X, y, sample_weight, offset)
        with limited_to(threads):
            return check(self, source, check_missing(missing))

    # Files and pickles

    def _document(self, *, for_file: bool) -> dict[str, Any]:
        return {
            "kind": "model",
            "tally": training_to_document(self._training, for_file=for_file),
            "estimates": self._estimates.to_document(),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `fastbasis.load`, all or nothing."""
        archive.write(path, self._document(for_file=True))

    def __getstate__(self) -> dict[str, Any]:
        return self._document(for_file=False)

    def __setstate__(self, document: dict[str, Any]) -> None:
        training = training_from_document(document["tally"])
        Fitted.__init__(self, training, Estimates.from_document(document["estimates"]))

    def __repr__(self) -> str:
        return f"<Model of {self.basis!r}, fitted to {self.n_rows:,} rows>"


def scaled_deviations(deviations: np.ndarray, factors: Any) -> np.ndarray:
    """The product, which is infinite if the deviation is or if no rows are left to give a factor.

    It may overwrite the deviations.
    """
    if np.greater(factors, 0).all():
        fits = np.shape(factors) in ((), (1,), deviations.shape[1:])
        return np.multiply(deviations, factors, deviations if fits else None)
    with np.errstate(invalid="ignore"):
        return np.where(
            np.isinf(deviations) | (np.isnan(factors) & (deviations >= 0)),
            np.inf,
            deviations * factors,
        )
