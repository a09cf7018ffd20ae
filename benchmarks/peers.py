"""The peers written in NumPy. Threaded NumPy is as fast as we can make it."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from time import perf_counter
from types import SimpleNamespace

import numpy as np
from joblib import cpu_count
from scipy.linalg import cho_factor, cho_solve
from threadpoolctl import ThreadpoolController

from .families import CHUNK
from .harness import TRIAL_ROWS, Outcome, Side

N_CORES = cpu_count()
_THREAD_POOLS = ThreadpoolController()


def fitted(predict):
    return SimpleNamespace(predict=predict)


def on_all_cores(work, *arrays):
    """Call `work` on a slice of the rows for each core, with BLAS on one thread."""
    if len(arrays[0]) <= CHUNK:
        return [work(*arrays)]
    edges = np.linspace(0, len(arrays[0]), N_CORES + 1).astype(int)
    slices = ([array[start:end] for start, end in pairwise(edges)] for array in arrays)
    with _THREAD_POOLS.limit(limits=1, user_api="blas"), ThreadPoolExecutor(N_CORES) as pool:
        return list(pool.map(work, *slices))


def threaded_gram(problem):
    """Return [1, Φ, y]ᵀ[1, Φ, y]."""
    first, *others = on_all_cores(problem.family.gram, problem.X, problem.y)
    for gram in others:
        first += gram
    return first


def threaded_predict(family, coef, X):
    def work(X, mean):
        for rows, F in family.panels(X):
            np.matmul(coef, F[:-1], out=mean[rows])

    on_all_cores(work, X, mean := np.empty(len(X)))
    return mean


def threaded_products(problem):
    """Return Φv and Φᵀy from a pass each, as an iterative solver needs them."""
    family = problem.family

    def transposed(X, y):
        return sum(F[1:-1] @ y[rows] for rows, F in family.panels(X))

    forward = threaded_predict(family, np.r_[0.0, np.ones(family.n_functions)], problem.X)
    return forward, sum(on_all_cores(transposed, problem.X, problem.y))


def solve_ridge(gram, rhs, alpha):
    """The intercept comes first, and is not penalised."""
    penalised = gram + np.diag(np.r_[0.0, np.full(len(gram) - 1, alpha)])
    return cho_solve(cho_factor(penalised, overwrite_a=True, check_finite=False), rhs)


def threaded_fit(problem):
    gram = threaded_gram(problem)
    start = perf_counter()
    coef = solve_ridge(gram[:-1, :-1], gram[-1, :-1], problem.options["alpha"])
    model = fitted(lambda X: threaded_predict(problem.family, coef, X))
    return Outcome(model, fixed_seconds=perf_counter() - start)


def posterior(problem):
    gram = threaded_gram(problem.sample(TRIAL_ROWS))
    inverse = solve_ridge(gram[:-1, :-1], np.eye(len(gram) - 1), problem.options["alpha"])
    coef = inverse @ gram[-1, :-1]
    residual = np.r_[coef, -1]
    variance = residual @ gram @ residual / (gram[0, 0] - np.sum(inverse * gram[:-1, :-1]))
    return SimpleNamespace(**vars(problem), coef=coef, inverse=inverse, variance=variance)


def threaded_predict_std(model):
    def work(X, mean, leverage):
        for rows, F in model.family.panels(X):
            np.matmul(model.coef, F[:-1], out=mean[rows])
            np.einsum("mn,mn->n", model.inverse @ F[:-1], F[:-1], out=leverage[rows])

    mean, leverage = np.empty((2, len(model.X)))
    on_all_cores(work, model.X, mean, leverage)
    return mean, np.sqrt(model.variance * (1 + leverage))


def naive_fit(problem):
    def design(X):
        return np.column_stack([np.ones(len(X)), problem.family.naive(X)])

    Phi = design(problem.X)
    gram, rhs = Phi.T @ Phi, problem.y @ Phi
    start = perf_counter()
    coef = solve_ridge(gram, rhs, problem.options["alpha"])
    return Outcome(fitted(lambda X: design(X) @ coef), fixed_seconds=perf_counter() - start)


def normal_equations(problem):
    coef = np.linalg.solve(problem.X.T @ problem.X, problem.y @ problem.X)
    return fitted(lambda X: X @ coef)


def whole_design(family, X):
    F = np.ones((family.n_functions + 1, len(X)))
    family.fill(np.ascontiguousarray(X.T), F[1:])
    return F.T


def qr_fit(problem):
    Q, R = np.linalg.qr(whole_design(problem.family, problem.X))
    coef = np.linalg.solve(R, Q.T) @ problem.y
    return fitted(lambda X: whole_design(problem.family, X) @ coef)


def lstsq_fit(problem, shift=0.0, scale=1.0):
    def design(X):
        return whole_design(problem.family, (X - shift) / scale)

    coef = np.linalg.lstsq(design(problem.X), problem.y, rcond=1e-15)[0]
    return fitted(lambda X: design(X) @ coef)


def factorisation(name, factor):
    """A yardstick: one factorisation of a positive definite M×M matrix."""

    def matrix(problem):
        size = problem.family.n_functions
        values = np.random.default_rng(0).normal(size=(size, size))
        return np.asfortranarray(values + values.T + size * np.eye(size))

    def run(matrix):
        factor(matrix)

    return Side(name, run, matrix)


def threaded(run, prepare=Side.prepare, name="threaded NumPy"):
    return Side(name, run, prepare, is_linear=True)


THREADED = threaded(threaded_fit)
THREADED_GRAM = threaded(
    lambda problem: SimpleNamespace(gram=threaded_gram(problem)[1:-1, 1:-1]),
    name="threaded NumPy, Gram matrix alone",
)
THREADED_PRODUCTS = threaded(threaded_products)
THREADED_PREDICT = threaded(lambda m: threaded_predict(m.family, m.coef, m.X), posterior)
THREADED_STD = threaded(threaded_predict_std, posterior)
NAIVE = Side("naive NumPy", naive_fit, is_linear=True)
NORMAL_EQUATIONS = Side("`solve(X.T @ X, y @ X)`", normal_equations)
QR = Side("NumPy's QR", qr_fit)
LSTSQ = Side("`lstsq`", lstsq_fit)
STANDARDISED_LSTSQ = Side(
    "`lstsq` on standardised inputs",
    lambda problem: lstsq_fit(problem, problem.X.mean(axis=0), problem.X.std(axis=0)),
)
CHOLESKY = factorisation("one Cholesky", lambda matrix: cho_factor(matrix, check_finite=False))
SVD = factorisation("one SVD", np.linalg.svd)
