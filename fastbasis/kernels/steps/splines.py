"""The step for piecewise polynomials: find each row's interval, then evaluate its piece."""

from __future__ import annotations

import numpy as np

from fastbasis.kernels.jit import helper
from fastbasis.kernels.program import Program, Step, in_whole_vectors, step_kernel
from fastbasis.kernels.target import WIDTH
from fastbasis.kernels.vector import floor, fma, load, load_quad, store, transpose, where_less

_EVEN = 1e-13  # Knots that are this near to even are found by a division, and not by a search.


@step_kernel
def _wrap(step: Step) -> None:
    low, period = step.table[0, 0], step.table[0, 1]
    for row in range(0, step.n_rows, WIDTH):
        x = load(step.tile, step.inputs[0], row)
        x = fma(floor((x - low) / period), -period, x)
        x = where_less(x, low, x + period, x)
        store(step.tile, step.outputs[0], row, where_less(x, low + period, x, low))


@step_kernel
def _find_evenly(step: Step) -> None:
    tile = step.tile
    low, rate, n_gaps = step.table[0, 0], step.table[0, 1], step.table[0, 2]
    for row in range(0, step.n_rows, WIDTH):
        position = (load(tile, step.inputs[0], row) - low) * rate
        interval = floor(position)
        interval = where_less(-1.0, interval, where_less(interval, n_gaps, interval, n_gaps), -1.0)
        store(tile, step.outputs[0], row, interval + 1.0)
        store(tile, step.outputs[1], row, position - where_less(interval, 0.0, 0.0, interval))
        inside = where_less(interval, 0.0, 0.0, where_less(interval, n_gaps, interval, n_gaps - 1))
        store(tile, step.outputs[2], row, inside)


@step_kernel
def _find_by_search(step: Step) -> None:
    tile = step.tile
    knots, rates = step.table[0], step.table[1]
    inputs, pieces = tile[step.inputs[0]], tile[step.outputs[0]]
    n_rows, n_knots = in_whole_vectors(step.n_rows), len(knots)
    for row in range(n_rows):
        pieces[row] = 0.0
    # Bisect all rows together, so that no row waits for its own loads.
    length = n_knots
    while length > 1:
        half = length // 2
        for row in range(n_rows):
            pieces[row] += half * (knots[np.uintp(np.intp(pieces[row]) + half)] <= inputs[row])
        length -= half
    for row in range(n_rows):
        knot = np.uintp(np.intp(pieces[row]))
        pieces[row] += knots[knot] <= inputs[row]
        tile[step.outputs[1], row] = (inputs[row] - knots[knot]) * rates[knot]
        tile[step.outputs[2], row] = min(np.intp(knot), n_knots - 2)


@helper
def _evaluate_row(step: Step, row: int, column: int, degree: int) -> object:
    """Four neighbouring functions, by Horner's rule."""
    piece = np.intp(step.tile[step.inputs[0], row])
    u = step.tile[step.inputs[1], row]
    value = load_quad(step.table, piece, column + 4 * degree)
    for power in range(degree - 1, -1, -1):
        value = fma(value, u, load_quad(step.table, piece, column + 4 * power))
    return value


@helper
def _evaluate_quad(step: Step, first: int, degree: int) -> None:
    column = first * (degree + 1)
    out = step.outputs[0] + first
    for row in range(0, in_whole_vectors(step.n_rows), 4):
        functions = transpose((
            _evaluate_row(step, row, column, degree),
            _evaluate_row(step, row + 1, column, degree),
            _evaluate_row(step, row + 2, column, degree),
            _evaluate_row(step, row + 3, column, degree),
        ))  # fmt: skip
        for offset in range(4):
            store(step.tile, out + offset, row, functions[offset])


@step_kernel
def _evaluate(step: Step) -> None:
    degree = len(step.outputs) - 1
    if degree == 3:  # A constant degree unrolls the loop.
        _evaluate_quad(step, 0, 3)
    else:
        for first in range(0, degree + 1, 4):
            _evaluate_quad(step, first, degree)


@step_kernel
def _clip(step: Step) -> None:
    low, high = step.table[0, 0], step.table[0, 1]
    for row in range(0, step.n_rows, WIDTH):
        x = load(step.tile, step.inputs[0], row)
        clipped = where_less(x, low, low, where_less(high, x, high, x))
        is_inside = where_less(x, low, 0.0, where_less(high, x, 0.0, 1.0))
        store(step.tile, step.outputs[0], row, clipped)
        store(step.tile, step.outputs[1], row, is_inside)


def add_clip(program: Program, inputs: np.ndarray, low: float, high: float) -> np.ndarray:
    """Add a step. Returns two slots: the input held within bounds, and 1 where it was already."""
    slots = program.allocate(2)
    program.add(_clip, inputs, slots, [[low, high]], cycles=1)
    return slots


def is_even(knots: np.ndarray, tolerance: float) -> bool:
    """Whether each knot is within this share of a gap of where even spacing puts it."""
    gap = np.diff(knots).mean()
    return bool(abs(knots - knots[0] - gap * np.arange(len(knots))).max() < tolerance * gap)


def add_search(
    program: Program, inputs: np.ndarray, knots: np.ndarray, period: float | None, degree: int
) -> np.ndarray:
    """Add steps for each row's piece, its u, and the nearest interval. Returns their slots."""
    # Degree 0 jumps at a knot, so it needs the exact one.
    evenly = degree > 0 and is_even(knots, _EVEN)

    def search() -> np.ndarray:
        slot, found, gaps = inputs, program.allocate(3), np.diff(knots)
        if period is not None:
            slot = program.allocate(1)
            program.add(_wrap, inputs, slot, [[knots[0], period]], cycles=3)
        if evenly:
            scale = [[knots[0], 1 / gaps.mean(), len(gaps)]]
            program.add(_find_evenly, slot, found, scale, cycles=2)
        else:
            table = [knots, 1 / np.append(gaps, gaps[-1])]
            program.add(_find_by_search, slot, found, table, cycles=3 * np.log2(len(knots)) + 4)
        return found

    return program.once((inputs.tobytes(), knots.tobytes(), period, evenly), search)


@step_kernel
def _find_part(step: Step) -> None:
    tile, n_parts, n_gaps = step.tile, step.table[0, 0], step.table[0, 1]
    last = n_parts * n_gaps - 1
    for row in range(0, step.n_rows, WIDTH):
        piece, u = load(tile, step.inputs[0], row), load(tile, step.inputs[1], row)
        part = floor((where_less(piece, 1.0, 0.0, piece - 1.0) + u) * n_parts)
        part = where_less(0.0, part, where_less(part, last, part, last), 0.0)
        store(tile, step.outputs[0], row, part)


def add_parts(
    program: Program, inputs: np.ndarray, knots: np.ndarray, period: float | None, n_parts: int
) -> int:
    """Add steps for the number of each row's cell, where each interval has `n_parts` of them."""
    found = add_search(program, inputs, knots, period, degree=1)
    cell = program.allocate(1)
    program.add(_find_part, found, cell, [[n_parts, len(knots) - 1]], cycles=1)
    return int(cell[0])


@step_kernel
def _add_cubics(step: Step) -> None:
    tile, table, pieces = step.tile, step.table, step.tile[step.inputs[0]]
    for index in range(len(step.outputs)):
        out, column = step.outputs[index], 4 * index
        for row in range(0, in_whole_vectors(step.n_rows), 4):
            constant, linear, square, cube = transpose((
                load_quad(table, np.intp(pieces[row]), column),
                load_quad(table, np.intp(pieces[row + 1]), column),
                load_quad(table, np.intp(pieces[row + 2]), column),
                load_quad(table, np.intp(pieces[row + 3]), column),
            ))  # fmt: skip
            u = load_quad(tile, step.inputs[1], row)
            value = fma(fma(fma(cube, u, square), u, linear), u, constant)
            store(tile, out, row, load_quad(tile, out, row) + value)


def add_curves(
    program: Program,
    inputs: np.ndarray,
    knots: np.ndarray,
    pieces: np.ndarray,
    period: float | None,
    outputs: np.ndarray,
) -> None:
    """Add steps that add a curve of degree 3 or less to each output. See `add_pieces`."""
    n_pieces, n_powers, _ = pieces.shape
    found = add_search(program, inputs, knots, period, n_powers - 1)
    table = np.zeros((n_pieces, len(outputs), 4))
    table[..., :n_powers] = pieces.swapaxes(1, 2)
    program.add(_add_cubics, found, outputs, table.reshape(n_pieces, -1), cycles=3 * len(outputs))


def add_pieces(
    program: Program,
    inputs: np.ndarray,
    knots: np.ndarray,
    pieces: np.ndarray,
    period: float | None,
) -> tuple[int, np.ndarray]:
    """Add steps for the functions of each row's piece. Returns the interval's slot, and theirs.

    `pieces[i, p, j]` multiplies uᵖ in function j. Piece 0 is before the first knot, and u counts
    gaps from the knot at the start of the piece (from the first knot, in piece 0).
    """
    n_pieces, n_functions = len(pieces), pieces.shape[2]
    found = add_search(program, inputs, knots, period, n_functions - 1)
    n_quads = -(-n_functions // 4)
    padded = np.zeros((n_pieces, n_functions, 4 * n_quads))
    padded[..., :n_functions] = pieces
    by_quad = padded.reshape(n_pieces, n_functions, n_quads, 4).swapaxes(1, 2).reshape(n_pieces, -1)
    values = program.allocate(4 * n_quads)[:n_functions]
    program.add(_evaluate, found, values, by_quad, cycles=1.5 * n_quads * n_functions)
    return int(found[2]), values
