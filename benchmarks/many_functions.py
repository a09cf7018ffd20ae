"""Fits of very many local functions: `python -m benchmarks.many_functions FOLDER [NAME...]`."""

import argparse
import importlib.util
import resource
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from scipy.interpolate import LinearNDInterpolator

import fastbasis as fb


def best_of(count, *runs):
    """Return the least time of each run and its last result. The runs take turns."""
    seconds, results = np.full(len(runs), np.inf), [None] * len(runs)
    for _ in range(count):
        for index, run in enumerate(runs):
            start = perf_counter()
            results[index] = run()
            seconds[index] = min(seconds[index], perf_counter() - start)
    return seconds, results


def gridded(surface, X, y, is_training, count):
    """Return the time to fit and to predict the other rows with error bars, and their scores."""

    def run():
        model = fb.fit(surface, X[is_training], y[is_training], progress=False)
        return model.basis.n_functions, *model.predict(X[~is_training], return_std=True)

    [seconds], [(size, mean, std)] = best_of(count, run)
    errors = mean - y[~is_training]
    covered = np.mean(abs(errors) < 1.96 * std)
    return seconds, f"{size:,} functions, RMSE {rms(errors):.3g}, 95% intervals cover {covered:.1%}"


def rms(errors):
    return np.sqrt(np.nanmean(errors**2))


def heaton(folder):
    table = pd.read_parquet(folder / "heaton_simulated.parquet")
    is_training = table.pop("is_training").to_numpy()
    X, y = table.iloc[:, :2].to_numpy(), table.iloc[:, 2].to_numpy()
    title = "`Surface()` on Heaton's field"
    return title, is_training.sum(), *gridded(fb.Surface(), X, y, is_training, 2)


def magnetic(folder):
    """A tenth of the survey is held out, in blocks of 2 km."""
    table = pd.read_parquet(folder / "britain_magnetic.parquet")
    X = table[["longitude", "latitude"]].to_numpy(float) * [111.2 * np.cos(np.radians(55)), 111.2]
    y = table["total_field_anomaly_nt"].to_numpy(float)
    _, blocks = np.unique(X // 2 @ [1e4, 1], return_inverse=True)
    is_training = (np.random.default_rng(0).random(blocks.max() + 1) > 0.1)[blocks]
    fb.fit(fb.Surface(3000), X[::50], y[::50]).predict(X[:9], return_std=True)  # This compiles.
    seconds, scores = gridded(fb.Surface(1_000_000), X, y, is_training, 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-9
    linear = LinearNDInterpolator(X[is_training], y[is_training])(X[~is_training])
    scores += f"; {peak:.1f} GB. Linear interpolation: RMSE {rms(linear - y[~is_training]):.3g}"
    return "`Surface(1_000_000)` on the magnetic survey", is_training.sum(), seconds, scores


def tensor(folder):
    rng = np.random.default_rng(0)
    X = rng.random((100_000, 2))
    y = np.sin(9 * X[:, 0]) * np.cos(7 * X[:, 1]) + 0.3 * rng.normal(size=len(X))
    basis = fb.Spline(60).on(0) * fb.Spline(60).on(1)
    [seconds], [model] = best_of(3, lambda: fb.fit(basis, X, y, progress=False))
    return "60×60 tensor spline", len(y), seconds, f"{model.dof:.0f} dof"


def factors(folder):
    rng, n_rows = np.random.default_rng(0), 2_000_000
    table = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "y"])
    for name, n_levels in (("f", 200_000), ("g", 100)):
        table[name] = rng.integers(0, n_levels, n_rows)
        table["y"] += rng.normal(size=n_levels)[table[name]]
    table["y"] += table.a - table.b
    basis = fb.Linear().on("a", "b") + fb.Categorical().on("f", "g")
    runs = [lambda: fb.fit(basis, table, "y", progress=False).coef[:2]]
    if importlib.util.find_spec("pyfixest"):
        import pyfixest

        runs.append(lambda: pyfixest.feols("y ~ a + b | f + g", table, fixef_rm="none").coef())
    seconds, slopes = best_of(4, *runs)
    np.testing.assert_allclose(slopes[0], slopes[-1], rtol=1e-6)
    peer = f"pyfixest: {seconds[-1]:.2g} s" if len(runs) > 1 else "pyfixest is not installed"
    return "Two slopes, and factors of 200,000 and 100 levels", n_rows, seconds[0], peer


def mixed(folder):
    rng, n_rows = np.random.default_rng(0), 300_000
    table = pd.DataFrame(rng.random((n_rows, 3)), columns=["a", "b", "c"])
    table["g"] = rng.integers(0, 4000, n_rows)
    table["y"] = np.sin(6 * table.a) + table.b**2 + np.cos(9 * table.c) + rng.normal(size=n_rows)
    table["y"] += rng.normal(0, 0.5, 4000)[table.g]
    basis = fb.Spline().on("a", "b", "c") + fb.Random().on("g")
    [seconds], [model] = best_of(3, lambda: fb.fit(basis, table, "y", progress=False))
    found = f"a deviation of 0.5 is estimated as {model.random_std['Random(g)']:.3f}"
    return "Three smooths and `Random` with 4,000 levels", n_rows, seconds, found


ROWS = {row.__name__: row for row in (magnetic, heaton, tensor, factors, mixed)}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.many_functions", description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of reference data")
    parser.add_argument("names", nargs="*", default=list(ROWS), help=f"of {', '.join(ROWS)}")
    options = parser.parse_args()
    print("| Fit | N | Time | Result |\n|---|--:|--:|---|")
    for name in options.names:
        title, n_rows, seconds, result = ROWS[name](options.folder)
        print(f"| {title} | {n_rows:,} | {seconds:.2g} s | {result} |", flush=True)


if __name__ == "__main__":
    main()
