"""Tables, dates and labels, from `fit` to `predict`."""

import tracemalloc
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbasis as fb

LIBRARIES = {"dict": dict, "pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
BASIS = fb.Linear().on("a", "day", "wait") + fb.Categorical(drop_first=True).on("site")


@pytest.fixture(params=LIBRARIES)
def make(request):
    return LIBRARIES[request.param]


@pytest.fixture
def columns(rng):
    return {
        "a": rng.integers(100, size=200).astype(np.int8),
        "day": np.datetime64("2024-01-01", "ms") + rng.integers(400, size=200).astype("m8[D]"),
        "wait": rng.integers(5000, size=200).astype("m8[ms]"),
        "site": rng.choice(["n", "s", "w"], 200).tolist(),
        "w": rng.uniform(1, 2, 200),
        "y": rng.normal(size=200),
    }


def test_coefficients_are_per_unit_second_and_level(make, columns):
    days, site = (columns["day"] - columns["day"][0]) / np.timedelta64(1, "D"), columns["site"]
    indicators = np.array(site)[:, None] == ["s", "w"]
    design = np.c_[np.ones(200), columns["a"], days, columns["wait"].astype(float), indicators]
    root = np.sqrt(columns["w"])
    expected = np.linalg.lstsq(design * root[:, None], columns["y"] * root)[0]
    model = fb.fit(BASIS, make(columns), "y", sample_weight="w")
    assert_allclose(model.coef, expected[1:] / [1, 86400, 1e-3, 1, 1], rtol=1e-8)
    assert_allclose(model.predict(make(columns)), design @ expected, atol=1e-10)


def test_columns_are_matched_by_name(make, rng):
    a, b = rng.normal(size=(2, 50))
    forward, backward = make({"a": a, "b": b}), make({"b": b, "extra": a, "a": a})
    statistics = fb.Statistics(fb.Linear()).update(forward, a - 2 * b).update(backward, a - 2 * b)
    assert_allclose(statistics.solve().coef, [1, -2])
    assert_allclose(statistics.solve().predict(backward), a - 2 * b)
    with pytest.raises(ValueError, match="no column 'b'"):
        statistics.update(make({"a": a, "c": b}), a)
    other = fb.Statistics(fb.Linear()).update(make({"b": b, "a": a}), a - 2 * b)
    assert_allclose((statistics + other).solve().coef, [1, -2])


def test_one_instant_gives_one_prediction(columns):
    basis = (fb.Spline(6) + fb.Fourier(2, timedelta(days=365.25))).on("day")
    model = fb.fit(basis, {"day": columns["day"]}, columns["y"])
    day = np.array(["2024-06-01", "NaT"], "M8[D]")
    utc = pd.Series(day.astype("M8[s]"), name="day").dt.tz_localize("UTC")
    expected = model.predict({"day": day})
    assert np.isfinite(expected[0]) and np.isnan(expected[1])
    for same in (
        day.astype("M8[ns]"),
        day.tolist(),
        utc.dt.tz_convert("Asia/Kolkata"),
        pl.Series("day", day),
        pa.table({"day": utc.dt.tz_convert("America/Lima")}),
    ):
        assert_array_equal(model.predict(same), expected)


def test_a_period_on_dates_needs_a_unit(make, columns):
    with pytest.raises(ValueError, match=r"timedelta\(days=365.25\)"):
        fb.fit(fb.Fourier(1, 365.25).on("day"), make(columns), "y")


@pytest.mark.parametrize(
    ("name", "gap"),
    [("day", np.datetime64("NaT", "s")), ("site", None), ("y", np.inf), ("w", np.nan)],
)
def test_a_missing_value_is_named_or_dropped(make, columns, name, gap):
    rest = {key: np.delete(values, 17) for key, values in columns.items()}
    columns[name][17], columns["unused"] = gap, np.full(200, np.nan)
    with pytest.raises(ValueError, match=f"row 17, column '{name}'"):
        fb.fit(BASIS, make(columns), "y", sample_weight="w")
    model = fb.fit(BASIS, make(columns), "y", sample_weight="w", missing="drop")
    assert (model.n_rows, model.n_dropped) == (199, 1)
    assert_allclose(model.coef, fb.fit(BASIS, rest, "y", sample_weight="w").coef, rtol=1e-8)


def test_a_bad_row_late_in_a_stream_changes_nothing(make, rng):
    x = rng.normal(size=5000)
    statistics = fb.Statistics(fb.Polynomial(2)).update(make({"x": x, "y": x}), "y")
    before, spoiled = statistics.gram, np.where(np.arange(5000) == 4321, np.nan, x)
    chunks = (make({"x": values, "y": values * 0}) for values in (x, x[:0], spoiled))
    with pytest.raises(ValueError, match=r"row 4321 of chunk 2 \(row 9321 overall\), column 'x'"):
        statistics.update(chunks, "y")
    assert statistics.n_rows == 5000
    assert_array_equal(statistics.gram, before)


def test_a_table_is_not_copied_whole(make):
    values = np.arange(8_000_000, dtype=np.int32)
    table, basis = make({"a": values, "b": values % 7, "y": values * 2}), fb.Linear()
    fb.fit(basis, table, "y")  # so that no kernel is loaded below
    tracemalloc.start()
    try:
        model = fb.fit(basis, table, "y")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * len(values)  # one of the three columns, as floats
    assert_allclose(model.coef, [2, 0], atol=1e-6)


@pytest.mark.parametrize("name", ["t", None])
def test_a_time_without_its_zone_is_refused(tmp_path, name):
    times = pd.Series(pd.date_range("2024-07-01", periods=48, freq="h", tz="America/New_York"))
    times, hours = times.rename(name), np.arange(48.0)
    fb.fit(fb.Linear(), times, hours).save(tmp_path / "model.fb")
    model, local = fb.load(tmp_path / "model.fb"), times.dt.tz_localize(None)
    assert_allclose(model.predict(times.dt.tz_convert("Asia/Tokyo")), hours, atol=1e-6)
    for naive in (local, local.to_numpy(), local.tolist(), pl.from_pandas(local), pa.array(local)):
        with pytest.raises(ValueError, match=r"no time zone.*America/New_York"):
            model.predict(naive)
    with pytest.raises(ValueError, match="no time zone"):
        fb.accumulate(fb.Linear(), times, hours).update(local, hours)


def test_a_files_offset_from_utc_counts_as_a_zone(tmp_path):
    (path := tmp_path / "a.csv").write_text("t,y\n2024-07-01T00:00-04,0\n2024-07-01T01:00-04,1\n")
    with pytest.raises(ValueError, match="no time zone"):
        fb.fit(fb.Linear(), path, "y").predict({"t": [np.datetime64("2024-07-01T02:00")]})


GRADES = ["low", "mid", "high"]


def test_given_levels_keep_their_order(tmp_path):
    model = fb.fit(fb.Categorical(GRADES, drop_first=True), ["high", "low", "mid"], [9, 1, 3])
    model.save(tmp_path / "model.fb")
    assert_allclose([model.intercept, *fb.load(tmp_path / "model.fb").coef], [1, 2, 8])
    assert fb.Categorical(set(GRADES)).levels == ("high", "low", "mid")


def test_an_ordered_categorical_keeps_its_order(tmp_path, monkeypatch):
    monkeypatch.setattr("fastbasis.sources.chunk.CHUNK_BYTES", 16)
    labels, order = ["high", "high", "mid", "high", "low"], ["unused", *GRADES]
    frame = pd.DataFrame({"g": pd.Categorical(labels, order, ordered=True)})
    enum = pl.DataFrame({"g": pl.Series(labels, dtype=pl.Enum(order))})
    frame.to_parquet(tmp_path / "pandas.parquet", row_group_size=2)
    enum.write_parquet(tmp_path / "polars.parquet", row_group_size=2)
    for data in (frame, enum, pa.table(frame), pa.table(enum), *tmp_path.iterdir()):
        assert fb.Categorical().resolve(data).levels == tuple(GRADES), data
    assert fb.Categorical().resolve(pd.Categorical([1, 3], [3, 1], ordered=True)).levels == (3, 1)
    assert fb.Categorical().resolve(pd.Categorical(labels, order)).levels == ("high", "low", "mid")


def test_files_may_hold_parts_of_an_order_but_not_contradict_it(tmp_path):
    def save(name, *order):
        pd.DataFrame({"g": pd.Categorical(order, order, ordered=True)}).to_parquet(tmp_path / name)

    save("a.parquet", "mid", "high")
    save("b.parquet", "low", "mid")
    assert fb.Categorical().resolve(tmp_path).levels == tuple(GRADES)
    save("c.parquet", "high", "low")
    with pytest.raises(ValueError, match="order the categories of column 'g' differently"):
        fb.Categorical().resolve(tmp_path)


def test_long_integers_are_levels_of_their_own(tmp_path):
    labels = [10**19 + n for n in range(10)] + [-1]
    fb.fit(fb.Categorical(), labels, range(11)).save(tmp_path / "model.fb")
    assert_allclose(fb.load(tmp_path / "model.fb").predict(labels), range(11), atol=1e-9)
