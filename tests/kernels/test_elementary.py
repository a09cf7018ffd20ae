"""exp, log, cos and sin stay within the bounds that their docstrings state."""

import functools

import mpmath
import numpy as np
from numpy.testing import assert_array_equal

from fastbasis.kernels.elementary import SMALLEST_EXPONENT, bell, cos_sin, exp, log
from fastbasis.kernels.program import Program, step_kernel
from fastbasis.kernels.target import WIDTH
from fastbasis.kernels.vector import load, store
from tests.kernels.edges import run

N_DRAWS = 2000


@step_kernel
def _apply_all(step):
    for row in range(0, step.n_rows, WIDTH):
        x = load(step.tile, step.inputs[0], row)
        for index, value in enumerate((exp(x), log(x), *cos_sin(x), bell(x))):
            store(step.tile, step.outputs[index], row, value)


def computed(name, x):
    program = Program(1)
    slots = program.allocate(5)
    program.add(_apply_all, program.columns, slots, cycles=1)
    values = run(program, np.asarray(x, float)[:, None], slots)
    return values[:, ["exp", "log", "cos", "sin", "bell"].index(name)]


@mpmath.workdps(30)
def worst_error(name, exact, x, *, relative):
    pairs = zip(computed(name, x).tolist(), map(exact, x.tolist()), strict=True)
    return float(np.max([abs((got - true) / (true if relative else 1)) for got, true in pairs]))


def with_neighbours(x):
    return np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])


def test_exp_is_accurate(rng):
    seams = with_neighbours(
        np.log(2) * np.add.outer(np.arange(-490, 1020, 7), [1 / 32, 0.5]).ravel()
    )
    drawn = [rng.uniform(SMALLEST_EXPONENT, 709, N_DRAWS), rng.uniform(-2, 2, N_DRAWS)]
    x = np.concatenate([*drawn, seams, [SMALLEST_EXPONENT, 709, 1e-300]])
    assert worst_error("exp", mpmath.exp, x, relative=True) <= 4e-16


def test_exp_is_1_at_0_and_0_far_below():
    x = [0.0, -0.0, SMALLEST_EXPONENT - 1e-9, -746, -1e16, -1e308]
    assert_array_equal(computed("exp", x), [1, 1, 0, 0, 0, 0])


def test_the_bell_errs_no_more_than_a_rounding_of_its_argument(rng):
    for reach in (1, 30, -2 * SMALLEST_EXPONENT):
        squares = rng.uniform(0, reach, N_DRAWS)
        error = worst_error("bell", lambda square: mpmath.exp(-square / 2), squares, relative=True)
        assert error <= 4e-16 + 1.2e-16 * reach / 2
    assert_array_equal(computed("bell", [0.0, 691, 1e16, 1e308]), [1, 0, 0, 0])


def test_log_is_accurate(rng):
    seams = with_neighbours(np.sqrt(2) * 2.0 ** np.arange(-995, 995, 14))
    near_1 = 1 + np.outer([-1, 1], np.logspace(-15, -1, 50)).ravel()
    drawn = [10 ** rng.uniform(-300, 300, N_DRAWS), rng.uniform(0.5, 2, N_DRAWS)]
    x = np.concatenate([*drawn, seams, near_1, [1e-300, 1e300]])
    assert worst_error("log", mpmath.log, x, relative=True) <= 6e-16
    assert computed("log", [1.0]) == 0


def test_cos_and_sin_are_accurate(rng):
    turns = np.concatenate([rng.uniform(-1, 1, N_DRAWS), with_neighbours(np.arange(-8, 9) / 8)])
    error = functools.partial(worst_error, x=turns.clip(-1, 1), relative=False)
    assert error("cos", lambda x: mpmath.cospi(2 * x)) <= 6e-16
    assert error("sin", lambda x: mpmath.sinpi(2 * x)) <= 6e-16
