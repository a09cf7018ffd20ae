"""The data that both sides of a benchmark are given."""

import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from scipy.cluster.vq import kmeans2

from .families import Gaussians, Powers


class UnavailableError(Exception):
    """A workload needs a data set or a program that is not here."""


@dataclass(frozen=True)
class Problem:
    family: Any
    X: Any
    y: Any
    alpha: float | str = 1e-3
    weights: Any = None

    def spread(self, n_rows):
        """The positions of about this many rows, from all over the data."""
        return slice(None, None, max(1, len(self.y) // n_rows))

    def sample(self, n_rows):
        rows = self.spread(n_rows)
        X, y = (np.ascontiguousarray(part[rows][:n_rows]) for part in (self.X, self.y))
        return replace(self, X=X, y=y)


def uniform(family, alpha=1e-3):
    """A maker of problems with inputs uniform on [−1, 1] and a smooth, noisy target."""

    def make(n_rows):
        rng = np.random.default_rng(0)
        X = rng.uniform(-1, 1, (n_rows, family.n_inputs))
        y = rng.normal(0, 0.1, n_rows)
        y += np.sin(3 * X[:, 0])
        y += X[:, -1] ** 2
        return Problem(family, X, y, alpha)

    return make


def protein(degree):
    def make(n_rows):
        X, y = _reference("protein_casp.parquet", [f"F{i}" for i in range(1, 10)], "RMSD")
        return Problem(Powers(9, degree), X, y, alpha=0).sample(n_rows)

    return make


def magnetic(n_rows):
    X, y = _reference(
        "britain_magnetic.parquet", ["longitude", "latitude"], "total_field_anomaly_nt"
    )
    centers, _ = kmeans2(np.unique(X[::20], axis=0), 2000, iter=5, minit="points", seed=0)
    return Problem(Gaussians(centers, 0.1), X, y).sample(n_rows)


def _reference(name, inputs, target):
    if not (folder := os.environ.get("FASTBASIS_DATA")):
        raise UnavailableError("needs FASTBASIS_DATA")
    table = pa.parquet.read_table(Path(folder, name)).to_pandas()
    return table[inputs].to_numpy(float), table[target].to_numpy(float)


# The same problem in other forms.


def as_table(constructor):
    def convert(problem):
        columns = {f"x{d}": column for d, column in enumerate(np.array(problem.X.T, order="C"))}
        return replace(problem, X=constructor({**columns, "y": problem.y}), y="y")

    return convert


def as_parquet(problem):
    return _as_file(problem, "parquet", pa.parquet.write_table)


def as_csv(problem):
    return _as_file(problem, "csv", pa.csv.write_csv)


def as_npy(problem):
    path = _path_for(problem, "npy")
    np.save(path, problem.X)
    return replace(problem, X=path)


def as_float32(problem):
    return replace(problem, X=problem.X.astype(np.float32), y=problem.y.astype(np.float32))


def in_fortran_order(problem):
    return replace(problem, X=np.asfortranarray(problem.X))


def with_weights(problem):
    return replace(problem, weights=np.random.default_rng(2).uniform(0.5, 1.5, len(problem.y)))


def with_automatic_alpha(problem):
    return replace(problem, alpha="auto")


def sorted_by_first_input(problem):
    order = np.argsort(problem.X[:, 0])
    return replace(problem, X=problem.X[order], y=problem.y[order])


def _as_file(problem, suffix, write):
    path = _path_for(problem, suffix)
    if not os.path.exists(path):
        write(as_table(pa.table)(problem).X, path)
    return replace(problem, X=path, y="y")


def _path_for(problem, suffix):
    """Generated data depends on its shape alone, so workloads can share a file."""
    return os.path.join(_scratch().name, "{}x{}.{}".format(*problem.X.shape, suffix))


@cache
def _scratch():
    return TemporaryDirectory()
