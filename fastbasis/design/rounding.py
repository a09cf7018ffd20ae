"""What float64 can hold of the working functions: their range, and their rounding errors."""

from __future__ import annotations

import numpy as np

from fastbasis.design.scaling import ColumnSummary, Scaling
from fastbasis.design.working import WorkingForm

_EPS = float(np.finfo(float).eps)
_RESCALING_ERROR = np.minimum(2e-14 * 2.0 ** np.arange(9), 5e-12)  # By degree.
_MOST_DIGITS = 300


def check_powers(form: WorkingForm, columns: ColumnSummary) -> None:
    """Refuse inputs whose polynomials, in the user's units, are beyond float64."""
    magnitudes = columns.magnitudes[: len(form.degrees)]
    exponents = np.log10(np.where(magnitudes > 0, magnitudes, 1.0))
    for block in form.blocks:
        if abs(exponents).max(initial=0) * block.degree <= _MOST_DIGITS:
            continue
        for term in block.terms:
            is_unscaled = (term.rule.lead == 1).all(axis=1)
            digits = term.exponents @ (exponents[form.inputs_of(block)] * is_unscaled)
            worst = digits[abs(digits).argmax()]
            if abs(worst) > _MOST_DIGITS:
                raise ValueError(
                    f"Powers of the inputs reach 1e{worst:.0f}, and would "
                    f"{'overflow' if worst > 0 else 'underflow'} float64. Rescale the inputs, "
                    f'lower the degree, or use family="chebyshev".'
                )


def rounding_noise(
    form: WorkingForm, scaling: Scaling, columns: ColumnSummary, norms: np.ndarray
) -> np.ndarray:
    """How much of each working column is rounding, given the norms of those columns."""
    n_inputs = len(form.degrees)
    magnitudes, deviations = columns.magnitudes, columns.deviation[:n_inputs]
    # The share of an input's variation that is lost in storing it as a float.
    blur = _EPS * magnitudes[:n_inputs] / np.where(deviations > 0, deviations, np.inf)
    if np.count_nonzero(form.degrees) == 1:  # A lone input has no other to be confused with.
        blur[blur < 0.1] = 0.0
    has_no_scale = deviations < 1e-4 * scaling.scale  # It seemed constant when it was scaled.
    noise = np.zeros(form.size)
    for block in form.blocks:
        places = block.indices().T  # The polynomials run along the last axis.
        if block.columns:
            own, exponents = form.inputs_of(block), block.monomials.exponents
            lengths = norms[places]
            # Rescaling errs on the scale of the block's constant, also where a column cancels to 0.
            floor = _RESCALING_ERROR.take(exponents.sum(axis=1), mode="clip")
            floor = floor * (exponents @ has_no_scale[own] == 0)
            noise[places] = lengths * (exponents @ blur[own]) + lengths[..., :1] * floor
        for axis, factor in enumerate(block.factors, 1):
            if factor.functions.reads == "numbers":
                along = places.swapaxes(-1 - axis, -1)
                reach = magnitudes[form.reader.columns_of(factor)]
                noise[along] += factor.functions.noise(reach, norms[along], norms[0])
    return noise
