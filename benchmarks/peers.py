"""What people use in place of fastbasis, each written to be as fast as it goes."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from types import SimpleNamespace

import duckdb
import numpy as np
import pyarrow.parquet
from scipy.interpolate import LSQBivariateSpline, make_lsq_spline
from sklearn.linear_model import Ridge

from .contest import Contender, Outcome
from .problems import UnavailableError, sorted_by_first_input

CHUNK = 8192
TRAINING_ROWS = 2 * CHUNK  # of the models whose predictions are timed


def fitted(predict):
    return SimpleNamespace(predict=predict)


def panels(family, X):
    """Yield each chunk's rows and [1, Φ, spare]ᵀ, in one reused buffer."""
    buffer = np.ones((family.n_functions + 2, CHUNK))
    for start in range(0, len(X), CHUNK):
        x = np.ascontiguousarray(X[start : start + CHUNK].T)
        F = buffer[:, : x.shape[1]]
        family.fill(x, F[1:-1])
        yield slice(start, start + CHUNK), F


def tuned_gram(problem):
    """[1, Φ, y]ᵀ[1, Φ, y]"""
    gram = np.zeros((problem.family.n_functions + 2,) * 2)
    product = np.empty_like(gram)
    for rows, F in panels(problem.family, problem.X):
        F[-1] = problem.y[rows]
        gram += np.matmul(F, F.T, out=product)
    return gram


def penalised(gram, alpha):
    return gram + np.diag(np.r_[0.0, np.full(len(gram) - 1, alpha)])


def tuned_predict(family, coef, X):
    mean = np.empty(len(X))
    for rows, F in panels(family, X):
        np.matmul(coef, F[:-1], out=mean[rows])
    return mean


def tuned_fit(problem):
    gram = tuned_gram(problem)
    start = perf_counter()
    coef = np.linalg.solve(penalised(gram[:-1, :-1], problem.alpha), gram[-1, :-1])
    model = fitted(lambda X: tuned_predict(problem.family, coef, X))
    return Outcome(model, fixed_seconds=perf_counter() - start)


def posterior(problem):
    gram = tuned_gram(problem.sample(TRAINING_ROWS))
    inverse = np.linalg.inv(penalised(gram[:-1, :-1], problem.alpha))
    coef = inverse @ gram[-1, :-1]
    residual = np.r_[coef, -1]
    variance = residual @ gram @ residual / (gram[0, 0] - np.sum(inverse * gram[:-1, :-1]))
    return SimpleNamespace(**vars(problem), coef=coef, inverse=inverse, variance=variance)


def tuned_predict_std(model):
    mean, leverage = np.empty(len(model.X)), np.empty(len(model.X))
    product = np.empty((len(model.coef), CHUNK))
    for rows, F in panels(model.family, model.X):
        np.matmul(model.coef, F[:-1], out=mean[rows])
        weighted = np.matmul(model.inverse, F[:-1], out=product[:, : F.shape[1]])
        np.einsum("mn,mn->n", weighted, F[:-1], out=leverage[rows])
    return mean, np.sqrt(model.variance * (1 + leverage))


def naive_fit(problem):
    def design(X):
        return np.column_stack([np.ones(len(X)), problem.family.naive(X)])

    Phi = design(problem.X)
    coef = np.linalg.solve(penalised(Phi.T @ Phi, problem.alpha), problem.y @ Phi)
    return fitted(lambda X: design(X) @ coef)


def sklearn_fit(problem):
    features = problem.family.library
    ridge = Ridge(problem.alpha, solver="cholesky", copy_X=False)
    ridge.fit(features(problem.X), problem.y)
    return fitted(lambda X: ridge.predict(features(X)))


def normal_equations(problem):
    coef = np.linalg.solve(problem.X.T @ problem.X, problem.y @ problem.X)
    return fitted(lambda X: X @ coef)


def lstsq_fit(problem, shift=0.0, scale=1.0):
    def design(X):
        F = np.ones((problem.family.n_functions + 1, len(X)))
        problem.family.fill(np.ascontiguousarray(((X - shift) / scale).T), F[1:])
        return F.T

    coef = np.linalg.lstsq(design(problem.X), problem.y, rcond=1e-15)[0]
    return fitted(lambda X: design(X) @ coef)


def standardised_lstsq_fit(problem):
    return lstsq_fit(problem, problem.X.mean(axis=0), problem.X.std(axis=0))


def lsq_spline_fit(problem):
    knots = np.pad(problem.family.knots, 3, mode="edge")
    spline = make_lsq_spline(problem.X[:, 0], problem.y, knots, method="norm-eq")
    return fitted(lambda X: spline(X[:, 0]))


def bivariate_spline_fit(problem):
    inner = problem.family.margin.knots[1:-1]
    spline = LSQBivariateSpline(*problem.X.T, problem.y, inner, inner, bbox=[-1, 1, -1, 1])
    return fitted(lambda X: spline.ev(*X.T))


def require_mgcv(problem):
    probe = ["Rscript", "-e", "library(mgcv)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        raise UnavailableError("needs Rscript with mgcv")
    return problem


def bam_fit(problem):
    """The fitted values, and the time that R spent in `bam` alone."""
    with TemporaryDirectory() as folder:
        data, result = Path(folder, "data"), Path(folder, "result")
        np.column_stack([problem.X, problem.y]).tofile(data)
        sizes = [*problem.X.shape, len(problem.family.knots) + 2, os.cpu_count()]
        script = Path(__file__).with_name("bam.R")
        subprocess.run(["Rscript", script, data, result, *map(str, sizes)], check=True)
        values = np.fromfile(result)
    return Outcome(values[1:], seconds=values[0])


def random_square(problem):
    return np.random.default_rng(0).normal(size=(problem.family.n_functions,) * 2)


def svd(matrix):
    np.linalg.svd(matrix)


def read_parquet(problem):
    file = pyarrow.parquet.ParquetFile(problem.X, pre_buffer=False, buffer_size=1 << 20)
    for _ in file.iter_batches():
        pass


def read_csv(problem):
    with duckdb.connect() as connection:
        for _ in connection.read_csv(problem.X).to_arrow_reader(65_536):
            pass


def design_by(name):
    return Contender(name, lambda problem: problem.family.library(problem.X))


TUNED = Contender("tuned NumPy", tuned_fit, linear=True)
TUNED_PREDICT = replace(
    TUNED, run=lambda model: tuned_predict(model.family, model.coef, model.X), prepare=posterior
)
TUNED_STD = replace(TUNED, run=tuned_predict_std, prepare=posterior)
NAIVE = Contender("naive NumPy", naive_fit, linear=True)
SKLEARN = Contender("scikit-learn", sklearn_fit, linear=True)
NORMAL_EQUATIONS = Contender("`solve(X.T @ X, y @ X)`", normal_equations)
LSTSQ = Contender("`lstsq`", lstsq_fit)
STANDARDISED_LSTSQ = Contender("`lstsq` on standardised inputs", standardised_lstsq_fit)
LSQ_SPLINE = Contender(
    "`make_lsq_spline`, presorted", lsq_spline_fit, sorted_by_first_input, linear=True
)
BIVARIATE_SPLINE = Contender("`LSQBivariateSpline`", bivariate_spline_fit, linear=True)
BAM = Contender("mgcv `bam(discrete=TRUE)`", bam_fit, require_mgcv)
SVD = Contender("one SVD", svd, random_square)
