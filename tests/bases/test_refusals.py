"""Bad arguments fail where they are written, and oversized bases before any work."""

import math
from datetime import date, timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastbasis as fb
from fastbasis.bases.facts import InputSummary
from fastbasis.bases.families import centers

BAD = {
    "Polynomial()": "degree, or exponents",
    "Polynomial(-1)": "degree must be at least 0",
    "Polynomial(2.5)": "degree must be an integer",
    "Polynomial(True)": "degree must be an integer",
    "Polynomial(5000)": "degree must be at most",
    "Polynomial(2, family='laguerre')": "family must be one of",
    "Polynomial(2, bounds=(0, 1))": "bounds is for",
    "Polynomial(2, orthonormal=True)": "cannot be orthonormal",
    "Polynomial(2, family='hermite', orthonormal='yes')": "True or False",
    "Polynomial(2, q=0)": "q must be",
    "Polynomial(2, q=np.nan)": "q must be",
    "Polynomial(2, max_interaction=0)": "max_interaction must be at least 1",
    "Polynomial(2, exponents=[[1]])": "leave out degree",
    "Polynomial(exponents=[[0.5]])": "integers",
    "Polynomial(exponents=[[-1]])": "integers",
    "Polynomial(exponents=[[1, 2], [1]])": "differ in length",
    "Polynomial(exponents=[[1, 2]], family='legendre', bounds=(0, [1, 2, 3]))": "disagree",
    "Gaussian(0)": "centers must be at least 1",
    "Gaussian(5.0)": "if it is not a count",
    "Gaussian([])": "not empty",
    "Gaussian('all')": "'data'",
    "Gaussian([0, np.nan])": "finite",
    "Gaussian([1j])": "real numbers",
    "Gaussian(5, width=0)": "width must be positive",
    "Gaussian(5, width=[1, -1])": "width must be positive",
    "Gaussian(5, width='wide')": "width",
    "Gaussian(np.eye(2), width=[1, 2, 3])": "2 for centers and 3 for width",
    "Gaussian(np.eye(2), 1).on(0)": "number of inputs is 1",
    "Radial('cubic', 5)": "kernel must be one of",
    "Sigmoid(5, scale=0)": "scale must be positive",
    "Sigmoid(np.eye(2), scale=[1, 2, 3])": "disagree",
    "Spline(1)": "knots must be at least 2",
    "Spline([0, 0, 1])": "strictly rising",
    "Spline([0])": "at least two",
    "Spline(5, -1)": "degree must be at least 0",
    "Spline(5, 99)": "degree must be at most",
    "Spline(spacing='log')": "spacing must be one of",
    "Spline(bounds=1)": r"\(low, high\)",
    "Spline(bounds=(1, 1))": "low < high",
    "Spline(bounds=(0, np.inf))": "finite",
    "Spline(bounds=([0, 0], [1, 1, 1]))": "for each input",
    "Spline([0, 1], bounds=(0, 2))": "Leave out bounds",
    "Spline((np.arange(2), np.arange(3)), bounds=(0, [1, 2, 3]))": "disagree",
    "Spline(bounds=(0, 1), period=2)": "one period",
    "Spline(3, period=1)": "more knots than its degree",
    "Fourier(0, 1)": "order must be at least 1",
    "Fourier(1, 0)": "period must be positive",
    "Fourier(1, timedelta(days=-1))": "period must be positive",
    "Fourier(1, [1, 2])": "period must be a number",
    "Fourier(1, date(2024, 1, 1))": "not the date",
    "Fourier(1, np.timedelta64(1, 'Y'))": "no fixed length",
    "Categorical('abc')": "list of labels",
    "Categorical([])": "one or more",
    "Categorical([1, 1.0])": "each once",
    "Categorical([1, np.nan])": "no missing value",
    "Categorical(['a', None])": "no missing value",
    "Categorical([1, 'a'])": "mix text and numbers",
    "Categorical([1j])": "text, numbers or dates",
    "Categorical(unseen='zero')": "unseen must be one of",
    "Custom(3)": "takes a function",
    "Linear().on()": "one or more columns",
    "Linear().on(0, 0)": "each once",
    "Linear().on(0.5)": "names or positions",
    "Linear().on([True, False])": "names or positions",
    "Linear() + 1": "unsupported operand",
    "(Linear() + Linear()).replace(degree=2)": "only the argument parts",
    "multi_indices(0, 2)": "n_inputs must be at least 1",
    "fit(Polynomial, [1], [1])": "not the class Polynomial",
    "Linear().on(2)(np.eye(2))": "number of inputs is 2",
    "Linear().on('a')(np.eye(2))": "no names",
}

TOO_LARGE = {
    "Spline(2000).on(0) * Spline(1000).on(1)": "2,006,004",
    "Polynomial(5).on(range(40))": f"{math.comb(45, 5) - 1:,}",
    "Polynomial(5, family='legendre', bounds=(0, np.ones(40)))": f"{math.comb(45, 5) - 1:,}",
    "Polynomial(2)(np.ones((1, 70_000)))": "2,450,105,000",
    "fit(Polynomial(2), np.ones((2, 70_000)), [1, 2])": "2,450,105,000",
    "fit(Polynomial(2), np.ones((2, 300)), [1, 2])": "45,450",
    "fit(Gaussian('data'), np.arange(1e6), np.arange(1e6))": "1,000,000",
    "multi_indices(70_000, 2)": "2,450,105,000",
    "Polynomial(4, q=0.5).on(range(1000))": f"{4000 + math.comb(1000, 2):,}",
    "Polynomial(100, q=0.9).on(range(50))": "at least [0-9,]+",
    "multi_indices(500, 600, q=0.99)": "at least [0-9,]+",
    "multi_indices(10**9, 1000)": "over 1e6432",
    "Gaussian(10**9)": "1,000,000,000",
    "Spline(10**12, spacing='quantile')": "1,000,000,000,002",
    "Sigmoid(10**12)": "1,000,000,000,000",
    "Fourier(10**12, 1)": "2,000,000,000,000",
}


def run(code):
    return eval(code, {**vars(fb), "np": np, "date": date, "timedelta": timedelta})


@pytest.mark.parametrize("code", BAD)
def test_a_bad_argument_is_named(code):
    with pytest.raises((TypeError, ValueError), match=BAD[code]):
        run(code)


@pytest.mark.parametrize("code", TOO_LARGE)
def test_too_many_functions_are_refused_with_their_count(code):
    remedy = "Give a count of centres" if "Gaussian" in code else "lower degree"
    with pytest.raises(ValueError, match=f"has {TOO_LARGE[code]} functions.*{remedy}"):
        run(code)


@pytest.mark.parametrize(
    ("basis", "count"),
    [
        (fb.Spline(2000).on(0) * fb.Spline(2000, spacing="quantile").on(1), "4,008,004"),
        (fb.Gaussian(5000) * fb.Spline(8), "100,000"),
        (fb.Polynomial(250, family="legendre") + fb.Categorical(), "31,625"),
    ],
)
def test_a_fit_is_refused_before_any_row_is_read(basis, count, monkeypatch):
    monkeypatch.delattr(InputSummary, "read")
    with pytest.raises(ValueError, match=f"has {count} functions"):
        fb.fit(basis, np.eye(2), [1, 2])


def test_a_size_that_the_rows_show_is_refused_before_k_means(monkeypatch, rng):
    monkeypatch.delattr(centers, "kmeans")
    X = np.column_stack([rng.normal(size=(9000, 2)), np.arange(9000) % 7])
    with pytest.raises(ValueError, match="has 35,000 functions"):
        fb.fit(fb.Gaussian(5000).on(0, 1) * fb.Categorical().on(2), X, X[:, 0])


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.empty((3, 3)), r"shape \(3, 2\)"),
        (np.empty((4, 2)), r"shape \(3, 2\)"),
        (np.empty(6), r"shape \(3, 2\)"),
        (np.empty((3, 2), np.float32), "float64"),
        ([[0.0] * 2] * 3, "float64"),
        (np.broadcast_to(0.0, (3, 2)), "read-only"),
    ],
)
def test_a_bad_out_is_refused(out, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fb.Polynomial(2)([1, 2, 3], out=out)


def test_out_may_stand_beside_the_inputs_but_not_on_them():
    both = np.array([[1.0, 0, 0], [2, 0, 0], [3, 0, 0]])
    with pytest.raises(ValueError, match="overlaps"):
        fb.Polynomial(2)(both[:, 0], out=both[:, :2])
    fb.Polynomial(2)(both[:, 0], out=both[:, 1:])
    assert_array_equal(both, [[1, 1, 1], [2, 2, 4], [3, 3, 9]])
