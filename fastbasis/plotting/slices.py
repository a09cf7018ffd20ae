"""What a model does along one or two inputs, with the others held fixed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastbasis.plotting.inputs import Input, Inputs, Values
from fastbasis.plotting.sampling import Sample

if TYPE_CHECKING:
    from fastbasis.model import Model

Band = tuple[np.ndarray, np.ndarray]

_REFERENCE_ROWS = 500


class Slice:
    """One target along a panel's inputs. If the model has others, it is centred on its average.

    It is taken from `predict`, since a term's own share may be swamped by a huge constant.
    """

    def __init__(
        self, model: Model, inputs: Inputs, panel: Sequence[Input], target: int, data: Sample | None
    ) -> None:
        self._model, self._inputs, self._target, self._data = model, inputs, target, data
        self.panel, self.is_whole = panel, len(panel) == len(inputs.used)
        rng = np.random.default_rng(0)
        self._reference = {
            i.position: data.values[i.position][:_REFERENCE_ROWS]
            if data
            else rng.permutation(i.typical(_REFERENCE_ROWS))
            for i in panel
        }
        self._centre = 0.0 if self.is_whole else self._predict(self._reference).mean()

    def _own(self, results: np.ndarray) -> np.ndarray:
        return results if results.ndim == 1 else results[:, self._target]

    def _predict(self, values: Values) -> np.ndarray:
        return self._own(self._model.predict(self._inputs.table(values)))

    def mean(self, values: Values) -> np.ndarray:
        return self._predict(values) - self._centre

    def band(self, values: Values, level: float) -> Band:
        """For the mean. Centring takes out the uncertainty that all of the slice shares."""
        rows, model = self._inputs.table(values), self._model
        low, high = (
            model.interval(rows, level, "mean")
            if self.is_whole
            else model.contrast(rows, self._inputs.table(self._reference), level)[1:]
        )
        return self._own(low), self._own(high)

    def observation_band(self, values: Values, level: float) -> Band:
        rows, weight = self._inputs.table(values), self._model.typical_weight
        low, high = self._model.interval(rows, level, sample_weight=weight)
        return self._own(low), self._own(high)

    def points(self) -> tuple[Values, np.ndarray] | None:
        """The data, less what the other inputs explain: the slice plus each row's residual."""
        if self._data is None or not self._data.targets.size:
            return None
        values, observed = self._data.values, self._data.targets[:, self._target]
        own = {i.position: values[i.position] for i in self.panel}
        return own, observed if self.is_whole else observed - self._predict(values) + self.mean(own)
