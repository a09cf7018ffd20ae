"""`CrossValidation.plot`."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbasis.plotting.canvas import PLAIN, add_legend, axes_for

if TYPE_CHECKING:
    from fastbasis.fitting.cross_validation import CrossValidation


def plot_cross_validation(result: CrossValidation, ax: Any = None) -> Any:
    """Draw the held-out error against alpha, and give the Axes.

    What has no place on a logarithmic axis, such as 0 or "auto", is a level line.
    """
    [ax] = axes_for(1, ax)
    alphas, mse = result.alphas.tolist(), result.mse
    positive = [i for i, alpha in enumerate(alphas) if isinstance(alpha, Real) and alpha != 0]
    positive.sort(key=alphas.__getitem__)
    others = [i for i in range(len(alphas)) if i not in positive]
    best = int(np.argmin(mse))
    handles, labels = [], []
    if positive:
        [line] = ax.semilogx([alphas[i] for i in positive], mse[positive], "o-", markersize=4)
    else:
        ax.set_xticks([])
    if best in positive:
        style = {"markersize": 12, "fillstyle": "none", "color": line.get_color()}
        handles += ax.plot(alphas[best], mse[best], "o", **style)
        labels.append(f"best: {alphas[best]:.3g}")
    for number, i in enumerate(others, 1):
        handles.append(ax.axhline(mse[i], linestyle="--", color=f"C{number}"))
        name = f"alphas[{i}]" if isinstance(alphas[i], dict) else f"alpha = {alphas[i]}"
        labels.append(f"{name} (best)" if i == best else name)
    if mse.max() > 10 * mse.min() > 0:
        ax.set_yscale("log")
    measure = "squared error" if result.model.family == "gaussian" else "deviance"
    ax.set_xlabel("alpha", **PLAIN)
    ax.set_ylabel(f"held-out mean {measure}", **PLAIN)
    add_legend(ax, handles, labels)
    return ax
