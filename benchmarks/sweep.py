"""Look for the worst gaps: every operation and interface, on shapes that nothing was tuned to.

python -m benchmarks.sweep [operations] [resolve] [interfaces]

Each row gives how many times as fast as its peer fastbasis is. The losses come again at the end.
"""

import io
import re
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array
import numpy as np
import pandas as pd
from sklearn.cluster import MiniBatchKMeans

import fastbasis as fb
from fastbasis.cli import main as command_line

from . import calls, peers, problems
from .families import (
    Chebyshevs,
    Gaussians,
    Levels,
    Materns,
    Powers,
    Sigmoids,
    Splines,
    SplinesAndLines,
    TensorSplines,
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
    (TensorSplines(7), 300_000, 2, "skewed"),
    (SplinesAndLines(4, 9), 300_000, 1, "uniform"),
    (Levels(1, 4), 2_000_000, 1, "sorted"),
    (Levels(3, 60), 300_000, 1, "skewed"),
]
SIZE_ONLY = ("| solve", "| merge", "| save")  # Their time does not depend on N.


def problem_of(family, n_rows, n_targets, lie):
    rng = np.random.default_rng(3)
    X = rng.uniform(-1, 1, (n_rows, family.n_inputs))
    if lie == "skewed":
        X = 2 * rng.beta(1.2, 5, X.shape) - 1
    elif lie == "sorted":
        X = X[np.argsort(X[:, 0])]
    if isinstance(family, Levels):
        X = np.floor((X + 1) / 2 * family.n_levels)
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
    """The held-out error of each alpha, and the coefficients at the best."""
    folds = [numpy_gram(family, X[k::5], y[k::5]) for k in range(5)]
    gram, rhs = map(sum, zip(*folds, strict=True))
    squares = np.full(len(alphas), np.vdot(y, y))
    for own_gram, own_rhs in folds:
        for index, alpha in enumerate(alphas):
            coef = numpy_solve(gram - own_gram, rhs - own_rhs, alpha)
            squares[index] += np.vdot(coef, own_gram @ coef - 2 * own_rhs)
    return squares / y.size, numpy_solve(gram, rhs, alphas[squares.argmin()])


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
    if isinstance(family, Levels):
        return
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


def resolutions(X):
    """A basis with something to learn, its inputs, and the usual way to learn that."""
    codes = np.floor(50 * X[:, :2])
    words = pd.DataFrame({"word": pd.Series(codes[:, 0].astype(int)).astype(str)})
    yield fb.Spline(20), X, lambda: [(column.min(), column.max()) for column in X.T]
    yield fb.Spline(20, spacing="quantile"), X, lambda: np.quantile(X, np.linspace(0, 1, 20), 0)
    yield fb.Categorical(), codes, lambda: [pd.unique(column) for column in codes.T]
    yield fb.Categorical(), words, lambda: words.word.unique()
    yield fb.Gaussian(200), X, lambda: MiniBatchKMeans(200, random_state=0).fit(X)


def sweep_resolve():
    for n_rows, n_inputs in ((100_000, 3), (2_000_000, 2), (100_000, 40)):
        X = problem_of(Powers(n_inputs, 1), n_rows, 1, "skewed").X
        for basis, inputs, peer in resolutions(X):
            shape = f"{basis!r} {type(inputs).__name__} D={inputs.shape[1]} N={n_rows:,}"
            yield "resolve", shape, *best_times(partial(basis.resolve, inputs), peer, budget=2)


def interfaces(problem):
    """The name of each call, ours, and what NumPy's user would do with the same input."""
    family, X, y = problem.family, problem.X, problem.y
    table, parquet, csv = (
        convert(problem)
        for convert in (problems.as_table(pd.DataFrame), problems.as_parquet, problems.as_csv)
    )
    basis, single = family.basis(), problems.as_float32(problem)
    model, peer_model = calls.fit(table), peers.tuned_fit(problem).answer
    holed = np.where(np.arange(len(y)) % 1000, y, np.nan)
    lazy = [dask.array.from_array(part, (250_000, -1)[: part.ndim], name=False) for part in (X, y)]
    command = ["fit", parquet.X, "--target", "y", "--basis", repr(basis), "--alpha", "0.001"]

    def numpy_fit(X, y):
        return peers.tuned_fit(problems.Problem(family, X, y))

    def columns(table):
        return table.drop(columns="y").to_numpy(), table["y"].to_numpy()

    def numpy_fit_of_complete_rows():
        complete = np.isfinite(X.sum(axis=1) + holed)
        numpy_fit(X[complete], holed[complete])

    def numpy_fit_by_dask():
        gram_of = dask.delayed(lambda X, y: peers.tuned_gram(problems.Problem(family, X, y)))
        blocks = (part.to_delayed().ravel() for part in lazy)
        gram = dask.delayed(sum)(list(map(gram_of, *blocks))).compute()
        numpy_solve(gram[:-1, :-1], gram[-1, :-1])

    readers = {
        "pandas": (table, lambda: columns(table.X)),
        "Parquet": (parquet, lambda: columns(pd.read_parquet(parquet.X))),
        "CSV": (csv, lambda: columns(pd.read_csv(csv.X, engine="pyarrow"))),
    }
    for name, (given, read) in readers.items():
        yield f"fit, {name}", partial(calls.fit, given), lambda read=read: numpy_fit(*read())
        yield (
            f"predict, {name}",
            partial(model.predict, given.X),
            lambda read=read: peer_model.predict(read()[0]),
        )
    yield "fit, float32", partial(calls.fit, single), partial(numpy_fit, single.X, single.y)
    yield "fit, estimator", partial(calls.estimator_fit, problem), partial(numpy_fit, X, y)
    yield "fit, Dask", partial(fb.fit, basis, *lazy, alpha=1e-3), numpy_fit_by_dask
    yield (
        "fit, dropping rows",
        partial(fb.fit, basis, X, holed, alpha=1e-3, missing="drop"),
        numpy_fit_of_complete_rows,
    )
    yield (
        "fit, command line",
        partial(quietly, command_line, command),
        lambda: numpy_fit(*readers["Parquet"][1]()),
    )
    yield (
        "score",
        partial(model.score, X, y),
        lambda: 1 - np.square(y - peer_model.predict(X)).mean() / y.var(),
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
        for name, ours, peer in interfaces(problems.uniform(family)(n_rows)):
            yield name, describe(family, n_rows), *best_times(ours, peer, budget=2)


def is_a_long_pass(line):
    n_rows = int(re.search(r"N=([\d,]+)", line)[1].replace(",", ""))
    return n_rows >= 100_000 and not line.startswith(SIZE_ONLY)


def main():
    sweeps = sweep_operations, sweep_resolve, sweep_interfaces
    parts = {sweep.__name__.removeprefix("sweep_"): sweep for sweep in sweeps}
    rows = []
    for part in sys.argv[1:] or parts:
        for name, shape, ours, peer in parts[part]():
            rows.append(
                (peer / ours, f"| {name} | {shape} | {1e3 * ours:.3g} ms | {peer / ours:.2f}× |")
            )
            print(rows[-1][1], flush=True)
    passes = [(ratio, line) for ratio, line in sorted(rows) if is_a_long_pass(line)]
    slower = [line for ratio, line in passes if round(ratio, 2) < 1]
    print(f"\n{len(slower)} of {len(passes)} passes over 100,000 rows or more are slower:")
    print(*slower, sep="\n")


if __name__ == "__main__":
    main()
