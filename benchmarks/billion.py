"""Stream a billion generated points in the plane into 1,024 Gaussians, in flat memory."""

import argparse
import resource
import sys
from time import perf_counter

import numpy as np
from tqdm import tqdm

import fastbasis as fb

CHUNK = 2_000_000
NOISE = 0.1


def surface(X):
    return np.sin(3 * X[:, 0]) * (1 - X[:, 1] ** 2)


def generate(rng, n_rows):
    X = rng.uniform(-1, 1, (n_rows, 2))
    return X, surface(X) + rng.normal(0, NOISE, n_rows)


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def count(text):
    if not 1 <= (number := float(text)) < np.inf:
        raise argparse.ArgumentTypeError("give a number of 1 or more, such as 1e8")
    return int(number)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.billion", description=__doc__)
    parser.add_argument("--rows", type=count, default=10**9, help="such as 1e8 (default: 1e9)")
    n_rows = parser.parse_args().rows

    rng = np.random.default_rng(0)
    axis = np.linspace(-1, 1, 32)
    basis = fb.Gaussian(np.array([(a, b) for a in axis for b in axis]), width=1 / 16)
    fb.fit(basis, *generate(rng, min(n_rows, CHUNK)), alpha=1e-3)  # compiles the kernels
    first_peak = peak_megabytes()

    statistics = fb.Statistics(basis)
    generating = updating = 0.0
    for done in tqdm(range(0, n_rows, CHUNK), unit="chunk", disable=None, leave=False):
        start = perf_counter()
        X, y = generate(rng, min(CHUNK, n_rows - done))
        generated = perf_counter()
        statistics.update(X, y)
        generating += generated - start
        updating += perf_counter() - generated
    start = perf_counter()
    model = statistics.solve(alpha=1e-3)
    fitting = updating + perf_counter() - start

    X, _ = generate(rng, 100_000)
    error = np.sqrt(np.mean((model.predict(X) - surface(X)) ** 2))
    print(f"rows         {model.n_rows:,}, by the route {model.route!r}")
    print(f"fitting      {fitting:.1f} s, {n_rows / fitting / 1e6:.1f} M rows/s, with the solve")
    print(f"generating   {generating:.1f} s")
    print(f"peak memory  {peak_megabytes():.0f} MB resident; {first_peak:.0f} MB after one chunk")
    print(f"RMS error    {error:.1e} against the true surface")
    print(f"noise        {model.sigma:.5f} estimated, {NOISE} true")


if __name__ == "__main__":
    main()
