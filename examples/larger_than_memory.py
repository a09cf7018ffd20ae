"""Fit a Parquet file of any size in the same small amount of memory.

    python examples/larger_than_memory.py [ROWS]

The file takes about 25 bytes a row, in the temporary folder, and is deleted afterwards.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastbasis as fb

OFFSETS = {"field": 0.0, "roadside": 2.0, "rooftop": -1.0}
ROWS_PER_GROUP = 500_000


def readings(n_rows, rng):
    lon, lat, site = (
        rng.uniform(-5, 2, n_rows),
        rng.uniform(50, 56, n_rows),
        rng.integers(3, size=n_rows),
    )
    pm25 = 12 + 3 * np.sin(lon) * np.cos(lat) + np.take([*OFFSETS.values()], site)
    sensor = pa.DictionaryArray.from_arrays(site, [*OFFSETS])
    return pa.table({"lon": lon, "lat": lat, "sensor": sensor, "pm25": rng.normal(pm25)})


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("rows", type=int, nargs="?", default=10_000_000)
n_rows, rng = parser.parse_args().rows, np.random.default_rng(0)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "readings.parquet")
    with pq.ParquetWriter(path, readings(1, rng).schema) as writer:
        for done in range(0, n_rows, ROWS_PER_GROUP):
            writer.write_table(readings(min(ROWS_PER_GROUP, n_rows - done), rng))

    surface = fb.Spline(12).on("lon") * fb.Spline(12).on("lat")
    start = time.perf_counter()
    model = fb.fit(surface + fb.Categorical(drop_first=True).on("sensor"), path, "pm25")
    print(f"{path.stat().st_size / 1e6:,.0f} MB fitted in {time.perf_counter() - start:.1f} s\n")

print(model.summary())
