"""How the time and the traffic of a fit on a local Dask cluster change with its workers."""

import argparse
from time import perf_counter

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import fastbasis as fb

N_INPUTS = 8
N_PARTITIONS = 16
REPEATS = 2
BASIS = fb.Gaussian(np.random.default_rng(0).uniform(-1, 1, (256, N_INPUTS)), width=0.6)


def received(dask_worker):
    return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)


def load_kernels():
    X = np.random.default_rng(0).uniform(-1, 1, (20_000, N_INPUTS))
    fb.accumulate(BASIS, X, X[:, 0], threads=1)


def measure(client, n_rows):
    """The best time, and the mean bytes that the workers sent each other."""
    chunks = (n_rows // N_PARTITIONS, N_INPUTS)
    X = da.random.default_rng(0).uniform(-1, 1, (n_rows, N_INPUTS), chunks=chunks)
    X, y = client.persist([X, da.sin(3 * X[:, 0])])
    wait([X, y])
    before, times = sum(client.run(received).values()), []
    for _ in range(REPEATS):
        start = perf_counter()
        fb.fit(BASIS, X, y, alpha=1e-3, progress=False)
        times.append(perf_counter() - start)
    return min(times), (sum(client.run(received).values()) - before) / REPEATS


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dask_workers", description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--rows", type=int, nargs="+", default=[250_000, 1_000_000])
    options = parser.parse_args()
    print("| Workers | Rows | Data, MB | Seconds | Between workers, MB |\n|---|---|---|---|---|")
    for n_workers in options.workers:
        settings = {
            "threads_per_worker": 1,
            "host": "127.0.0.1",
            "dashboard_address": "127.0.0.1:0",
        }
        with LocalCluster(n_workers=n_workers, **settings) as cluster, Client(cluster) as client:
            client.run(load_kernels)
            for n_rows in options.rows:
                seconds, traffic = measure(client, n_rows)
                size = n_rows * (N_INPUTS + 1) * 8 / 1e6
                cells = (
                    n_workers,
                    f"{n_rows:,}",
                    f"{size:.0f}",
                    f"{seconds:.2f}",
                    f"{traffic / 1e6:.1f}",
                )
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
