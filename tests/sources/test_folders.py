"""Which files a folder or a glob stands for, and what their places add to them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal


def write(folder, *names):
    """Each file has one row, which holds the file's number."""
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"x": [number]}), folder / name)


def test_parquet_files_are_read_under_any_name(read, tmp_path):
    write(tmp_path, "000000_0", "a.parquet", "b.parquet.gzip", "c.snappy.PARQUET", "d.bin")
    (tmp_path / "README.md").write_text("About the rows")
    (tmp_path / "_SUCCESS").touch()
    for files in (tmp_path, f"{tmp_path}/[0a-d]*"):
        assert read(files).X[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_a_glob_reads_the_folders_that_it_matches_and_no_row_twice(read, tmp_path):
    write(tmp_path, "2023.parquet", "2024.parquet/part-0.parquet", "2024.parquet/part-1")
    for pattern in ("*.parquet", "**/*.parquet", "**"):
        assert read(f"{tmp_path}/{pattern}").X[:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["b.xlsx", "b.csv", "b.jsonl", "b"])
def test_a_file_that_may_hold_rows_is_never_passed_over(read, tmp_path, name):
    write(tmp_path, "a.parquet")
    (tmp_path / name).write_text("x\n1\n")
    with pytest.raises(ValueError, match=rf"{name}'.*glob"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("log", "reader"),
    [
        ("_delta_log/00000000000000000000.json", "DeltaTable"),
        ("metadata/00001-a.metadata.json", "PyIceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_with_a_log_is_left_to_its_own_reader(read, tmp_path, log, reader):
    write(table := tmp_path / "table", "data/old.parquet", "data/new.parquet", log)
    for files in (table, tmp_path, table / "data", f"{table}/**/*.parquet"):
        with pytest.raises(ValueError, match=reader):
            read(files)
    assert read(table / "data/new.parquet").X.tolist() == [[1]]


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_key_value_folders_are_columns(read, tmp_path, file_format):
    table = pa.table({"y": [1, 2, 3], "year": [999, 2024, None], "site": ["a/b", "é c", "007"]})
    root = tmp_path / "run=7"
    ds.write_dataset(
        table, root, format=file_format, partitioning=["year", "site"], partitioning_flavor="hive"
    )
    for files in (root, f"{root}/*/*/*.{file_format}", sorted(root.rglob("part*"), reverse=True)):
        got = read(files, "y", labels=[1])
        order = got.y[:, 0].argsort()
        assert got.source.schema.names == ("year", "site")
        assert_array_equal(got.X[order, 0], [999, 2024, np.nan])
        assert [got.labels[0][row] for row in order] == table["site"].to_pylist()


@pytest.mark.parametrize(
    "values",
    [
        [0.5, 1.5],
        pd.to_datetime(["2024-01-31", "2024-02-01"]).date,
        pd.to_datetime(["2024-01-31 18:00", "2024-02-01 06:30"]),
        [False, True],
    ],
)
def test_a_key_keeps_the_value_that_it_had_in_the_frame(read, tmp_path, values):
    frame = pd.DataFrame({"x": [1, 2], "key": values})
    frame.to_parquet(tmp_path, partition_cols=["key"])
    assert_array_equal(read(tmp_path).X, read(frame).X)
