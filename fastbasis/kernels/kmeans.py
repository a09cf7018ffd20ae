"""k-means, for placing centres. The kernels take points as the columns of a (D, N) array."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.jit import helper, kernel
from fastbasis.kernels.target import WIDTH
from fastbasis.kernels.threads import run_workers, workers_for
from fastbasis.kernels.vector import Vector, fma, load, splat, store, where_less

_ROUNDS = 8
_SPARE_DRAWS = 1 << 15
_SQUARES, _PACES, _LEADS = range(3)  # The rows of the scratch array of `_seed`.


@helper
def _squared_distances(points: np.ndarray, first: int, center: np.ndarray) -> Vector:
    squares = splat(0.0)
    for axis in range(len(center)):
        difference = load(points, axis, first) - center[axis]
        squares = fma(difference, difference, squares)
    return squares


@kernel
def _seed(
    points: np.ndarray,
    is_real: np.ndarray,  # 0 in the padding.
    draws: np.ndarray,
    scratch: np.ndarray,
    centers: np.ndarray,
) -> None:
    """k-means++: draw each centre in proportion to its squared distance from those before."""
    chosen = 0
    for count in range(len(centers)):
        for axis in range(len(points)):
            centers[count, axis] = points[axis, chosen]
        # The draw is a race: the greatest mass / exponential draw wins. Each round shifts the
        # draws, and the winner does not depend on the vector width.
        offset = count * 7919 % _SPARE_DRAWS
        lead = splat(0.0)
        for first in range(0, points.shape[1], WIDTH):
            squares = _squared_distances(points, first, centers[count])
            so_far = load(scratch, _SQUARES, first)
            squares = where_less(squares, so_far, squares, so_far)
            pace = squares * load(is_real, 0, first) * load(draws, 0, offset + first)
            store(scratch, _SQUARES, first, squares)
            store(scratch, _PACES, first, pace)
            lead = where_less(lead, pace, pace, lead)
        store(scratch, _LEADS, 0, lead)
        chosen = 0
        for lane in range(WIDTH):
            if scratch[_LEADS, lane] > scratch[_LEADS, chosen]:
                chosen = lane
        best = scratch[_LEADS, chosen]
        while chosen + WIDTH < points.shape[1] and scratch[_PACES, chosen] != best:
            chosen += WIDTH


@kernel
def _assign(
    worker: int,
    n_workers: int,
    points: np.ndarray,
    centers: np.ndarray,
    apart: bool,
    out: np.ndarray,
) -> None:
    for first in range(worker * WIDTH, points.shape[1], n_workers * WIDTH):
        least, label = splat(np.inf), splat(0.0)
        for index in range(len(centers)):
            squares = _squared_distances(points, first, centers[index])
            if apart:
                squares = where_less(0.0, squares, squares, np.inf)
            label = where_less(squares, least, index, label)
            least = where_less(squares, least, squares, least)
        store(out, 0, first, label)
        store(out, 1, first, least)


def _padded(columns: np.ndarray) -> np.ndarray:
    out = np.zeros((len(columns), -(-columns.shape[1] // WIDTH) * WIDTH))
    out[:, : columns.shape[1]] = columns
    return out


def nearest(
    points: np.ndarray, centers: np.ndarray, *, apart: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `points`, the index of the nearest row of `centers`, and its distance.

    With `apart`, centres that coincide with the point are passed over.
    """
    columns = _padded(points.T)
    out = np.empty((2, columns.shape[1]))
    n_workers = workers_for(len(points) * centers.size / 4)
    run_workers(_assign, n_workers, columns, np.array(centers, order="C"), apart, out)
    return out[0, : len(points)].astype(np.intp), np.sqrt(out[1, : len(points)])


def kmeans(points: np.ndarray, count: int) -> np.ndarray:
    """`count` centres for more than that many distinct rows. Always the same ones."""
    columns = _padded(points.T)
    centers = np.empty((count, points.shape[1]))
    draws = 1 / np.random.default_rng(0).standard_exponential((1, columns.shape[1] + _SPARE_DRAWS))
    scratch = np.full((3, columns.shape[1]), np.inf)
    _seed(columns, _padded(np.ones((1, len(points)))), draws, scratch, centers)
    for _ in range(_ROUNDS):
        labels = nearest(points, centers)[0]
        mass = np.bincount(labels, minlength=count)
        for axis, values in enumerate(points.T):
            sums = np.bincount(labels, values, count)
            np.divide(sums, mass, out=centers[:, axis], where=mass > 0)
    return centers
