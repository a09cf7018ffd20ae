import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fastbasis.sources import check_missing, screen, weights_are_positive


@pytest.mark.parametrize("seed", range(12))
def test_dropping_keeps_exactly_the_complete_rows(read, small_chunks, seed):
    rng = np.random.default_rng(seed)
    data = np.asarray(rng.random((90, 12)), order="CF"[seed % 2])
    data[rng.random(data.shape) < 0.02] = [np.nan, np.inf][seed % 3 == 0]
    data[rng.random(90) < 0.2, 11] = 0
    X, y, w = data[:, :10], data[:, 10], data[:, 11]
    got = read(X, y, w, labels=[9] if seed > 5 else [], missing="drop")
    complete = np.isfinite(data).all(axis=1)
    keep = complete & (w != 0)
    assert_array_equal(np.c_[got.X[:, :9], got.y, got.weights], np.delete(data, 9, 1)[keep])
    assert_array_equal(np.concatenate([c.positions() for c in got.chunks]), np.flatnonzero(keep))
    assert got.dropped == np.sum(~complete & (w != 0))


def test_a_clean_chunk_is_passed_on_whole(read, small_chunks):
    (chunk,) = read(np.full((99, 2), 1e308), np.ones(99), np.ones(99)).chunks
    ((piece, dropped),) = screen(chunk, "raise")
    assert piece is chunk and dropped == 0 and weights_are_positive(chunk)


@pytest.mark.parametrize("column", ["a", "label", "y", "w", "g"])
def test_the_first_bad_row_and_its_column_are_named(read, small_chunks, column):
    table = {name: np.ones(99) for name in ["unused", "a", "label", "y", "w", "g"]}
    table["unused"][0] = table["a"][90] = table[column][43] = np.nan
    with pytest.raises(ValueError, match=rf"row 43, column '{column}'.*missing=\"drop\""):
        read(table, "y", "w", groups="g", numbers=[1], labels=[2], missing="raise")


def test_rows_of_weight_zero_are_not_there(read):
    got = read([np.nan, 1], [np.inf, 2], [0, 3], missing="raise")
    assert (got.X.tolist(), got.weights, got.dropped) == ([[1]], [3], 0)


@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_negative_weights_are_refused(read, missing):
    with pytest.raises(ValueError, match="row 1 is negative"):
        read([np.nan, 1], [1, 2], [1, -1], missing=missing)


def test_a_selection_still_names_the_original_row(read):
    x = np.where(np.arange(50) == 31, np.inf, 1)
    (chunk,) = read(np.ones(50), x).chunks
    taken = chunk.take(slice(10, None)).take(np.arange(40) > 4).take(slice(None, None, 2))
    with pytest.raises(ValueError, match="infinite value is in row 31, y"):
        list(screen(taken.take(np.array([0, 8])), "raise"))


def test_the_option_is_checked():
    assert check_missing("drop") == "drop"
    with pytest.raises(ValueError, match="'omit'"):
        check_missing("omit")


@pytest.mark.parametrize("form", ["column", "array", "dask", "stream"])
def test_offsets_and_groups_stay_with_their_rows(read, small_chunks, form):
    frame = pd.DataFrame({"x": np.arange(60.0), "y": 1.0, "w": 2.0, "g": np.arange(60) % 3})
    frame["o"] = np.where(frame.x == 41, np.nan, -frame.x)

    def opened(missing, y="y"):
        X = {"dask": dd.from_pandas(frame, 3), "stream": iter([frame[:7], frame[7:]])}
        offset = frame.o.to_numpy() if form == "array" else "o"
        roles = {"offset": offset, "groups": "g", "groups_title": "by"}
        return read(X.get(form, frame), y, "w", numbers=[0], missing=missing, **roles)

    for got in (opened("drop"), opened("drop", y=None)):
        assert got.dropped == 1 and got.weights == [2] * 59
        assert got.offsets == list(-got.X[:, 0]) and got.groups == list(got.X[:, 0] % 3)
    with pytest.raises(ValueError, match=r"row 41.*offset"):
        opened("raise")
    frame.loc[5, "g"] = np.nan
    with pytest.raises(ValueError, match=r"column 'g' \(by\)"):
        opened("raise")
