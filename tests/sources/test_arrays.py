import datetime as dt
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastbasis.checks import require
from fastbasis.sources import find_labels, natural_labels, open_source, to_seconds

VIEWS = {
    "plain": lambda a: a,
    "float32": lambda a: a.astype(np.float32),
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda a: np.broadcast_to(a, a.shape),
}
CONVERTED = {
    "int8": lambda a: a.astype(np.int8),
    "float16": lambda a: a.astype(np.float16),
    "big-endian": lambda a: a.astype(">f8"),
    "unaligned": lambda a: np.frombuffer(b"\0" + a.tobytes(), offset=1).reshape(a.shape),
    "masked": np.ma.array,
    "objects": lambda a: a.astype(object),
    "decimals": np.vectorize(Decimal),
    "lists": lambda a: a.tolist(),
    "tuples": lambda a: [tuple(row) for row in a],
}


@pytest.fixture
def X(rng):
    return rng.integers(-100, 100, (70, 3)).astype(float)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("form", VIEWS)
def test_floats_are_one_chunk_of_views(read, small_chunks, X, form, weighted):
    given = VIEWS[form](X)
    got = read(given, X[:, 0], np.ones(70) if weighted else None, numbers=[1, 2, 0])
    (chunk,) = got.chunks
    assert [block.shape[1] for block in chunk.numbers] == [2, 1]
    assert all(np.shares_memory(block, given) for block in chunk.numbers)
    assert_array_equal(got.X, X[:, [1, 2, 0]])
    assert got.source.targets == (1, None, True)


@pytest.mark.parametrize("form", CONVERTED)
def test_other_types_are_converted_a_chunk_at_a_time(read, small_chunks, X, form):
    y, weights = X[:, :2].astype(int), np.arange(70)
    got = read(CONVERTED[form](X), y, weights, groups=weights % 3)
    assert len(got.chunks) > 1
    assert_array_equal(got.X, X)
    assert_array_equal(got.y, y)
    assert got.weights == list(weights) and got.groups == list(weights % 3)


def test_masked_values_are_missing_and_the_data_is_untouched(read):
    masked = np.ma.array([1.0, 2.0, 3.0], mask=[0, 1, 0])
    got = read(masked, numbers=[0], labels=[0])
    assert_array_equal(got.X[:, 0], [1, np.nan, 3])
    assert got.labels == [[1, None, 3]] and masked.data[1] == 2


@pytest.mark.parametrize(
    "column",
    [
        [5, -3, 5, 0],
        np.arange(-9000, 9000, 3),
        [2**62 + 1, 2**62, 7],
        np.array([-128, 127, 0], np.int8),
        np.array([2**64 - 1, 2**64 - 2], np.uint64),
        [1.0, 3.0, 1.0],
        [0.5, -0.25, 1e300],
        [True, False],
        ["b", "a", "b", ""],
        np.array(["b", "a"]),
        np.array(["b", None, "a"], object),
        np.array([4, None, 2], object),
    ],
)
def test_labels_decode_to_the_column(read, column):
    assert read(column, labels=[0]).labels == [np.asarray(column).tolist()]


def test_labels_that_are_not_finite_are_missing(read):
    got = read(np.array([2, np.nan, np.inf]), np.ones(3), labels=[0])
    assert got.labels == [[2, None, None]] and got.y.shape == (3, 1)


def test_text_becomes_numbers_only_where_nothing_is_lost():
    assert natural_labels(np.array(["10", "2"], object)).tolist() == [10, 2]
    assert natural_labels(np.array(["0.5", "2.0"], object)).tolist() == [0.5, 2]
    assert natural_labels(np.array(["007", "7"], object)).tolist() == ["007", "7"]


def test_labels_are_found_across_text_and_numbers():
    text, numbers = np.array(["7", "007", "a"], object), np.array([9, 7])
    assert find_labels(numbers, text).tolist() == [1, 1, -1]
    assert find_labels(text, numbers * 1.0).tolist() == [-1, 0]
    assert find_labels(text, text[::-1]).tolist() == [2, 1, 0]
    assert find_labels(numbers, np.array([7.0, 8, 10])).tolist() == [1, -1, -1]


def test_an_instant_is_one_float_in_every_unit(read, rng):
    ticks = rng.integers(-(4 * 10**12), 4 * 10**12, 200)
    instants = ticks.astype("M8[ms]")
    seconds = read(instants).X[:, 0]
    np.testing.assert_allclose(seconds, [float(Fraction(int(t), 1000)) for t in ticks], rtol=3e-16)
    for same in (instants.astype("M8[ns]"), instants.astype(">M8[us]"), instants.tolist()):
        assert_array_equal(read(same).X[:, 0], seconds)
        assert_array_equal(to_seconds(same)[0], seconds)


@pytest.mark.parametrize(
    ("value", "seconds", "kind"),
    [
        (3, 3, "number"),
        (np.datetime64("1970-02"), 31 * 86400, "time"),
        (dt.date(1, 1, 1), -62135596800, "time"),
        (dt.datetime(1970, 1, 1, 3, tzinfo=dt.timezone(dt.timedelta(hours=1))), 7200, "time"),
        (np.array(["NaT"], "M8[ns]"), [np.nan], "time"),
        ([dt.timedelta(milliseconds=-1), np.timedelta64(-1, "ms")], [-0.001] * 2, "duration"),
        ((np.array([10**9], "M8[ns]"), np.array([1], "M8[D]")), [[1], [86400]], "time"),
    ],
)
def test_arguments_become_seconds(value, seconds, kind):
    got = to_seconds(value)
    assert_array_equal(got[0], np.array(seconds, float), strict=True)
    assert got[1] == kind


@pytest.mark.parametrize("value", ["2020", 1j, [1, dt.timedelta(1)], np.timedelta64(1, "Y")])
def test_arguments_without_one_meaning_are_refused(value):
    with pytest.raises((TypeError, ValueError)):
        to_seconds(value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(3),), "y is missing"),
        (([(1, 2), (3, 4)],), "y is missing"),
        (((np.ones((3, 2)), np.ones(3)),), "y is missing"),
        ((np.ones(3), np.ones(4)), "y has 4 rows, but X has 3"),
        ((np.ones(3), np.ones(3), np.ones((3, 2))), "sample_weight has 2 columns"),
        ((np.ones((3, 1, 1)), np.ones(3)), "shape"),
        (([[1, 2], [3]], [1, 2]), "differ in length"),
        ((np.ones(3) * 1j, np.ones(3)), "complex"),
        ((["1", "2"], [1, 2]), "text"),
        ((np.array([1, "2"], object), [1, 2]), "row 1, column 0: '2'"),
        ((np.ones(3), "y"), "no names"),
        ((None, [1]), "must be an array"),
    ],
)
def test_bad_input_names_its_cause(read, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read(*arguments, targets=True)


def test_no_rows_give_no_chunks(read):
    assert read(np.empty((0, 2)), np.empty(0)).chunks == []
    assert open_source([], []).n_rows == 0


def test_a_missing_library_names_its_extra():
    with pytest.raises(ImportError, match=r'pip install "\.\[files\]"'):
        require("no_such_library", "files")


def test_libraries_are_imported_only_for_their_own_data(tmp_path):
    (tmp_path / "a.csv").write_text("t,s,y\n2024-01-31,a,1\n2024-02-01,b,\n")
    script = f"""
import sys
from fastbasis.sources import Request, open_source
heavy = {{"pandas", "polars", "pyarrow", "tqdm"}}
list(open_source([1, 2], [3, 4]).chunks(Request((0,), (0,))))
assert not heavy & set(sys.modules)
list(open_source({str(tmp_path / "a.csv")!r}, "y").chunks(Request((0,), (1,))))
assert heavy & set(sys.modules) == {{"pyarrow"}}
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
