"""What a basis learns from the data, and how it finds its columns afterwards."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb
from fastbasis.sources import chunk
from tests.bases.table import rows

LEARNERS = [
    fb.Gaussian(15),
    fb.Radial("matern52", 15),
    fb.Sigmoid(4),
    fb.Spline(5),
    fb.Spline(5, spacing="quantile"),
    fb.Polynomial(3, family="legendre"),
]


@pytest.fixture
def table():
    return pd.DataFrame({"a": [0.0, 1, 2], "b": [10.0, 30, 20], "c": [5.0, 7, 6]})


@pytest.mark.parametrize("basis", LEARNERS, ids=repr)
@pytest.mark.parametrize("on_grid", [False, True])
def test_units_and_origins_change_no_function(basis, on_grid):
    X = np.indices((20, 20)).reshape(2, -1).T if on_grid else rows(400, seed=0)[:, :2]
    moved = X * [1e-12, 86400] + [3e-11, 1.7e9]
    assert_allclose(basis.resolve(moved)(moved), basis.resolve(X)(X), atol=1e-7)


def test_chunking_and_rows_of_weight_0_change_no_sample(monkeypatch, tmp_path, rng):
    X = rows(300_000, seed=0)
    basis = fb.Gaussian(8).on(0, 1) + fb.Spline(spacing="quantile").on(2) + fb.Categorical().on(3)
    whole = basis.resolve(X)
    paths = [tmp_path / f"{index}.npy" for index in range(4)]
    for path, part in zip(paths, np.split(X, [1, 8193, 140_000]), strict=True):
        np.save(path, part)
    assert basis.resolve(paths) == whole
    places = rng.integers(len(X), size=999)
    monkeypatch.setattr(chunk, "CHUNK_BYTES", 333_333)
    padded, weights = np.insert(X, places, 99, axis=0), np.insert(np.ones(len(X)), places, 0)
    assert basis.resolve(padded, weights) == whole


def test_sorted_rows_are_sampled_from_end_to_end(rng):
    X = np.column_stack([np.linspace(0, 1, 100_000), rng.uniform(size=100_000)])
    assert_allclose(fb.Gaussian(30).resolve(X).centers.mean(axis=0), 0.5, atol=0.05)


def test_dropped_rows_set_no_bounds():
    X, y = [[0, 1], [1, 2], [2, 4], [9, np.nan], [-9, 0]], [1, 2, 3, 4, np.nan]
    model = fb.fit(fb.Spline(3).on(0) + fb.Linear().on(1), X, y, missing="drop")
    assert_array_equal(model.basis.parts[0].knots, [0, 1, 2])


@pytest.mark.parametrize("basis", [*LEARNERS, fb.Categorical(), fb.Gaussian([0, 1])], ids=repr)
def test_nothing_is_learnt_from_a_call_or_a_stream(basis):
    for attempt in (
        lambda: basis([0, 1]),
        lambda: fb.Statistics(basis),
        lambda: fb.fit(basis, iter([([0, 1], [0, 1])])),
    ):
        with pytest.raises(ValueError, match=r"give them explicitly, or call basis\.resolve\(X\)"):
            attempt()


@pytest.mark.parametrize(("X", "weights"), [([], None), ([np.nan], None), ([1, 2], [0, 0])])
def test_resolving_on_no_rows_is_refused(X, weights):
    with pytest.raises(ValueError, match="no rows"):
        fb.Spline().resolve(X, weights)


def test_the_number_of_inputs_is_free_until_it_is_resolved():
    basis = fb.Polynomial(2)
    assert [basis(np.ones((1, count))).shape[1] for count in (1, 3, 1)] == [2, 9, 2]
    for name in ("n_functions", "names", "exponents"):
        with pytest.raises(ValueError, match="resolve"):
            getattr(basis, name)
    with pytest.raises(ValueError, match="number of inputs is 3"):
        basis.resolve(np.ones((1, 2)))(np.ones((1, 3)))


def test_names_say_what_each_function_is(table):
    basis = (
        fb.Constant()
        + fb.Polynomial(2, family="chebyshev").on("a")
        + fb.Fourier(1, 7).on("b") * fb.Spline(2, 1).on("a")
        + fb.Gaussian(1).on("a", "c")
        + fb.Custom(np.sqrt).on("b")
    )
    waves = [f"{wave}1(b) * spline{index}(a)" for wave in ("cos", "sin") for index in (0, 1)]
    expected = ["1", "T1(a)", "T2(a)", *waves, "gaussian0(a, c)", "sqrt(b)[0]"]
    assert basis.resolve(table).names == expected


def test_names_that_repeat_are_numbered():
    seasons = (fb.Fourier(1, 7) + fb.Fourier(1, 365)).on("t")
    assert seasons.names == ["cos1(t)", "sin1(t)", "cos1(t) #2", "sin1(t) #2"]


def test_a_resolved_basis_prints_briefly():
    assert repr(fb.Spline(8).resolve([0, 1 / 3])) == "Spline(<8 values>, bounds=(0.0, 0.33333333))"


def test_names_need_no_data_if_the_columns_are_given():
    assert fb.Linear().on("p", "q").names == ["p", "q"]
    assert fb.Linear().on(2, 0).names == ["x2", "x0"]
    for basis in (fb.Linear().on(-1), fb.Linear().on("p") + fb.Linear().on(0)):
        with pytest.raises(ValueError, match="resolve"):
            _ = basis.names


def test_on_moves_a_resolved_basis_to_other_columns(table):
    spline = fb.Spline(3).resolve(table[["a"]])
    assert_array_equal(spline.on("c")(table), spline(table["c"].to_numpy()))
    assert spline.on("c").resolve(table).names[0] == "spline0(c)"


def test_on_keeps_the_names_that_a_basis_was_resolved_on(table):
    linear = fb.Linear().resolve(table[["a", "b"]])
    for columns in (["b", "a"], ["c", "b", "a"]):
        assert_array_equal(linear.on(*columns)(table), table[["a", "b"]])
    with pytest.raises(ValueError, match=r"'b', which \.on\(\.\.\.\) leaves out"):
        linear.on("a")(table)


def test_bases_from_different_tables_combine(table):
    left = fb.Linear().on(0).resolve(table[["b", "a"]])
    right = fb.Linear().resolve(table[["c"]])
    assert_array_equal((left + right)(table[["c", "b"]]), table[["b", "c"]])


def test_replace_reaches_through_on():
    assert fb.Spline(9).on("a").replace(degree=1) == fb.Spline(9, 1).on("a")
    assert fb.Spline(9).on("a").replace(columns=["b"]) == fb.Spline(9).on("b")


def test_grouping_and_spelling_do_not_affect_equality():
    a, b, c = fb.Linear(), fb.Fourier(1, 2), fb.Gaussian([0, 1], 1)
    assert (a + b) + c == a + (b + c) == sum([a, b, c]) != b + a + c
    assert (a * b) * c == a * (b * c) != a + b + c
    assert c == fb.Gaussian(np.array([[-0.0], [1]], np.float32), [1.0])


def test_a_basis_keeps_its_own_copy_of_an_array():
    centers = np.array([0.0, 1.0])
    basis = fb.Gaussian(centers, 1)
    centers += 5
    assert basis == fb.Gaussian([0, 1], 1)
