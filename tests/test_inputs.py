"""Arrays of every type and layout give the plain array's fit, and bad input a clear error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb

BASIS = fb.Polynomial(2) + fb.Spline(4, 2).on(0) * fb.Linear().on(1)


def read_only(array):
    view = array.view()
    view.setflags(write=False)
    return view


def unaligned(array):
    memory = np.empty(array.nbytes + 1, np.uint8)[1:].view(np.float64).reshape(array.shape)
    memory[:] = array
    return memory


def in_records(array):
    records = np.zeros(array.shape, [("value", "f8"), ("flag", "i4")])
    records["value"] = array
    return records["value"]


FORMS = {
    "read-only": read_only,
    "big-endian": lambda array: array.astype(">f8"),
    "strided": lambda array: array.repeat(2, axis=0)[::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "unaligned": unaligned,
    "field of records": in_records,
    "masked": np.ma.masked_array,
    "list": np.ndarray.tolist,
    **{
        name: lambda array, name=name: array.astype(name)
        for name in ("int8", "uint64", "float16", "float32", "longdouble", "object")
    },
}


@pytest.fixture(scope="module", params=[60, 30_000], ids="{} rows".format)
def data(request):
    """Inputs, targets and weights that every numeric type holds exactly."""
    rng = np.random.default_rng(1)
    X, y = rng.integers(100, size=(request.param, 2)), rng.integers(100, size=request.param)
    return X.astype(float), y.astype(float), rng.integers(1, 4, request.param).astype(float)


def fit(X, y, weights=None, basis=BASIS, **options):
    return fb.fit(basis, X, y, sample_weight=weights, alpha=1.0, **options)


def assert_same(actual, expected, X):
    assert (actual.basis, actual.n_rows) == (expected.basis, expected.n_rows)
    assert_allclose(actual.predict(X), expected.predict(X), rtol=1e-8)
    assert actual.sigma == pytest.approx(expected.sigma, rel=1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_any_array_gives_the_plain_fit_and_is_left_alone(form, data):
    given = [FORMS[form](array.copy()) for array in data]
    model, plain = fit(*given), fit(*data)
    assert_same(model, plain, data[0])
    assert_array_equal(plain.predict(given[0]), plain.predict(data[0]))
    assert_array_equal(plain.basis(given[0]), plain.basis(data[0]))
    for after, before in zip(given, data, strict=True):
        assert np.array_equal(after, before)


def test_booleans_are_0_and_1(data):
    X, y, weights = data[0] > 50, data[1] > 30, data[2] > 1
    assert_same(fit(X, y, weights), fit(1.0 * X, 1.0 * y, 1.0 * weights), X)


def test_memmaps(data, tmp_path):
    for index, array in enumerate(data):
        np.save(tmp_path / f"{index}.npy", array)
    mapped = [np.load(tmp_path / f"{index}.npy", mmap_mode="r") for index in range(3)]
    assert_same(fit(*mapped), fit(*data), mapped[0])


@pytest.mark.parametrize("container", [list, iter])
def test_an_iterable_of_chunks(container, data):
    chunks = zip(*(np.split(array, [0, 7, 7, 40]) for array in data), strict=True)
    whole = fit(*data)
    assert_same(fit(container(list(chunks)), None, basis=whole.basis), whole, data[0])


def test_a_1_d_array_is_one_input(data):
    X, y, _ = data
    flat, column = (fit(x, y, basis=fb.Spline(5)) for x in (X[:, 0], X[:, :1]))
    assert_same(flat, column, X[:, 0])


def test_ten_million_singles_are_summed_as_doubles(rng):
    X = rng.integers(1000, 10_000, (10**7, 2), np.int16).astype(np.float32)
    model = fb.fit(fb.Linear(), X, X @ np.float32([3, -2]) + np.float32(7))
    assert_allclose(model.coef, [3, -2], rtol=1e-12)
    assert model.intercept == pytest.approx(7, abs=1e-8)


@pytest.mark.parametrize("which", [0, 1, 2], ids=["X", "y", "weights"])
@pytest.mark.parametrize("mark", [np.nan, np.inf, np.ma.masked], ids=["nan", "inf", "masked"])
def test_a_missing_value_is_named_or_dropped(which, mark, data):
    given = [np.ma.masked_array(a.copy()) if mark is np.ma.masked else a.copy() for a in data]
    given[which][[43, 57]] = mark
    with pytest.raises(ValueError, match=r"[Rr]ow 43\b"):
        fit(*given)
    model = fit(*given, missing="drop")
    assert model.n_dropped == 2
    assert_same(model, fit(*(np.delete(array, [43, 57], axis=0) for array in data)), data[0])


def test_columns_that_are_not_used_may_hold_anything(data):
    X, y, _ = data
    wide, basis = np.column_stack([X, np.full(len(X), np.nan)]), BASIS.on(0, 1)
    assert_allclose(fit(wide, y, basis=basis).predict(wide), fit(X, y).predict(X), rtol=1e-9)


def test_a_missing_input_predicts_nan(data):
    mean, std = fit(*data).predict([[1, 2], [np.nan, 2], [1, np.inf]], return_std=True)
    assert np.isnan(mean).tolist() == np.isnan(std).tolist() == [False, True, True]


def test_no_rows_predict_nothing(data):
    model, X = fit(*data), np.empty((0, 2))
    assert model.predict(X).shape == model.predict(X, return_std=True)[1].shape == (0,)
    assert model.gradient(X).shape == (0, 2)


@pytest.mark.parametrize("basis", [fb.Gaussian(6), fb.Spline(4), fb.Polynomial(2)], ids=repr)
def test_wild_rows_of_weight_0_are_not_there(basis, rng):
    X, y = rng.normal(size=(20, 2)), rng.normal(size=20)
    places, wild = [0, 0, 7, 20, 20], np.array([1e300, -1e9, np.nan, 50, np.inf])
    padded = np.insert(X, places, wild[:, None], axis=0), np.insert(y, places, wild)
    model = fb.fit(basis, *padded, sample_weight=np.insert(np.ones(20), places, 0))
    assert model.n_dropped == 0
    assert_same(model, fb.fit(basis, X, y), X)


@pytest.mark.parametrize("n_rows", [1, 2])
def test_too_few_rows_give_the_least_norm(n_rows):
    x, y = np.array([0.5, 2.0])[:n_rows], np.array([1.0, -3.0])[:n_rows]
    model = fb.fit(fb.Polynomial(4), x, y, alpha=0, intercept=False)
    assert_allclose(model.coef, np.linalg.pinv(x[:, None] ** [1, 2, 3, 4]) @ y, rtol=1e-10)
    assert model.rank == n_rows


GOOD = {"X": [[0, 1], [1, 0], [2, 5]], "y": [1, 2, 3]}
BAD = [
    ({"X": np.empty((0, 2)), "y": []}, "no rows"),
    ({"y": [np.nan] * 3, "missing": "drop"}, "no rows.*missing"),
    ({"sample_weight": [0, 0, 0]}, "no rows.*weight 0"),
    ({"sample_weight": [1, -1, 1]}, "negative"),
    ({"sample_weight": [1, 1]}, "sample_weight"),
    ({"sample_weight": np.ones((3, 2))}, "sample_weight"),
    ({"X": np.ones((3, 2)) * 1j}, "complex"),
    ({"y": [1j, 2, 3]}, "complex"),
    ({"X": [["a", "b"]] * 3}, "text"),
    ({"y": ["a", "b", "c"]}, "text|column"),
    ({"y": [1, 2]}, "3.*2|2.*3"),
    ({"y": None}, r"\by\b"),
    ({"y": np.ones((3, 0))}, r"\by\b"),
    ({"X": np.ones((3, 0))}, "input|column"),
    ({"X": np.ones((3, 2, 2))}, "2-D"),
    ({"X": [[0, 1], [1], [2, 5]]}, "length"),
    ({"X": 5}, r"\bX\b"),
    ({"alpha": -1}, "alpha"),
    ({"alpha": np.nan}, "alpha"),
    ({"alpha": "best"}, "alpha"),
    ({"intercept": "no"}, "intercept"),
    ({"missing": "skip"}, "missing"),
    ({"threads": 0}, "threads"),
]


@pytest.mark.parametrize("basis", [fb.Polynomial(2), fb.Spline(3)], ids=repr)
@pytest.mark.parametrize(("changes", "message"), BAD)
def test_bad_input_names_its_cause(basis, changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fb.fit(basis, **GOOD | changes)


@pytest.mark.parametrize("X", [[1, 2], [[1, 2, 3]]])
@pytest.mark.parametrize("basis", [fb.Polynomial(2), fb.Linear().on(0)], ids=repr)
def test_the_wrong_number_of_inputs_is_refused(basis, X):
    with pytest.raises(ValueError, match="but 2 were expected"):
        fb.fit(basis, **GOOD).predict(X)


@pytest.mark.parametrize("n_rows", [20, 100_000])
@pytest.mark.parametrize("alpha", [0, 1.0])
def test_powers_that_overflow_are_refused(n_rows, alpha):
    x = np.linspace(1, 2, n_rows)
    with pytest.raises(ValueError, match="overflow"):
        fb.fit(fb.Polynomial(10), 1e40 * x, x, alpha=alpha)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_chunks", [1, 40])
def test_no_answer_depends_on_a_sample_of_the_rows(seed, n_chunks):
    rng, n_rows = np.random.default_rng(seed), 400_000
    X = np.c_[1 + rng.integers(-1, 2, n_rows) * 2e-16, rng.normal(size=n_rows)]
    X[rng.choice(n_rows, 30), 0] = rng.uniform(0.5, 0.9, 30)
    y = -50 * X[:, 0] + X[:, 1] + rng.normal(0, 0.1, n_rows)
    chunks = zip(np.split(X, n_chunks), np.split(y, n_chunks), strict=True)
    model = fb.fit(fb.Linear(), chunks)
    expected = np.linalg.lstsq(np.c_[np.ones(n_rows), X], y, rcond=None)[0]
    assert_allclose(model.coef, expected[1:], rtol=1e-7)
    assert model.input_ranges[1][::2] == (X[:, 1].min(), X[:, 1].max())
