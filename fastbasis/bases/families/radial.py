"""`Gaussian` and `Radial`: functions of the distance from a centre."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from fastbasis import checks
from fastbasis.bases import arguments
from fastbasis.bases.columns import Scope, column_names, entry_names, in_order
from fastbasis.bases.facts import Facts, Learn, Needs
from fastbasis.bases.families.centers import (
    LEAST_SAMPLE,
    SAMPLE_PER_CENTER,
    WIDTH_IN_SPACINGS,
    Standard,
    choose_centers,
    spacing,
)
from fastbasis.bases.families.kernel_matrix import KernelFactor, Process
from fastbasis.bases.family import Boxes, Family, Roughness
from fastbasis.bases.terms import Term
from fastbasis.kernels.elementary import SMALLEST_EXPONENT
from fastbasis.kernels.kmeans import nearest
from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.arithmetic import multiply
from fastbasis.kernels.steps.radial import PROFILES, add_profile

_LEAST_SAMPLE_FOR_WIDTHS = 32_768
_ALWAYS_KEPT = 200  # Among so few centres, the redundant ones cost too little to take out.


class RadialFamily(Family):
    """What `Gaussian` and `Radial` have in common, which is all but their arguments."""

    is_flexible = True
    size_remedy = (
        "Give a count of centres, such as 2000: every row still takes part in the fit. For more "
        "detail in two or three inputs, use Surface()."
    )
    kernel: str
    centers: np.ndarray | int | str
    width: arguments.Scale | str | None

    def _place(self, centers: Any, width: Any, **others: str) -> None:
        width = in_order(width, self.name_inputs(column_names(centers) or entry_names(width)))
        if isinstance(centers, str):
            checks.choice("centers, if it is text,", centers, ["data"])
        else:
            centers = arguments.count_or_centers(centers)
        if isinstance(centers, np.ndarray):
            centers = centers.reshape(len(centers), -1)
        if isinstance(width, str) and width != "shared":
            raise ValueError(
                f"width={width!r} is not known. Leave it out to learn a width for each input, "
                f'write width="shared" to learn one for all, or give numbers or timedeltas.'
            )
        if not (width is None or isinstance(width, str)):
            width = arguments.positive("width", width)
        self._define(**others, centers=centers, width=width)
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

    def planned_size(self, scope: Scope, learn: Learn | None, limit: int) -> int | None:
        size = super().planned_size(scope, learn, limit)
        is_given = isinstance(self.centers, np.ndarray)
        limit = limit if is_given else min(limit, arguments.MAX_FITTED)
        remedy = "Give a count of centres, such as 1000, or use Surface() for two or three inputs."
        arguments.check_size(self, size, limit, remedy if isinstance(self.centers, str) else None)
        return size

    @property
    def is_open(self) -> bool:
        """Whether the width is left to the data."""
        return self.width is None or self.is_shared

    @property
    def is_shared(self) -> bool:
        return isinstance(self.width, str)

    def has_shape(self, n_inputs: int) -> bool:
        """Whether widths change the fit. A thin plate is the same at any scale."""
        if self.kernel == "thin_plate":
            return n_inputs > 1 and not self.is_shared
        return n_inputs > 0

    def at_most(self, count: int) -> Self:
        """The same, with no more than so many centres."""
        if isinstance(self.centers, np.ndarray):
            return self.replace(centers=self.centers[:: -(-len(self.centers) // count)])
        return self.replace(centers=count if self.centers == "data" else min(count, self.centers))

    def needs(self) -> Needs:
        size = _LEAST_SAMPLE_FOR_WIDTHS if self.is_open else 0
        if isinstance(self.centers, str):
            size = max(size, arguments.MAX_FITTED)
        elif isinstance(self.centers, int) or self.is_open:
            count = self.planned_count(self.n_inputs, None) or 0
            size = max(size, LEAST_SAMPLE, SAMPLE_PER_CENTER * min(count, arguments.MAX_FITTED))
        return Needs(sample=size, targets=self.is_open)

    def learn(self, facts: Facts) -> Self:
        return self.placed(facts, Standard.of(facts, is_shared=self.is_shared), None)

    def placed(self, facts: Facts, standard: Standard, learned: np.ndarray | None) -> Self:
        """The complete basis. An open width is `learned`, in standard units, or else by a rule."""
        centers, metric = self.centers, np.ones(len(standard.unit)) if learned is None else learned
        if not self.is_open:
            metric = np.asarray(self.width) / standard.unit
        if isinstance(centers, str):
            centers = facts.sample
        elif isinstance(centers, int):
            always_even = not self.is_open or facts.targets is None
            centers = choose_centers(centers, facts, standard, metric, always_even=always_even)
        if not self.is_open:
            return self.replace(centers=centers)
        points = standard.points(centers)
        if learned is None or self.kernel == "thin_plate":
            metric = metric * WIDTH_IN_SPACINGS * spacing(points / metric)
        elif isinstance(self.centers, int) and len(centers) > _ALWAYS_KEPT:
            centers = centers[np.sort(Process.of(self.kernel, points, metric).factored().kept)]
        width = metric * standard.unit
        return self.replace(centers=centers, width=width[0] if self.is_shared else width)

    def geometry(self) -> tuple[np.ndarray, np.ndarray]:
        """The (M, D) centres and the (D,) widths of a resolved basis."""
        centers = np.asarray(self.centers)
        return centers, np.broadcast_to(np.asarray(self.width), centers.shape[1])

    def fill(
        self, program: Program, inputs: np.ndarray, outputs: np.ndarray, wrt: int | None = None
    ) -> None:
        centers, width = self.geometry()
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

    @functools.cached_property
    def kernel_factor(self) -> KernelFactor:
        arguments.check_size(self, self.size, arguments.MAX_FITTED)
        return Process.of(self.kernel, *self.geometry()).factored()

    def kernel_factor_in(self, term: Term) -> KernelFactor:
        """In a product of kernels the least pivots multiply, and must stay above rounding."""
        count = sum(isinstance(own.functions, RadialFamily) for own in term.factors)
        return self.kernel_factor.leading(1e-16 ** (1 / count)) if count > 1 else self.kernel_factor

    def roughness(self) -> Roughness:
        return self.kernel_factor.roughness(supplied_degree=1)


class Gaussian(RadialFamily):
    """exp(−r²/2), with r = ‖(x − centre) / width‖. Values below 1e-150 are 0.

    Args:
        centers: An (M, D) array (1-D for one input); a count, spread evenly over one input or by
            k-means over several; or "data", for one at each training row.
        width: A number, or one per input. None learns one per input from the targets, and "shared"
            one for all. Where there are no targets, it is 1.5 times the spacing of the centres.

    >>> Gaussian([0.0, 1.0], width=1.0)([0.0]).round(3)
    array([[1.   , 0.607]])
    """

    kernel = "gaussian"

    def __init__(self, centers: Any, width: Any = None) -> None:
        self._place(centers, width)

    def _squared_gaps(self, sample: np.ndarray) -> np.ndarray:
        """From each centre to the nearest of some rows, in widths."""
        centers, width = self.geometry()
        return nearest((centers - sample[0]) / width, (sample - sample[0]) / width)[1] ** 2

    def near(self, boxes: Boxes) -> np.ndarray:
        centers, width = self.geometry()
        squares = np.zeros((len(boxes.low), len(centers)))
        for axis, center in enumerate(centers.T):
            nearest_point = np.clip(center, boxes.low[:, axis, None], boxes.high[:, axis, None])
            squares += ((nearest_point - center) / width[axis]) ** 2
        reach = self._squared_gaps(boxes.sample) - 2 * np.log(boxes.negligible)
        return squares <= np.minimum(reach, -2 * SMALLEST_EXPONENT)

    def smooth_span(self, sample: np.ndarray) -> np.ndarray:
        # A Gaussian seen only by its far tail is steep, relative to its own size.
        farthest = np.sqrt(self._squared_gaps(sample).max())
        return 2.0 * self.geometry()[1] * 4.0 / np.clip(farthest, 4.0, 26.0)


class Radial(RadialFamily):
    """A function of r = ‖(x − centre) / width‖. `centers` and `width` are as for `Gaussian`.

    Args:
        kernel: "matern12", "matern32" or "matern52"; "thin_plate", r² log r; "multiquadric",
            √(1 + r²); or "inverse_multiquadric".
    """

    def __init__(self, kernel: str, centers: Any, width: Any = None) -> None:
        if isinstance(kernel, str) and kernel.lower() in ("gaussian", "rbf"):
            raise ValueError(f"The kernel {kernel!r} has its own family: write Gaussian(centers).")
        kernels = [name for name in PROFILES if name != "gaussian"]
        self._place(centers, width, kernel=checks.choice("kernel", kernel, kernels))

    def smooth_span(self, sample: np.ndarray) -> float | np.ndarray:
        # The others have a kink at the centre; these, a singularity at r² = −1.
        return 0.5 * self.geometry()[1] if "multiquadric" in self.kernel else 0.0
