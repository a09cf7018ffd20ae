"""What a model does along one or two inputs, with the others held fixed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbasis.plotting.inputs import Input, Inputs, Panel, Values
from fastbasis.plotting.sampling import Sample

if TYPE_CHECKING:
    from fastbasis.model import Model

Band = tuple[np.ndarray, np.ndarray]

_REFERENCE_ROWS = 500


class Points(NamedTuple):
    """Rows of data: where they lie along a panel's inputs, and how high they are drawn."""

    values: Values
    heights: np.ndarray

    def on(self, shown: Input) -> np.ndarray:
        return self.values[shown.position]


class Slice:
    """One target along a panel's inputs. If the model has others, it is centred on its average.

    It is taken from `predict`, since a term's own share may be swamped by a huge constant.
    """

    def __init__(
        self, model: Model, inputs: Inputs, panel: Panel, target: int, data: Sample | None
    ) -> None:
        self._inputs = inputs
        self._target = target
        self._data = data
        self.panel = panel.along
        self.is_whole = len(panel.along) == len(inputs.used)
        self.interacts = inputs.interacts(panel)
        # Terms add up only on the scale of the link.
        self._model, self._link = model if self.is_whole else model._on_link_scale, model._link
        self._reference = _reference_rows(panel.along, data)
        self._centre = 0.0 if self.is_whole else self._predict(self._reference).mean()

    def _own(self, results: np.ndarray) -> np.ndarray:
        return results if results.ndim == 1 else results[:, self._target]

    def _predict(self, values: Values) -> np.ndarray:
        return self._own(self._model.predict(self._inputs.table(values), offset=0))

    def mean(self, values: Values) -> np.ndarray:
        return self._predict(values) - self._centre

    def std(self, values: Values) -> np.ndarray:
        """Of what `mean` gives, so that of an effect leaves out what all of the slice shares."""
        if self.is_whole:
            return self._std_of_prediction(values)
        low, high = self.band(values, 0.5)
        return (high - low) / (2 * self._t_quantile(0.5))

    def _std_of_prediction(self, values: Values) -> np.ndarray:
        return self._own(self._model._mean_and_its_std(self._inputs.table(values))[1])

    def _t_quantile(self, level: float) -> float:
        n_targets = len(self._model.target_labels)
        return np.broadcast_to(self._model._t_quantile(level), n_targets)[self._target]

    @property
    def title(self) -> str:
        """What the heights are."""
        return self._name if self.is_whole else f"effect on {self._linked_name}"

    @property
    def _name(self) -> str:
        return self._model.target_labels[self._target]

    @property
    def _linked_name(self) -> str:
        link = self._link.link_name
        return self._name if link == "identity" else f"{link}({self._name})"

    def _places(self) -> list[np.ndarray]:
        """Those of the functions in each term that has all of the panel's inputs."""
        positions = {shown.position for shown in self.panel}
        return [np.ravel(t.places) for t in self._model.terms if positions <= set(t.columns)]

    @property
    def n_functions(self) -> int:
        """Of the largest term on the panel's inputs."""
        return max(map(len, self._places()), default=1)

    def is_undetermined(self, values: Values) -> np.ndarray:
        """Where the data says nothing, so that the fit is arbitrary."""
        estimates, nowhere = (
            self._model._estimates,
            np.zeros(len(next(iter(values.values()))), bool),
        )
        is_free = estimates.posterior.is_undetermined[1:]
        if estimates.is_lasso or not any(is_free[own].any() for own in self._places()):
            return nowhere
        is_open = ~np.isfinite(self.band(values, 0.5)[0])
        return nowhere if is_open.all() else is_open  # An exact fit has no error bars anywhere.

    def band(self, values: Values, level: float) -> Band:
        """For the mean. Centring takes out the uncertainty that all of the slice shares."""
        rows = self._inputs.table(values)
        if self.is_whole:
            low, high = self._model.interval(rows, level, "mean", offset=0)
        else:
            _, low, high = self._model.contrast(rows, self._inputs.table(self._reference), level)
        return self._own(low), self._own(high)

    def observation_band(self, values: Values, level: float) -> Band | None:
        """An effect has none, and that of a 0/1 target would fill the panel."""
        if not self.is_whole or self._link.name == "binomial":
            return None
        rows = self._inputs.table(values)
        weight = 1.0 if self._link.counts_rows else self._model.typical_weight
        low, high = self._model.interval(rows, level, sample_weight=weight, offset=0)
        return self._own(low), self._own(high)

    def points(self) -> Points | None:
        """The data, less what the other inputs explain: the slice plus each row's residual."""
        if self._data is None or not self._data.targets.size:
            return None
        values, observed = self._data.values, self._data.targets[:, self._target]
        own = {shown.position: values[shown.position] for shown in self.panel}
        link, offsets = self._link, self._data.offsets
        with np.errstate(divide="ignore", invalid="ignore"):
            linked = link.link(observed) - (0.0 if offsets is None else offsets)
        if self.is_whole:
            return Points(own, observed if offsets is None else link.mean(linked))
        if link.is_count:  # A count of 0 lies infinitely far down the link's scale.
            return None
        return Points(own, linked - self._predict(values) + self.mean(own))


class Slope(Slice):
    """A varying coefficient: the slope by an input in which the model is a straight line."""

    def __init__(self, model: Model, inputs: Inputs, panel: Panel, target: int) -> None:
        super().__init__(model, inputs, panel, target, None)
        assert panel.slope_by is not None
        self._by, self._stops = panel.slope_by, panel.slope_by.grid(3)
        self._run = np.ptp(self._stops) / self._by.step

    @property
    def title(self) -> str:
        unit = f" ({self._by.unit})" if self._by.kind in ("time", "duration") else ""
        return f"slope of {self._linked_name} by {self._by.name}{unit}"

    def _at_stops(self, values: Values) -> list[Values]:
        """The rows at the low end, the middle and the high end of the slope's input."""
        return [values | {self._by.position: stop} for stop in self._stops]

    def mean(self, values: Values) -> np.ndarray:
        low, _, high = self._at_stops(values)
        return (self._predict(high) - self._predict(low)) / self._run

    def std(self, values: Values) -> np.ndarray:
        # Along a line the variance is a parabola, whose curvature is the variance of the slope.
        low, middle, high = (self._std_of_prediction(own) ** 2 for own in self._at_stops(values))
        with np.errstate(invalid="ignore"):
            variance = np.maximum(2 * (low + high) - 4 * middle, 0) / self._run**2
        return np.where(np.isfinite(low + middle + high), np.sqrt(variance), np.inf)

    def band(self, values: Values, level: float) -> Band:
        mean, half = self.mean(values), self._t_quantile(level) * self.std(values)
        return mean - half, mean + half


def _reference_rows(panel: Sequence[Input], data: Sample | None) -> Values:
    """The rows to average over: some of the data, or stand-ins for it."""
    if data:
        return {shown.position: data.values[shown.position][:_REFERENCE_ROWS] for shown in panel}
    rng = np.random.default_rng(0)
    return {shown.position: rng.permutation(shown.typical(_REFERENCE_ROWS)) for shown in panel}
