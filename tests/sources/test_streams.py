import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastbasis.sources import Request, open_source


@pytest.mark.parametrize("container", [list, iter])
def test_chunks_join_and_empty_ones_change_nothing(read, rng, container):
    X, y, w = rng.random((9, 2)), rng.random(9), rng.random(9)
    chunks = [([], []), (X[:4], y[:4], w[:4]), ([], []), [X[4:], y[4:], w[4:]]]
    got = read(container(chunks), targets=True)
    assert_array_equal(np.c_[got.X, got.y, got.weights], np.c_[X, y, w])
    assert not got.source.rereadable and got.source.n_rows is None


def test_later_chunks_are_matched_by_name(read):
    frame = pd.DataFrame({"a": [1], "b": [2], "u": [3], "v": [4]})
    got = read([(frame, ["u", "v"]), (frame.iloc[:, ::-1], ["v", "u"])], targets=True)
    assert got.X.tolist() == [[1, 2]] * 2 and got.y.tolist() == [[3, 4]] * 2


def test_tables_stream_with_a_named_target(read):
    table = pa.table({"a": [1, 2, 3], "y": [4, 5, 6]})
    for chunks in (table.to_reader(2), table.to_batches(2), iter([table.to_pandas()])):
        assert read(chunks, "y").y.tolist() == [[4], [5], [6]]


def test_inputs_alone_stream_for_prediction(read):
    assert read(iter([np.ones((1, 2)), [[2, 3], [4, 5]]])).X.tolist() == [[1, 1], [2, 3], [4, 5]]
    assert read([(np.ones(1), np.ones(1))]).y is None


def test_a_chunk_is_not_drawn_before_the_last_is_used():
    def refilled(buffer):
        for value in range(3):
            buffer[:] = value
            yield buffer, buffer

    chunks = open_source(refilled(np.empty(2))).chunks(Request((0,), ()))
    assert [chunk.numbers[0][0, 0] for chunk in chunks] == [0, 1, 2]


def test_a_second_reading_is_refused(read):
    source = read(iter([([1], [2])]), targets=True).source
    with pytest.raises(ValueError, match="only once"):
        next(source.chunks(Request((0,), ())))


@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        ([], "no chunks"),
        ([np.ones((2, 2))], "y is missing"),
        ([([[1, 2]], [1]), ([[1, 2, 3]], [1])], "columns in chunk 1 is 3"),
        ([([1], [1]), ([1], [[1, 2]])], "targets in chunk 1 is 2"),
        ([([1], [1]), ([1], [1, 2])], "chunk 1"),
        ([([1], [1]), ([1, np.nan], [1, 2])], r"row 1 of chunk 1 \(row 2 overall\)"),
    ],
)
def test_bad_streams_name_the_chunk(read, chunks, message):
    with pytest.raises(ValueError, match=message):
        read(iter(chunks), targets=True, missing="raise")
