"""The Gram matrix of one spline term, from moments: a third of the sparse route's work."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from fastbasis.bases import Spline
from fastbasis.design.matrix import Design
from fastbasis.kernels.program import ONE, Program
from fastbasis.kernels.runner import Blocks, total
from fastbasis.kernels.steps.arithmetic import clear_padding, multiply
from fastbasis.kernels.sums.bernstein import N_CUBIC, N_PRODUCT, add_moments, add_terms

_FEWEST_ROWS = 100_000  # Fewer do not pay for assembling the matrix.
# Within a cell, uᵖ = uᵖ·(u + 1 − u)³⁻ᵖ.
_FROM_POWERS = np.array(
    [[math.comb(3 - p, a - p) if a >= p else 0 for p in range(4)] for a in range(4)]
)


def splines_of(design: Design, n_rows: int) -> list[Spline]:
    """The factors of the only term, if moments suit it and so many rows."""
    if n_rows < _FEWEST_ROWS:
        return []
    families = [factor.functions for factor in design.form.lone_factors]
    splines = [family for family in families if isinstance(family, Spline) and family.degree <= 3]
    return splines if len(splines) == len(families) <= 2 else []


def _expansions(spline: Spline) -> tuple[csr_array, csr_array]:
    """Each function, and each product of two, in the terms of every cell. The constant is last."""
    [line] = spline.knot_lines()
    size, powers = line.size + 1, line.pieces(derivative=False)
    terms = np.zeros((len(powers), N_CUBIC, line.degree + 2))
    terms[:, : line.degree + 1, :-1], terms[:, 0, -1] = powers, 1.0
    terms[1:-1] = _FROM_POWERS @ terms[1:-1]
    own = np.column_stack([line.functions_of_pieces, np.full(len(powers), line.size)])
    products = np.zeros((len(terms), N_PRODUCT, own.shape[1], own.shape[1]))
    for power in range(N_CUBIC):
        products[:, power : power + N_CUBIC] += terms[:, power, None, :, None] * terms[:, :, None]
    pairs = size * own[:, :, None] + own[:, None]
    return _by_function(terms, own, size), _by_function(products, pairs, size**2)


def _by_function(shares: np.ndarray, functions: np.ndarray, size: int) -> csr_array:
    """`shares[cell, term, ...]` belongs to `functions[cell, ...]`. Each term gets a column."""
    cell, term, *place = np.nonzero(shares)
    entries = functions[cell, *place], cell * shares.shape[1] + term
    return csr_array((shares[cell, term, *place], entries), (size, len(shares) * shares.shape[1]))


def plan(design: Design) -> Callable[[Blocks], np.ndarray]:
    splines, program = splines_of(design, _FEWEST_ROWS), design.start()
    [(factors, _)] = design.functions.products[1:]
    counts = [line.n_intervals + 2 for spline in splines for line in spline.knot_lines()]
    found = [
        own.locate(program, factor.inputs) for own, factor in zip(splines, factors, strict=True)
    ]
    *slow, fast = (
        add_terms(program, own[0], own[1], n) for own, n in zip(found, counts, strict=True)
    )
    cell = found[0][:1]
    if slow:
        multiply(program, cell, cell, scale=counts[1], addend=found[1][0], share=1.0)
    slow_terms = slow[0] if slow else (np.array([ONE]), np.array([ONE]))
    width = _add_weighted_moments(program, design, cell[0], slow_terms, fast[0][0])
    shape = (math.prod(counts) + 1, -(-width // 8) * 8)
    expansions = [_expansions(spline) for spline in splines]
    return lambda blocks: _assembled(total(program, blocks, shape), expansions, design)


def _add_weighted_moments(
    program: Program, design: Design, cell: int, slow: tuple[np.ndarray, np.ndarray], fast: int
) -> int:
    (cubics, products), n_targets = slow, design.n_targets
    weight = design.weight_slot(program) if design.weighted else ONE
    targets, weighted = program.allocate(n_targets), program.allocate(n_targets)
    design.fill_targets(program, targets)
    multiply(program, weighted, targets, weight)
    clear_padding(program, weighted)
    beside_targets = program.allocate(n_targets * len(cubics))
    beside_weight = program.allocate(len(products))
    multiply(program, beside_targets, weighted.repeat(len(cubics)), np.tile(cubics, n_targets))
    multiply(program, beside_weight, products, weight)
    pairs = np.column_stack([targets, weighted])
    return add_moments(program, cell, (beside_targets, beside_weight), fast, pairs)


def _assembled(
    sums: np.ndarray, expansions: list[tuple[csr_array, csr_array]], design: Design
) -> np.ndarray:
    size, n_targets, only_constant = design.form.size, design.n_targets, csr_array(np.ones((1, 1)))
    (slow, slow_pairs), (fast, fast_pairs) = [(only_constant, only_constant), *expansions][-2:]
    n_products, n_cubics = (N_PRODUCT, N_CUBIC) if len(expansions) > 1 else (1, 1)
    cells = sums[:-1].reshape(-1, fast.shape[1] // N_CUBIC, sums.shape[1])

    def contracted(down: csr_array, moments: np.ndarray, across: csr_array) -> np.ndarray:
        by_axis = moments.swapaxes(1, 2).reshape(down.shape[1], across.shape[1])
        return down @ (across @ by_axis.T).T

    # Where the working functions stand among the products of both inputs' functions.
    grid = np.arange(slow.shape[0] * fast.shape[0]).reshape(slow.shape[0], -1)
    places = np.append(grid[-1, -1], grid[: max(1, len(grid) - 1), :-1])
    moments = cells[..., : 8 * n_products].reshape(*cells.shape[:2], n_products, 8)[..., :N_PRODUCT]
    pairs = contracted(slow_pairs, moments, fast_pairs)
    pairs = pairs.reshape(len(grid), len(grid), grid.shape[1], -1)
    gram = np.zeros((design.size, design.size))
    gram[:size, :size] = pairs.swapaxes(1, 2).reshape(grid.size, -1)[np.ix_(places, places)]
    for target in range(n_targets):
        moments = cells[..., 8 * n_products + 4 * n_cubics * target :][..., : 4 * n_cubics]
        own = contracted(slow, moments.reshape(*cells.shape[:2], n_cubics, 4), fast).ravel()[places]
        gram[size + target, :size] = gram[:size, size + target] = own
        gram[size + target, size + target] = sums[-1, target]
    return gram
