"""What a model does along one or two inputs, with the others held fixed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbasis.plotting.inputs import Input, Inputs, Values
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
        self, model: Model, inputs: Inputs, panel: Sequence[Input], target: int, data: Sample | None
    ) -> None:
        self._inputs = inputs
        self._target = target
        self._data = data
        self.panel = panel
        self.is_whole = len(panel) == len(inputs.used)
        # Terms add up only on the scale of the link.
        self._model, self._link = model if self.is_whole else model._on_link_scale, model._link
        self._reference = _reference_rows(panel, data)
        self._centre = 0.0 if self.is_whole else self._predict(self._reference).mean()

    def _own(self, results: np.ndarray) -> np.ndarray:
        return results if results.ndim == 1 else results[:, self._target]

    def _predict(self, values: Values) -> np.ndarray:
        return self._own(self._model.predict(self._inputs.table(values), offset=0))

    def mean(self, values: Values) -> np.ndarray:
        return self._predict(values) - self._centre

    def std(self, values: Values) -> np.ndarray:
        """Of the mean, with the other inputs held fixed."""
        return self._own(self._model._mean_and_its_std(self._inputs.table(values))[1])

    @property
    def n_functions(self) -> int:
        """Of the largest term on the panel's inputs."""
        positions = {shown.position for shown in self.panel}
        terms = (term for term in self._model.terms if positions <= set(term.columns))
        return max((len(term.places) for term in terms), default=1)

    def band(self, values: Values, level: float) -> Band:
        """For the mean. Centring takes out the uncertainty that all of the slice shares."""
        rows = self._inputs.table(values)
        if self.is_whole:
            low, high = self._model.interval(rows, level, "mean", offset=0)
        else:
            _, low, high = self._model.contrast(rows, self._inputs.table(self._reference), level)
        return self._own(low), self._own(high)

    def observation_band(self, values: Values, level: float) -> Band:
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


def _reference_rows(panel: Sequence[Input], data: Sample | None) -> Values:
    """The rows to average over: some of the data, or stand-ins for it."""
    if data:
        return {shown.position: data.values[shown.position][:_REFERENCE_ROWS] for shown in panel}
    rng = np.random.default_rng(0)
    return {shown.position: rng.permutation(shown.typical(_REFERENCE_ROWS)) for shown in panel}
