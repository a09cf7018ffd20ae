"""`Gaussian` and `Radial`: functions of the distance from a centre."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from fastbasis import checks
from fastbasis.bases import arguments
from fastbasis.bases.columns import column_names, entry_names, in_order
from fastbasis.bases.facts import Facts, Needs, evenly
from fastbasis.bases.family import Boxes, Family, Roughness, ridge_over
from fastbasis.kernels.elementary import SMALLEST_EXPONENT
from fastbasis.kernels.kmeans import kmeans, nearest
from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.radial import PROFILES, add_profile

_WIDTH_IN_SPACINGS = 1.5
_SAMPLE_PER_CENTRE = 32
_LEAST_SAMPLE = 8192


class _Radial(Family):
    kernel: str
    centers: np.ndarray | int | str
    width: arguments.Scale | None

    def _place(self, centers: Any, width: Any, **others: str) -> None:
        width = in_order(width, self.name_inputs(column_names(centers) or entry_names(width)))
        if isinstance(centers, str):
            checks.choice("centers, if it is text,", centers, ["data"])
        else:
            centers = arguments.count_or_centers(centers)
        if isinstance(centers, np.ndarray):
            centers = centers.reshape(len(centers), -1)
        self._define(
            **others,
            centers=centers,
            width=None if width is None else arguments.positive("width", width),
        )
        limit = arguments.MAX_FITTED if isinstance(centers, int) else arguments.MAX_FUNCTIONS
        arguments.check_size(self, self.planned_count(self.n_inputs, None), limit)

    def implied_inputs(self) -> int | None:
        return arguments.inputs_implied_by(centers=self.centers, width=self.width)

    def count(self, n_inputs: int) -> int | None:
        return len(self.centers) if isinstance(self.centers, np.ndarray) else None

    def planned_count(self, n_inputs: int, facts: Facts | None) -> int | None:
        if isinstance(self.centers, str):
            return None if facts is None else facts.n_rows
        return self.centers if isinstance(self.centers, int) else len(self.centers)

    def needs(self) -> Needs:
        if isinstance(self.centers, str):
            return Needs(sample=arguments.MAX_FITTED)
        if isinstance(self.centers, int):
            return Needs(sample=max(_LEAST_SAMPLE, _SAMPLE_PER_CENTRE * self.centers))
        return Needs(sample=_LEAST_SAMPLE if self.width is None else 0)

    def learn(self, facts: Facts) -> Self:
        unit = _units(facts)
        centers = self.centers
        if isinstance(centers, str):
            arguments.check_size(self, facts.n_rows, arguments.MAX_FITTED)
            centers = facts.sample
        elif isinstance(centers, int):
            centers = _choose_centers(centers, facts, unit)
        if self.width is not None:
            return self.replace(centers=centers)
        standard = (centers - facts.low) / unit
        standard = standard[_distinct(_rounded(standard))[0]]
        gaps = nearest(standard, standard, apart=True)[1]
        spacing = np.median(gaps) if np.isfinite(gaps).all() else 1.0
        return self.replace(centers=centers, width=_WIDTH_IN_SPACINGS * spacing * unit)

    def _geometry(self) -> tuple[np.ndarray, np.ndarray]:
        """The (M, D) centres and the (D,) widths of a resolved basis."""
        centers = np.asarray(self.centers)
        return centers, np.broadcast_to(np.asarray(self.width), centers.shape[1])

    def fill(
        self, program: Program, inputs: np.ndarray, outputs: np.ndarray, wrt: int | None = None
    ) -> None:
        centers, width = self._geometry()
        value, slope = PROFILES[self.kernel]
        if wrt is None:
            add_profile(program, value, inputs, outputs, centers, width)
            return

        def slopes() -> np.ndarray:
            slots = program.allocate(len(centers))
            add_profile(program, slope, inputs, slots, centers, width)
            return slots

        shared = program.once(("slopes", self, inputs.tobytes()), slopes)
        scale = width[wrt] ** -2
        multiply(program, outputs, inputs[wrt], shared, shift=centers[:, wrt], scale=scale)

    def labels(self, inputs: Sequence[str]) -> list[str]:
        return [f"{self.kernel}{index}({', '.join(inputs)})" for index in range(self.size)]

    def roughness(self) -> Roughness:
        return ridge_over(np.asarray(self.centers))


def _units(facts: Facts) -> np.ndarray:
    """Each input's standard deviation or, if the sample shows none, its range."""
    low, high = facts.bounds()
    spread = ((facts.sample - low) / (high - low)).std(axis=0)
    return (high - low) * np.where(facts.varies() & (spread > 1e-9), spread, 1.0)


def _rounded(standard: np.ndarray) -> np.ndarray:
    """So that rounding, or a change of unit or origin, does not break ties another way."""
    return np.round(standard * 2.0**24) / 2.0**24


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first stands, and how often it does. Quicker than `np.unique`."""
    order = np.lexsort(rows.T[::-1])
    firsts = np.flatnonzero(np.append(True, np.diff(rows[order], axis=0).any(axis=1)))
    return order[firsts], np.diff(firsts, append=len(order))


def _choose_centers(count: int, facts: Facts, unit: np.ndarray) -> np.ndarray:
    standard = _rounded((facts.sample - facts.low) / unit) * facts.varies()
    distinct, repeats = _distinct(standard)
    if facts.varies().sum() == 1:
        misses_an_end = np.any(np.ptp(facts.sample, axis=0) < facts.high - facts.low)
        if len(distinct) >= count or misses_an_end:
            return evenly(facts.low, facts.high, count)
    if len(distinct) <= count:
        return facts.sample[distinct]
    return facts.low + unit * kmeans(standard[distinct], repeats.astype(float), count)


class Gaussian(_Radial):
    """exp(−r²/2), with r = ‖(x − centre) / width‖. Values below 1e-150 are 0.

    Args:
        centers: An (M, D) array (1-D for one input); a count, spread evenly over one input or by
            k-means over several; or "data", for one at each training row.
        width: A number, or one per input. None is 1.5 times the spacing of the centres.

    >>> Gaussian([0.0, 1.0], width=1.0)([0.0]).round(3)
    array([[1.   , 0.607]])
    """

    kernel = "gaussian"

    def __init__(self, centers: Any, width: Any = None) -> None:
        self._place(centers, width)

    def _squared_gaps(self, sample: np.ndarray) -> np.ndarray:
        """From each centre to the nearest of some rows, in widths."""
        centers, width = self._geometry()
        return nearest((centers - sample[0]) / width, (sample - sample[0]) / width)[1] ** 2

    def near(self, boxes: Boxes) -> np.ndarray:
        centers, width = self._geometry()
        squares = np.zeros((len(boxes.low), len(centers)))
        for axis, center in enumerate(centers.T):
            nearest_point = np.clip(center, boxes.low[:, axis, None], boxes.high[:, axis, None])
            squares += ((nearest_point - center) / width[axis]) ** 2
        reach = self._squared_gaps(boxes.sample) - 2 * np.log(boxes.negligible)
        return squares <= np.minimum(reach, -2 * SMALLEST_EXPONENT)

    def smooth_span(self, sample: np.ndarray) -> np.ndarray:
        # A Gaussian seen only by its far tail is steep, relative to its own size.
        farthest = np.sqrt(self._squared_gaps(sample).max())
        return 2.0 * self._geometry()[1] * 4.0 / np.clip(farthest, 4.0, 26.0)


class Radial(_Radial):
    """A function of r = ‖(x − centre) / width‖. `centers` and `width` are as for `Gaussian`.

    Args:
        kernel: "matern12", "matern32" or "matern52"; "thin_plate", r² log r; "multiquadric",
            √(1 + r²); or "inverse_multiquadric".
    """

    def __init__(self, kernel: str, centers: Any, width: Any = None) -> None:
        kernels = [name for name in PROFILES if name != "gaussian"]
        self._place(centers, width, kernel=checks.choice("kernel", kernel, kernels))

    def smooth_span(self, sample: np.ndarray) -> float | np.ndarray:
        # The others have a kink at the centre; these, a singularity at r² = −1.
        return 0.5 * self._geometry()[1] if "multiquadric" in self.kernel else 0.0
