"""The sizes at which a kernel changes what it does, and a way to run one step."""

import numpy as np

from fastbasis.kernels.runner import Output, evaluate
from fastbasis.kernels.target import LANES, TILE_ROWS, WIDTH


def around(*sizes):
    return sorted({size + step for size in sizes for step in (-1, 0, 1)} - {0})


ROW_COUNTS = [*around(1, 4, LANES, 2 * LANES, WIDTH, TILE_ROWS), 7 * TILE_ROWS + WIDTH + 3]


def run(program, X, slots):
    """What a program leaves in consecutive slots, for the rows of X."""
    return evaluate(program, [X], Output(slots[0], np.full((len(X), len(slots)), np.nan)))
