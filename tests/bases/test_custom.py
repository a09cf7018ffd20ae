import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb


@pytest.mark.parametrize(
    "function",
    [
        lambda X: X[:, 0] * X[:, 1],
        lambda X: X > 0.5,
        lambda X: (10 * X).astype(np.int8),
        lambda X: np.sqrt(X).astype(np.float32),
        lambda X: X.astype(">f8")[:, ::-1],
        lambda X: np.broadcast_to([1.0, 2.0], X.shape),
        lambda X: np.log(1 - X),
        lambda X: X.tolist(),
    ],
    ids=["1-D", "boolean", "int8", "float32", "swapped", "broadcast", "infinite at 1", "list"],
)
def test_any_real_result_becomes_columns(function, rng):
    X = rng.uniform(size=(300, 2))
    assert_array_equal(fb.Custom(function)(X), np.reshape(function(X), (300, -1)))


def test_the_function_gets_finite_doubles_that_it_may_overwrite():
    def doubled(X):
        assert X.dtype == np.float64 and np.isfinite(X).all()
        X *= 2
        return X

    X = np.array([[1], [np.nan], [3]], np.float32)
    assert_array_equal((fb.Custom(doubled) + fb.Linear())(X), [[2, 1], [np.nan] * 2, [6, 3]])
    assert_array_equal(X[:, 0], [1, np.nan, 3])


def test_a_wide_function_is_called_a_block_at_a_time(rng):
    sizes = []

    def waves(X):
        sizes.append(len(X))
        return np.cos(X * np.arange(1, 101))

    x = rng.uniform(0, np.pi, 50_000)
    assert_allclose(fb.fit(fb.Custom(waves), x, np.cos(3 * x)).coef, np.eye(100)[2], atol=1e-12)
    assert max(sizes) < 25_000


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda X: X.sum(), "returned shape"),
        (lambda X: X[:1], "returned shape"),
        (lambda X: X[:, :, None], "returned shape"),
        (lambda X: X @ X.T, "same functions"),
        (lambda X: X * 1j, "real numbers"),
        (lambda X: None, "real numbers"),
        (lambda X: np.where(X > 2, np.nan, X), "NaN"),
    ],
)
def test_a_bad_result_is_refused(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fb.fit(fb.Custom(function), [1, 2, 3], [1, 2, 3])
