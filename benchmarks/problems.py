"""The data that both sides of a workload are given. Each maker takes a number of rows."""

import os
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from scipy.cluster.vq import kmeans2
from scipy.special import expit

import fastbasis as fb

from .families import Gaussians, Powers
from .harness import UnavailableError


@dataclass(frozen=True)
class Problem:
    basis: fb.Basis
    X: Any
    y: Any
    options: dict = field(default_factory=dict)  # These go to `fit`.
    family: Any = None  # It is the basis as the peers write it.
    held_out: tuple = ()

    def sample(self, n_rows):
        """Return the problem on this many rows, from all over the data."""
        step = max(1, len(self.y) // n_rows)
        X, y = (np.ascontiguousarray(part[::step][:n_rows]) for part in (self.X, self.y))
        return replace(self, X=X, y=y)

    def given(self, **options):
        return replace(self, options=self.options | options)


def smooth_data(n_rows, n_inputs, noise=0.1):
    """Return inputs uniform on [−1, 1] and a smooth, noisy target."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (n_rows, n_inputs))
    y = rng.normal(0, noise, n_rows)
    y += np.sin(3 * X[:, 0])
    y += X[:, -1] ** 2
    return X, y


def uniform(family, alpha=1e-3, **options):
    def make(n_rows):
        X, y = smooth_data(n_rows, family.n_inputs)
        return Problem(family.basis(), X, y, {"alpha": alpha, **options}, family)

    return make


def open_splines(n_inputs):
    """Smooth curves, for `Spline()` with no count."""

    def make(n_rows):
        rng = np.random.default_rng(0)
        X = rng.uniform(size=(n_rows, n_inputs))
        return Problem(fb.Spline(), X, np.sin(6 * X).sum(axis=1) + rng.normal(0, 0.3, n_rows))

    return make


def franke(basis, noise=0.0, **options):
    """Franke's function at scattered points of the unit square."""

    def make(n_rows):
        rng = np.random.default_rng(0)
        X = rng.uniform(size=(n_rows, 2))
        a, b = 9 * X.T
        y = 0.75 * np.exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4)
        y += 0.75 * np.exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
        y += 0.5 * np.exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
        y -= 0.2 * np.exp(-((a - 4) ** 2) - (b - 7) ** 2)
        return Problem(basis, X, rng.normal(y, noise), options)

    return make


def with_factors(n_rows, n_inputs, level_counts):
    """Return a table of inputs and factors, and a target to which each level adds an effect."""
    (X, y), rng = smooth_data(n_rows, n_inputs), np.random.default_rng(1)
    table = pd.DataFrame(X).add_prefix("x")
    for index, count in enumerate(level_counts):
        count = min(count, n_rows // 10)
        table[f"factor{index}"] = codes = rng.integers(count, size=n_rows)
        y += rng.normal(0, 0.3, count)[codes]
    return table, y


def fixed_effects(n_rows):
    basis = fb.Linear().on("x0", "x1") + fb.Categorical().on("factor0", "factor1")
    return Problem(basis, *with_factors(n_rows, 2, [200_000, 100]), {"alpha": 0})


def random_effects(n_rows):
    basis = fb.Spline(10).on("x0", "x1", "x2") + fb.Random().on("factor0")
    return Problem(basis, *with_factors(n_rows, 3, [4000]))


def binomial(n_rows):
    X, _ = smooth_data(n_rows, 6)
    chance = expit(np.sin(X * np.linspace(1, 4, 6)).sum(axis=1) / 2)
    y = np.random.default_rng(1).binomial(1, chance).astype(float)
    return Problem(fb.Spline(10), X, y, {"family": "binomial"})


def groups(n_rows):
    X, y = smooth_data(n_rows, 1)
    labels = np.random.default_rng(1).permutation(n_rows) // 1000
    return Problem(fb.Spline(10), X, y * (1 + labels % 7 / 7), {"by": labels})


def many_targets(n_rows):
    problem = uniform(Powers(2, 3), alpha=0)(n_rows)
    return replace(
        problem, y=np.random.default_rng(1).normal(problem.y[:, None], 1, (n_rows, 5000))
    )


def real(n_functions):
    """The protein table, repeated with a little jitter, and the basis that `fit` would choose."""

    def make(n_rows):
        (X, y), rng = _protein(), np.random.default_rng(0)
        rows = np.resize(rng.permutation(len(y)), n_rows)
        X, y = rng.normal(X[rows], 0.01 * X.std(axis=0)), y[rows]
        basis = fb.Gaussian(n_functions).resolve(X, y=y)
        return Problem(basis, X, y, family=Gaussians(basis.centers, np.asarray(basis.width)))

    return make


def protein_powers(degree):
    def make(n_rows):
        family = Powers(9, degree)
        return Problem(family.basis(), *_protein(), {"alpha": 0}, family).sample(n_rows)

    return make


def magnetic_gaussians(n_rows):
    X, y = _magnetic(_reference("britain_magnetic.parquet"))
    centers, _ = kmeans2(np.unique(X[::20], axis=0), 2000, iter=5, minit="points", seed=0)
    family = Gaussians(centers, 0.1)
    return Problem(family.basis(), X, y, {"alpha": 1e-3}, family).sample(n_rows)


def magnetic_surface(n_rows):
    """The survey in kilometres, without duplicates. A tenth of its 2 km blocks is held out."""
    X, y = _magnetic(_reference("britain_magnetic.parquet").drop_duplicates())
    X = X * 111.2 * np.array([np.cos(np.radians(X[:, 1].mean())), 1])
    _, blocks = np.unique(X // 2, axis=0, return_inverse=True)
    is_held = np.random.default_rng(0).random(blocks.max() + 1)[blocks] < 0.1
    return _split(fb.Surface(1_000_000), X, y, is_held).sample(n_rows)


def temperatures(n_rows):
    table = _reference("heaton_simulated.parquet")
    X, y = table[["lon", "lat"]].to_numpy(), table["temperature"].to_numpy()
    return _split(fb.Surface(), X, y, ~table["is_training"].to_numpy()).sample(n_rows)


def _split(basis, X, y, is_held):
    return Problem(basis, X[~is_held], y[~is_held], held_out=(X[is_held], y[is_held]))


def _protein():
    table = _reference("protein_casp.parquet")
    return table.drop(columns="RMSD").to_numpy(float), table["RMSD"].to_numpy(float)


def _magnetic(table):
    X, y = table[["longitude", "latitude"]], table["total_field_anomaly_nt"]
    return X.to_numpy(float), y.to_numpy(float)


def _reference(name):
    if not (folder := os.environ.get("FASTBASIS_DATA")):
        raise UnavailableError("needs FASTBASIS_DATA")
    return pd.read_parquet(Path(folder, name))


# The same problem in other forms.


def as_table(constructor):
    def convert(problem):
        columns = {f"x{d}": column for d, column in enumerate(np.array(problem.X.T, order="C"))}
        return replace(problem, X=constructor({**columns, "y": problem.y}), y="y")

    return convert


def as_parquet(problem):
    pa.parquet.write_table(as_table(pa.table)(problem).X, path := _scratch_file("parquet"))
    return replace(problem, X=path, y="y")


def as_csv(problem):
    pa.csv.write_csv(as_table(pa.table)(problem).X, path := _scratch_file("csv"))
    return replace(problem, X=path, y="y")


def as_npy(problem):
    np.save(path := _scratch_file("npy"), problem.X)
    return replace(problem, X=path)


def as_float32(problem):
    return replace(problem, X=problem.X.astype(np.float32), y=problem.y.astype(np.float32))


def in_fortran_order(problem):
    return replace(problem, X=np.asfortranarray(problem.X))


def with_weights(problem):
    return problem.given(sample_weight=np.random.default_rng(2).uniform(0.5, 1.5, len(problem.y)))


def sorted_by_first_input(problem):
    order = np.argsort(problem.X[:, 0])
    return replace(problem, X=problem.X[order], y=problem.y[order])


def _scratch_file(suffix):
    return os.path.join(_scratch().name, f"rows.{suffix}")


@cache
def _scratch():
    return TemporaryDirectory()
