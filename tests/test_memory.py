"""Memory does not grow with the rows. Kernels allocate nothing, so tracemalloc sees it all."""

import tracemalloc

import numpy as np
import pytest

import fastbasis as fb

N_ROWS = 1_000_000
ALLOWANCE = 100e6  # The design matrix of 200 functions would take 1,600 MB.


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (N_ROWS, 4))
    return X, np.sin(3 * X[:, 0]) + rng.normal(0, 0.1, N_ROWS), rng.uniform(0.5, 2, N_ROWS)


BASES = {
    "gaussians": fb.Gaussian(200, width=0.3),
    "polynomial": fb.Polynomial(6),
    "splines": fb.Spline(10).on(0) * fb.Spline(10).on(1) + fb.Spline(26).on(2, 3),
}


@pytest.mark.parametrize("name", BASES)
def test_fit_and_predict_hold_no_design_matrix(name, data):
    X, y, weights = data

    def work():
        model = fb.fit(BASES[name], X, y, sample_weight=weights, threads=2)
        model.predict(X, return_std=True, threads=2)

    assert peak_bytes(work) < ALLOWANCE


def test_cross_validation_holds_no_design_matrix(data):
    X, y, weights = data
    options = {"alphas": [1e-3, 1], "sample_weight": weights, "threads": 2}
    assert peak_bytes(lambda: fb.cross_validate(BASES["gaussians"], X, y, **options)) < ALLOWANCE


@pytest.mark.parametrize("dtype", ["f4", "i2", ">f8"])
def test_other_types_are_converted_a_chunk_at_a_time(dtype):
    X = np.resize(np.arange(1009, dtype=dtype), (N_ROWS, 20))
    assert peak_bytes(lambda: fb.fit(fb.Linear(), X, X[:, 0], threads=2)) < 8 * X.size / 2


def test_the_design_matrix_goes_straight_to_out(data):
    X, out = data[0][:100_000], np.empty((100_000, 69))
    assert peak_bytes(lambda: fb.Polynomial(4)(X, out=out, threads=2)) < out.nbytes / 4


@pytest.mark.parametrize("chunk_rows", [5_000, 200_000])
def test_a_stream_five_times_as_long_takes_no_more(chunk_rows, data):
    X, y = data[0][:chunk_rows], data[1][:chunk_rows]

    def peak_for(n_rows):
        chunks = ((X.copy(), y.copy()) for _ in range(n_rows // chunk_rows))
        return peak_bytes(lambda: fb.fit(fb.Polynomial(2), chunks))

    short = peak_for(N_ROWS)
    assert peak_for(5 * N_ROWS) < short + 1e6
