import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fastbasis.sources import Request, open_source

WRITERS = {
    ".parquet": lambda frame, path: frame.to_parquet(path, index=True),
    ".CSV": lambda frame, path: frame.to_csv(path),
    ".tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    ".csv.bz2": lambda frame, path: frame.to_csv(path),
    ".xyz.xz": lambda frame, path: frame.to_csv(path, sep=" ", index=False),
    ".dat": lambda frame, path: frame.to_csv(path, sep=" ", index=False),
    ".data": lambda frame, path: frame.to_csv(path),
    ".npy": lambda frame, path: np.save(
        path, frame.to_records(index=False, column_dtypes={"s": "U1"})
    ),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_files_join_in_order_and_by_name(read, small_chunks, tmp_path, rng, suffix):
    frame = pd.DataFrame({"a": rng.random(60), "s": rng.choice(list("pqr"), 60), "y": range(60)})
    parts = {1: frame[:0], 2: frame[:25], 3: frame[:0], 10: frame[25:].iloc[:, ::-1]}
    paths = [tmp_path / f"it's part{n}{suffix}" for n in parts]
    for part, path in zip(parts.values(), paths, strict=True):
        WRITERS[suffix](part, path)
    (tmp_path / "_SUCCESS").touch()
    for files in (paths, tmp_path, str(tmp_path / f"*{suffix}")):
        got = read(files, "y", np.arange(60), labels=[1])
        assert_array_equal(np.c_[got.X, got.y], frame[["a", "y"]])
        assert got.labels == [list(frame.s)] and got.weights == list(range(60))
        assert got.source.rereadable and got.source.n_rows == 60


def test_a_folder_is_read_without_its_logs_and_unfinished_parts(read, tmp_path):
    for number, name in enumerate(["_day=1", "_temporary/0", "_logs", ".trash", "_day=2"]):
        (folder := tmp_path / "_table" / name).mkdir(parents=True)
        (folder / "part.csv").write_text(f"x,y\n{number},1\n")
    assert_array_equal(read(tmp_path / "_table", "y").X, [[0, 1], [4, 2]])


@pytest.mark.parametrize("order", "CF")
def test_npy_files_serve_for_inputs_and_targets(read, small_chunks, tmp_path, rng, order):
    X, y = np.asarray(rng.random((70, 4)), order=order), np.arange(70)
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", y)
    got = read(tmp_path / "X.npy", str(tmp_path / "y.npy"), numbers=[3, 0, 1])
    assert_array_equal(np.c_[got.X, got.y], np.c_[X[:, [3, 0, 1]], y])
    assert got.source.targets.is_single and len(got.chunks) > 1
    # Views of the read-only mapping would keep its pages resident.
    assert all(block.flags.writeable for chunk in got.chunks for block in chunk.numbers)


def test_errors_name_the_file(read, tmp_path):
    pd.DataFrame({"x": [1, 2]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"x": [1, None]}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"row 1 of '.*b\.parquet' \(row 3 overall\), column 'x'"):
        read(tmp_path, missing="raise")
    pd.DataFrame({"z": [1]}).to_parquet(tmp_path / "c.parquet")
    with pytest.raises(ValueError, match=r"no column 'x' in '.*c\.parquet'"):
        read(tmp_path)


@pytest.mark.parametrize("n_targets", [1, 3])
def test_targets_beside_a_file_must_be_as_long(read, tmp_path, n_targets):
    (tmp_path / "a.csv").write_text("x\n1\n2\n")
    with pytest.raises(ValueError, match="lengths differ"):
        read(tmp_path / "a.csv", np.ones(n_targets))


def test_one_weight_serves_every_row(read, tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n2\n")
    assert read(tmp_path / "a.csv", None, 3).weights == read([1, 2], None, 3).weights == [3, 3]


@pytest.mark.parametrize(
    "name", ["a.npy", "a.parquet", "a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.xlsx", "no/*.csv"]
)
def test_unreadable_files_are_named(read, tmp_path, name):
    if "*" not in name:
        (tmp_path / name).write_bytes(b"not what it claims to be")
    with pytest.raises(ValueError, match=name[-4:]):
        read(tmp_path / name)


def test_pickled_arrays_are_refused(read, tmp_path):
    np.save(tmp_path / "a.npy", np.array([1], object))
    with pytest.raises(ValueError, match="Python objects"):
        read(tmp_path / "a.npy")


def test_the_reader_stops_with_its_consumer(small_chunks, tmp_path):
    def readers():
        return [t for t in threading.enumerate() if t.name.startswith("fastbasis-reader")]

    np.save(tmp_path / "a.npy", np.ones(1000))
    before = readers()
    for _ in open_source(tmp_path / "a.npy", np.ones(1000)).chunks(Request((0,), ())):
        (reader,) = set(readers()) - set(before)
        break
    assert not reader.is_alive()


def test_day_counts_do_not_pass_for_dates_in_a_later_file(read, tmp_path):
    (tmp_path / "a.csv").write_text("t,y\n1970-01-02,1\n")
    (tmp_path / "b.csv").write_text("t,y\n,2\n")
    assert_array_equal(read(tmp_path, "y").X[:, 0], [86400, np.nan])
    (tmp_path / "c.csv").write_text("t,y\n45296,3\n")
    with pytest.raises(ValueError, match=r"c\.csv', column 't' holds plain numbers"):
        read(tmp_path, "y")
