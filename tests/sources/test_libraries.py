"""What other libraries hand over or write: wrappers, masks, indexes and rare types."""

import datetime as dt
from decimal import Decimal

import duckdb
import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb

FRAME = pd.DataFrame({"a": [3.0, 1, 2, 5], "b": [1.0, 0, 4, 2]}).assign(y=lambda f: 2 * f.a - f.b)


@pytest.fixture
def saved(tmp_path):
    def save(table, **options):
        pq.write_table(pa.table(table), tmp_path / "a.parquet", **options)
        return tmp_path / "a.parquet"

    return save


class Variable:
    """As in netCDF4, the values come with a mask, which np.asarray drops."""

    shape = (3,)

    def __array__(self, dtype=None, copy=None):
        return np.ma.masked_equal([1.0, -999, 3], -999)


class Catalogue:
    """As in astropy, a table has masked columns, and drops their masks as an array."""

    def __init__(self):
        self.columns = {"x": Variable().__array__()}

    def __getitem__(self, name):
        return self.columns[name]

    def __array__(self, dtype=None, copy=None):
        return self["x"].data.view([("x", float)])


@pytest.mark.parametrize(
    "X", [Variable(), {"x": Variable()}, Catalogue(), list(Variable().__array__()[:, None])]
)
def test_masks_survive(read, X):
    assert_array_equal(read(X).X[:, 0], [1, np.nan, 3])


@pytest.mark.parametrize(
    "wrap",
    [
        narwhals.from_native,
        lambda frame: narwhals.from_native(pl.from_pandas(frame)),
        xr.DataArray,
        xr.Dataset,
        lambda frame: ds.dataset(pa.table(frame)),
        duckdb.from_df,
    ],
)
def test_wrapped_columns_are_matched_by_name(wrap):
    model = fb.fit(fb.Linear(), FRAME, "y")
    assert_allclose(model.predict(wrap(FRAME[["b", "a"]])), FRAME.y, atol=1e-12)
    assert_allclose(fb.fit(fb.Linear(), wrap(FRAME), "y").coef, [2, -1])


def test_a_gridded_dataset_says_what_to_write():
    grid = xr.Dataset({"h": (("x", "y"), [[0.0, 1], [2, 3]])}, {"x": [0, 1], "y": [0, 1]})
    with pytest.raises(TypeError, match=r"X\.to_dataframe\(\)\.reset_index\(\)"):
        fb.fit(fb.Linear(), grid, "h")
    assert_allclose(fb.fit(fb.Linear(), grid.to_dataframe().reset_index(), "h").coef, [2, 1])


def test_a_datasets_coordinates_are_read_by_name():
    series = xr.Dataset({"a": ("t", [1, 0, 2]), "y": ("t", [3, 1, 5]), "crs": 0}, {"t": [3, 1, 5]})
    assert_allclose(fb.fit(fb.Linear(), series, "y").coef, [2])
    assert_allclose(fb.fit(fb.Linear().on("t"), series, "y").coef, [1])


def test_rows_that_were_sorted_apart_are_refused():
    X = FRAME[["a", "b"]]
    moved = X.sort_values("a")
    for inputs, y, weights in [
        (moved, FRAME.y, None),
        (X, FRAME.y, moved.a),
        (X.to_numpy(), FRAME.y, moved.a),
        ({"a": moved.a, "b": X.b}, FRAME.y.to_numpy(), None),
        (xr.DataArray(moved), xr.DataArray(FRAME.y), None),
        (narwhals.from_native(moved), FRAME.y, None),
    ]:
        with pytest.raises(ValueError, match="same labels in another order"):
            fb.fit(fb.Linear(), inputs, y, sample_weight=weights)
    assert_allclose(fb.fit(fb.Linear(), X.set_axis(list("pqrs")), FRAME.y).coef, [2, -1])


@pytest.mark.parametrize("index", [["id"], ["id", "b"]])
def test_a_saved_index_is_read_only_by_name(saved, index):
    frame = FRAME.assign(id=[7, 1, 8, 3]).set_index(index)
    for data in (path := saved(frame), ds.dataset(path), pq.read_table(path)):
        assert fb.fit(fb.Linear(), data, "y").basis.names == list(frame.columns.drop("y"))
    model = fb.fit(fb.Linear().on("a", "id"), path, "y")
    expected = fb.fit(fb.Linear().on("a", "id"), frame.reset_index(), "y")
    assert_allclose(model.predict(path), expected.predict(path))
    assert fb.fit(fb.Linear(), FRAME.a, saved(frame[["y"]])).target_names == ("y",)


def test_a_saved_series_is_fitted_on_its_named_index(saved):
    path = saved(FRAME.set_index("a")[["y"]])
    expected = fb.fit(fb.Linear(), FRAME.a, FRAME.y).predict(FRAME.a)
    assert_allclose(fb.fit(fb.Linear(), path, "y").predict(path), expected)


@pytest.mark.parametrize("frequency", ["M", "Q-JUN", "D", "h"])
def test_a_saved_period_is_its_start(read, saved, frequency):
    periods = pd.Series([pd.Period("2024-05-17", frequency), None], name="t")
    for data in (path := saved(periods.to_frame()), pq.read_table(path), ds.dataset(path)):
        assert_array_equal(read(data).X[:, 0], [periods[0].start_time.timestamp(), np.nan])


def test_sparks_dates_reach_the_year_9999(read, saved):
    last = dt.datetime(9999, 12, 31, tzinfo=dt.UTC)
    path = saved({"t": [last]}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(path).X.tolist() == [[last.timestamp()]]


def from_duckdb(values, folder):
    rows = duckdb.sql(f"select unnest([{values}]) as x")
    rows.write_parquet(str(folder / "a.parquet"))
    return rows, pa.table(rows), folder / "a.parquet"


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz", "timestamp_ns"])
def test_an_infinite_date_is_missing(read, tmp_path, kind):
    values = ", ".join(f"'{v}'::{kind}" for v in ("infinity", "-infinity", "epoch"))
    for data in from_duckdb(values, tmp_path):
        assert_array_equal(read(data).X[:, 0], [np.nan, np.nan, 0])


def test_intervals_are_durations(read, tmp_path):
    for data in from_duckdb("interval '2 days 1.5 seconds', null", tmp_path):
        assert_array_equal(read(data).X[:, 0], [172_801.5, np.nan])
    for data in from_duckdb("interval '1 month'", tmp_path):
        with pytest.raises(ValueError, match="no fixed length"):
            read(data)


@pytest.mark.parametrize("first", [10**18, 2**63 - 5, 10**30])
def test_long_integer_labels_stay_apart(read, saved, first):
    labels = [*range(first, first + 10), -1]
    decimals = pa.array(map(Decimal, labels), pa.decimal128(38, 0))
    for column in (
        labels,
        decimals,
        saved({"x": decimals}),
        pl.Series(labels, dtype=pl.Int128),
        pl.Series(decimals),
        pd.Series(labels),
        pd.Series(decimals.to_pylist()),
    ):
        assert read(column, labels=[0]).labels == [labels]


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_text(read, saved, encoding):
    path = saved({"s": ["ab", None, "ac"]}, use_dictionary=False, column_encoding=encoding)
    assert read(path, labels=[0]).labels == [["ab", None, "ac"]]
