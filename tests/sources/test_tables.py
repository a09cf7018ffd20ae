import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from fastbasis.sources import Request, Schema, match_columns, open_source, to_seconds

DAY = dt.date(1970, 1, 3)
# Each column, its kind, and its values as they should be read.
COLUMNS = {
    "float": (pa.array([1.5, None, 2]), "number", [1.5, None, 2]),
    "int": (pa.array([-1, None, 2], pa.int16()), "number", [-1, None, 2]),
    "unsigned": (pa.array([255, 0, 2], pa.uint8()), "number", [255, 0, 2]),
    "bool": (pa.array([True, None, False]), "number", [1, None, 0]),
    "decimal": (pa.array([Decimal("0.3"), None, Decimal(2)]), "number", [0.3, None, 2]),
    "null": (pa.nulls(3), "number", [None] * 3),
    "date": (pa.array([None, DAY, DAY]), "time", [None, 172800, 172800]),
    "zoned": (pa.array([1500, None, -1], pa.timestamp("ms", "CET")), "time", [1.5, None, -0.001]),
    "nanos": (pa.array([10**9, None, 0], pa.timestamp("ns")), "time", [1, None, 0]),
    "duration": (pa.array([1, None, -1], pa.duration("ms")), "duration", [0.001, None, -0.001]),
    "clock": (pa.array([dt.time(1), None, dt.time(0, 1)]), "duration", [3600, None, 60]),
    "text": (pa.array(["b", None, "007"]), "label", ["b", None, "007"]),
    "coded": (pa.array(["b", None, "a"]).dictionary_encode(), "label", ["b", None, "a"]),
    "coded numbers": (pa.array([7, None, 3]).dictionary_encode(), "number", [7, None, 3]),
}


def as_parquet(table, folder):
    pq.write_table(table, folder / "a.parquet", row_group_size=7)
    return folder / "a.parquet"


LIBRARIES = {
    "arrow": lambda table, _: table,
    "record batch": lambda table, _: table.combine_chunks().to_batches()[0],
    "polars": lambda table, _: pl.from_arrow(table, rechunk=False),
    "pandas": lambda table, _: table.to_pandas(),
    "pandas nullable": lambda table, _: table.to_pandas().convert_dtypes(),
    "pandas objects": lambda table, _: table.to_pandas().astype(object),
    "pandas arrow": lambda table, _: table.to_pandas(types_mapper=pd.ArrowDtype),
    "dict": lambda table, _: table.to_pydict(),
    "dict of series": lambda table, _: dict(table.to_pandas()),
    "parquet": as_parquet,
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("library", LIBRARIES)
def test_every_type_reads_alike_in_every_library(read, small_chunks, tmp_path, library, name):
    column, kind, expected = COLUMNS[name]
    table = pa.table({"x": pa.chunked_array([column] * 20), "unused": [[1]] * 60}).slice(1)
    expected = (expected * 20)[1:]
    numbers = [] if kind == "label" else [0]
    got = read(LIBRARIES[library](table, tmp_path), numbers=numbers, labels=[0])
    assert got.source.schema.names == ("x", "unused") and got.source.schema.kinds[0] == kind
    assert got.labels == [expected]
    if numbers:
        assert_array_equal(got.X[:, 0], np.array(expected, float))


@pytest.mark.parametrize("library", LIBRARIES)
def test_named_roles_leave_the_inputs(read, tmp_path, library):
    table = pa.table({"w": [1, 2], "a": [3, 4], "u": [5, 6], "g": ["p", "q"], "b": [7, 8]})
    data = LIBRARIES[library](table.append_column("v", [[9, 0]]), tmp_path)
    got = read(data, ["v", "u"], "w", groups="g", numbers=[1, 0])
    assert got.source.schema.names == ("a", "b") and got.source.targets.names == ("v", "u")
    assert got.X.tolist() == [[7, 3], [8, 4]] and got.y.tolist() == [[9, 5], [0, 6]]
    assert got.weights == [1, 2] and got.groups == ["p", "q"]
    (chunk,) = got.source.chunks(Request((), ()), targets=False)
    assert chunk.targets == () and chunk.numbers == () and chunk.weights.tolist() == [1, 2]
    assert sum(chunk.n_rows for chunk in read(data, numbers=[]).chunks) == 2


def test_float_columns_are_views(read, small_chunks, rng):
    x = rng.random(3000)
    halves = pa.table({"x": pa.chunked_array([x[:1500], x[1500:]])})
    for data, n_chunks in [
        (pd.DataFrame({"x": x}, copy=False), 1),
        ({"x": x}, 1),
        (x.view([("x", float)]), 1),
        (halves, 2),
        (pl.from_arrow(halves, rechunk=False), 2),
    ]:
        got = read(data, x)
        assert len(got.chunks) == n_chunks
        assert all(np.shares_memory(chunk.numbers[0], x) for chunk in got.chunks)
        assert_array_equal(got.X, got.y)


def test_large_integer_labels_survive_nulls(read):
    values = [2**60 + 1, None, 2**60]
    for column in (pa.array(values), pl.Series(values), pd.array(values, "Int64")):
        assert read(column, labels=[0]).labels == [values]


def test_only_real_names_are_names():
    def names(X):
        return open_source(X, targets=False).schema.names

    assert names(pd.DataFrame(np.eye(2))) is None
    assert names(pd.Series([1.0])) is None and names(pl.Series([1.0])) is None
    assert names(pd.Series([1.0], name="a")) == names(pl.Series("a", [1.0])) == ("a",)


def test_pandas_own_types(read):
    assert read(pd.period_range("1970-01", periods=2, freq="M")).X.tolist() == [[0], [31 * 86400]]
    assert read(pd.cut([1, 3], [0, 2, 4]), labels=[0]).labels == [["(0, 2]", "(2, 4]"]]
    assert to_seconds(pd.Timestamp("1970-01-01 01:00:00.000000001", tz="CET")) == (1e-9, "time")
    assert to_seconds(pd.date_range("1970", periods=1, tz="CET"))[0].tolist() == [-3600]
    assert to_seconds(pd.Timedelta("1ms")) == (0.001, "duration")


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (pd.DataFrame({"a": [1], "Yield": [2]}), "yield", "Did you mean 'Yield'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [1], "more than one column named 'a'"),
        (pl.DataFrame({"a": [[1]]}), [1], "column 'a' holds complex, nested"),
        (pl.DataFrame({"a": [1], "y": ["u"]}), "y", "column 'y' holds text"),
        (pl.LazyFrame({"a": [1]}), [1], "collect"),
        ({"a": [1], "b": [1, 2]}, [1], "differ in length"),
    ],
)
def test_bad_tables_name_the_cause(read, X, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read(X, y)


def test_columns_match_by_name_or_else_by_position():
    fitted = Schema(("a", "b", "t"), ("number", "label", "time"))
    given = Schema(("t", "extra", "b"), ("number", "other", "label"))
    request = Request((2,), (1,))
    assert match_columns(fitted, given, request) == Request((0,), (2,))
    assert match_columns(fitted, Schema(None, fitted.kinds), request) == request
    with pytest.raises(ValueError, match="no column 'a'"):
        match_columns(fitted, given, Request((0,), ()))
    with pytest.raises(ValueError, match="is 1, but 3"):
        match_columns(fitted, Schema(None, ("number",)), request)
    with pytest.raises(ValueError, match="holds durations, but it held dates"):
        match_columns(fitted, Schema(("t",), ("duration",)), Request((2,), ()))
    with pytest.raises(ValueError, match="holds dates, but it held plain numbers"):
        match_columns(fitted, Schema(("a",), ("time",)), Request((0,), ()))
