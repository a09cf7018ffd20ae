"""Look for the worst gaps: every operation and interface, on shapes that nothing was tuned to.

python -m benchmarks.sweep [operations] [interfaces]

Each row gives how many times as fast as its peer fastbasis is. The worst come again at the end.
"""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import fastbasis as fb

from . import calls, peers, problems
from .families import (
    Chebyshevs,
    Gaussians,
    Materns,
    Powers,
    Sigmoids,
    Splines,
    Waves,
    scattered,
)
from .timing import best_times

# The family, N, the number of targets, and how the inputs lie.
SHAPES = [
    (Powers(1, 3), 100, 1, "uniform"),
    (Powers(3, 1), 10_000_000, 1, "uniform"),
    (Powers(1, 5), 2_000_000, 1, "sorted"),
    (Powers(5, 3), 300_000, 1, "skewed"),
    (Powers(4, 2), 200_000, 50, "uniform"),
    (Powers(200, 1), 100_000, 3, "skewed"),
    (Chebyshevs(2, 11), 200_000, 1, "skewed"),
    (Gaussians(scattered(7, 1), 0.3), 1_000_000, 1, "sorted"),
    (Gaussians(scattered(150, 2), 0.2), 100_000, 1, "skewed"),
    (Gaussians(scattered(90, 200), 8.0), 100_000, 1, "uniform"),
    (Gaussians(scattered(330, 5), 0.5), 100_000, 12, "sorted"),
    (Gaussians(scattered(4000, 15), 0.8), 8_192, 1, "uniform"),
    (Materns(scattered(45, 3), 0.7), 300_000, 1, "skewed"),
    (Sigmoids(3, 11, 0.2), 300_000, 1, "skewed"),
    (Waves(1, 2), 3_000_000, 1, "sorted"),
    (Splines(1, 9), 1_000_000, 1, "sorted"),
    (Splines(5, 33), 200_000, 1, "skewed"),
    (Splines(3, 12), 200_000, 50, "uniform"),
    (Splines(60, 5), 100_000, 1, "uniform"),
]
SIZE_ONLY = ("| solve", "| merge", "| save")  # Their time does not depend on N.


def problem_of(family, n_rows, n_targets, lie):
    rng = np.random.default_rng(3)
    X = rng.uniform(-1, 1, (n_rows, family.n_inputs))
    if lie == "skewed":
        X = 2 * rng.beta(1.2, 5, X.shape) - 1
    elif lie == "sorted":
        X = X[np.argsort(X[:, 0])]
    y = np.cos(2 * X[:, :1]) + rng.normal(0, 0.3, (n_rows, n_targets))
    return problems.Problem(family, X, y)


def numpy_gram(family, X, y):
    gram, rhs = 0, 0
    for rows, F in peers.panels(family, X):
        gram, rhs = gram + F[:-1] @ F[:-1].T, rhs + F[:-1] @ y[rows]
    return gram, rhs


def numpy_solve(gram, rhs, alpha=1e-3):
    return np.linalg.solve(peers.penalised(gram, alpha), rhs)


def numpy_predict(family, coef, X, inverse=None):
    mean, std = np.empty((2, len(X), coef.shape[1]))
    for rows, F in peers.panels(family, X):
        np.matmul(F[:-1].T, coef, out=mean[rows])
        if inverse is not None:
            std[rows] = np.sqrt(1 + np.einsum("mn,mn->n", inverse @ F[:-1], F[:-1]))[:, None]


def numpy_cross_validate(family, X, y, alphas):
    folds = [numpy_gram(family, X[k::5], y[k::5]) for k in range(5)]
    gram, rhs = map(sum, zip(*folds, strict=True))
    for own_gram, own_rhs in folds:
        for alpha in alphas:
            own_gram @ numpy_solve(gram - own_gram, rhs - own_rhs, alpha)


def operations(problem, folder):
    """The name of each operation, our call, and tuned NumPy's."""
    family, X, y, alphas = problem.family, problem.X, problem.y, [1e-3, 1e-1, 10]
    basis, file = family.basis(), Path(folder, "saved")
    statistics, (gram, rhs) = fb.accumulate(basis, X, y), numpy_gram(family, X, y)
    model, coef = statistics.solve(1e-3), numpy_solve(gram, rhs)
    some = X[: max(100, 20_000_000 // family.n_functions)]

    def stream():
        calls.stream(problem, chunk=7_001)

    def numpy_fit():
        numpy_solve(*numpy_gram(family, X, y))

    def numpy_design():
        family.fill(np.ascontiguousarray(some.T), np.empty((family.n_functions, len(some))))

    def numpy_save_and_load():
        np.savez(file, gram, rhs)
        dict(np.load(f"{file}.npz"))

    def save_and_load():
        statistics.save(file)
        fb.load(file)

    yield "fit", lambda: calls.fit(problem), numpy_fit
    yield "predict", lambda: model.predict(X), lambda: numpy_predict(family, coef, X)
    yield "basis(X)", lambda: basis(some), numpy_design
    yield "solve", lambda: statistics.solve(1e-3), lambda: numpy_solve(gram, rhs)
    yield (
        "merge",
        lambda: statistics + statistics,
        lambda: gram + gram,
    )
    yield "save, load", save_and_load, numpy_save_and_load
    if family.n_functions > 1000:
        return
    inverse = np.linalg.inv(peers.penalised(gram, 1e-3))
    yield "update", stream, numpy_fit
    yield (
        "return_std",
        lambda: model.predict(X, True),
        lambda: numpy_predict(family, coef, X, inverse),
    )
    yield (
        "cross_validate",
        lambda: fb.cross_validate(basis, X, y, alphas=alphas),
        lambda: numpy_cross_validate(family, X, y, alphas),
    )
    few = X[: 2_000_000 // (family.n_inputs * y.shape[1])]
    differences = range(family.n_inputs + 1)
    yield (
        "gradient",
        lambda: model.gradient(few),
        lambda: [numpy_predict(family, coef, few) for _ in differences[:9]],
    )


def describe(family, n_rows):
    return f"{type(family).__name__} D={family.n_inputs} M={family.n_functions} N={n_rows:,}"


def sweep_operations():
    with TemporaryDirectory() as folder:
        for family, n_rows, n_targets, lie in SHAPES:
            shape = f"{describe(family, n_rows)} K={n_targets} {lie}"
            for name, ours, peer in operations(problem_of(family, n_rows, n_targets, lie), folder):
                own, theirs = best_times(ours, peer, budget=2)
                if name == "gradient":  # The peer is forward differences, of which nine were run.
                    theirs *= max(1, (family.n_inputs + 1) / 9)
                yield name, shape, own, theirs


def interfaces(problem):
    """The name of each interface, our fit through it, and how NumPy's user gets the arrays."""
    import dask.array

    from fastbasis.cli import main

    def columns(table):
        return table.drop(columns="y").to_numpy(), table["y"].to_numpy()

    table, parquet, csv = (
        convert(problem)
        for convert in (problems.as_table(pd.DataFrame), problems.as_parquet, problems.as_csv)
    )
    basis, single = problem.family.basis(), problems.as_float32(problem)
    lazy = dask.array.from_array(problem.X, chunks=(250_000, -1), name=False)
    lazy_y = dask.array.from_array(problem.y, chunks=250_000, name=False)
    command = ["fit", parquet.X, "--target", "y", "--basis", repr(basis), "--alpha", "0.001"]
    yield "float32", lambda: calls.fit(single), lambda: (single.X.astype(float), single.y)
    yield "pandas", lambda: calls.fit(table), lambda: columns(table.X)
    yield "Parquet", lambda: calls.fit(parquet), lambda: columns(pd.read_parquet(parquet.X))
    yield "CSV", lambda: calls.fit(csv), lambda: columns(pd.read_csv(csv.X, engine="pyarrow"))
    yield "estimator", lambda: calls.estimator_fit(problem), lambda: (problem.X, problem.y)
    yield "Dask", lambda: fb.fit(basis, lazy, lazy_y, alpha=1e-3), lambda: (problem.X, problem.y)
    yield (
        "command line",
        lambda: quietly(main, command),
        lambda: columns(pd.read_parquet(parquet.X)),
    )


def quietly(function, *arguments):
    with redirect_stdout(io.StringIO()):
        function(*arguments)


def sweep_interfaces():
    for family, n_rows in (
        (Powers(2, 3), 100_000),
        (Powers(3, 5), 1_000_000),
        (Splines(4, 27), 500_000),
    ):
        problem = problems.uniform(family)(n_rows)
        shape = describe(family, n_rows)
        for name, ours, arrays in interfaces(problem):
            peer = lambda: peers.tuned_fit(problems.Problem(family, *arrays()))  # noqa: B023, E731
            yield f"fit, {name}", shape, *best_times(ours, peer, budget=2)


def main():
    parts = {"operations": sweep_operations, "interfaces": sweep_interfaces}
    rows = []
    for part in sys.argv[1:] or parts:
        for name, shape, ours, peer in parts[part]():
            rows.append(
                (peer / ours, f"| {name} | {shape} | {1e3 * ours:.3g} ms | {peer / ours:.2f}× |")
            )
            print(rows[-1][1], flush=True)
    passes = [
        line for _, line in sorted(rows) if not line.startswith(SIZE_ONLY) and "N=100 " not in line
    ]
    print("\nThe worst passes over 100,000 rows or more:", *passes[:12], sep="\n")


if __name__ == "__main__":
    main()
