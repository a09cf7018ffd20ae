"""Fit a Parquet set of several gigabytes, and a tenth of it, and report the peak memory."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastbasis as fb
from benchmarks.billion import peak_megabytes

N_INPUTS = 8
N_FILES = 20
NOISE = 0.1
BASIS = fb.Spline(10)  # Its bounds come from the data, so the files are read twice.


def write_file(path, seed, n_rows):
    """One row group of fresh random rows: the worst case for a reader that holds whole groups."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (N_INPUTS, n_rows))
    y = (X * X).sum(axis=0) + rng.normal(0, NOISE, n_rows)
    table = pa.table({f"x{d}": column for d, column in enumerate(X)} | {"y": y})
    pq.write_table(table, path, row_group_size=n_rows, use_dictionary=False)


def start_up():
    X = np.random.default_rng(0).uniform(-1, 1, (50_000, N_INPUTS))
    fb.fit(BASIS, X, X[:, 0] ** 3)
    return "imports and kernels"


def fit(files):
    model = fb.fit(BASIS, files, "y")
    return f"{model.n_rows:,} rows, two passes; noise {model.sigma:.4f}, truly {NOISE}"


def measured(work, *arguments):
    start_up()
    start = perf_counter()
    note = work(*arguments)
    return perf_counter() - start, peak_megabytes(), note


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_parquet", description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4.3, help="on disk (default: 4.3)")
    parser.add_argument("--folder", help="where to put the temporary files")
    options = parser.parse_args()
    n_rows = max(1, int(options.gigabytes * 1e9 / (8 * (N_INPUTS + 1) * N_FILES)))

    # A process for each task, so that each peak is its own.
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        files = [Path(folder, f"part{number}.parquet") for number in range(N_FILES)]
        list(pool.map(write_file, files, range(N_FILES), [n_rows] * N_FILES, chunksize=N_FILES))
        pool.submit(start_up).result()  # so that no measured process compiles
        print("| Work | Files, GB | Seconds | Peak resident, MB | |\n|---|---|---|---|---|")
        for work, some in (
            (start_up, []),
            (fit, files[: N_FILES // 10]),
            (fit, files),
        ):
            seconds, peak, note = pool.submit(measured, work, *[some] * bool(some)).result()
            size = sum(file.stat().st_size for file in some) / 1e9
            print(f"| {work.__name__} | {size:.2f} | {seconds:.1f} | {peak:.0f} | {note} |")


if __name__ == "__main__":
    main()
