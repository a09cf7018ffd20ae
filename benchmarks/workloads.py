"""The one table of workloads, peers and targets."""

from functools import partial

import pandas as pd
import polars as pl
import pyarrow as pa

from . import calls, peers, problems, processes
from .calls import DESIGN, FIT, FMA_PEAK, fit_of
from .contest import Workload, faster, flat_memory, percent, seconds, within
from .families import (
    Chebyshevs,
    Gaussians,
    Inputs,
    Materns,
    Powers,
    Sigmoids,
    Splines,
    TensorSplines,
    Waves,
    grid,
    scattered,
)
from .peers import NAIVE, SKLEARN, TUNED
from .problems import as_csv, as_parquet, as_table, magnetic, protein, uniform
from .processes import memory_of


def gaussians(n_inputs, n_functions, width=0.6):
    return Gaussians(scattered(n_functions, n_inputs), width)


def fit(id, title, rows, family, times, others=(NAIVE, SKLEARN)):
    return Workload(id, title, rows, uniform(family), FIT, {TUNED: faster(times)}, others)


def design(id, title, family, peer):
    targets = {peers.design_by(peer): faster(2.5)}
    return Workload(id, f"`basis(X)`, {title}", 300_000, uniform(family), DESIGN, targets, rounds=2)


def variant(id, title, ours, tolerance=1e-6, peer=FIT, times=1.3):
    title, problem = f"{title}; Gaussian, D=8, M=128", uniform(gaussians(8, 128))
    return Workload(id, title, 1_000_000, problem, ours, {peer: within(times)}, (), tolerance)


def file(id, title, convert, read):
    peer = calls.slower_of_reading_and_fitting(convert, read)
    return variant(id, title, fit_of(convert), peer=peer, times=1.5)


def memory(id, title, rows, convert, read=None):
    title, problem = f"{title}; Gaussian, D=8, M=128", uniform(gaussians(8, 128))
    reader = read and memory_of(read, convert, "the reader's own buffers")
    targets = {reader: flat_memory(128)}
    return Workload(id, title, rows, problem, memory_of(calls.fit, convert), targets, rounds=1)


WIDE = uniform(gaussians(4, 400, width=1.2), alpha=0)
SMALL = uniform(Powers(2, 3))
# Weights or another penalty make another problem: the fits are close, not equal.
CLOSE = 0.05

# fmt: off
GROUPS = {
    "dense": [
        fit("gauss-64", "Gaussian, D=8, M=64", 4_000_000, gaussians(8, 64), 4),
        fit("sigmoid-64", "Sigmoid, D=8, M=64", 4_000_000, Sigmoids(8, 8, 0.15), 4, (NAIVE,)),
        fit("gauss-256", "Gaussian, D=8, M=256", 1_000_000, gaussians(8, 256), 2.3),
        Workload("gauss-1000", "Gaussian, D=10, M=1000", 400_000, uniform(gaussians(10, 1000)),
                 FIT, {TUNED: faster(1.7), FMA_PEAK: percent(85)}, (NAIVE, SKLEARN), rounds=2),
        Workload("gauss-4000", "Gaussian, D=12, M=4000", 100_000, uniform(gaussians(12, 4000)),
                 FIT, {FMA_PEAK: percent(75)}, (TUNED,), rounds=1),
        fit("poly-20-2", "Polynomial, D=20, degree 2", 2_000_000, Powers(20, 2), 2.2),
        Workload("linear", "Linear, D=50", 4_000_000, uniform(Inputs(50), alpha=0),
                 calls.NO_INTERCEPT, {peers.NORMAL_EQUATIONS: faster(2)}),
        design("design-gauss", "Gaussian, D=8, M=200", gaussians(8, 200), "`rbf_kernel`"),
        design("design-poly", "Polynomial, D=6, M=209", Powers(6, 4), "`PolynomialFeatures`"),
        Workload("predict", "`predict`, Gaussian, D=8, M=256", 2_000_000,
                 uniform(gaussians(8, 256)), calls.predicting(), {peers.TUNED_PREDICT: faster(3)}),
    ],
    "families": [
        design("design-spline", "Spline, D=9, M=198", Splines(9, 20), "`SplineTransformer`"),
        design("design-cheb", "Chebyshev, D=1, M=200", Chebyshevs(1, 200), "`chebvander`"),
        design("design-fourier", "Fourier, D=4, M=200", Waves(4, 25), "`cos` and `sin`"),
        design("design-matern", "Matérn 5/2, D=8, M=200", Materns(scattered(200, 8), 1.0),
               "`cdist` and the formula"),
        fit("spline-64", "Spline, D=4, M=64", 1_000_000, Splines(4, 14), 2, (SKLEARN,)),
        fit("spline-256", "Spline, D=8, M=256", 500_000, Splines(8, 30), 2, (SKLEARN,)),
        fit("cheb-64", "Chebyshev, D=1, M=64", 1_000_000, Chebyshevs(1, 64), 2, (SKLEARN,)),
        fit("cheb-219", "Chebyshev, D=3, M=219", 500_000, Chebyshevs(3, 9), 2, ()),
        fit("fourier-64", "Fourier, D=4, M=64", 1_000_000, Waves(4, 8), 2, (SKLEARN,)),
        fit("fourier-256", "Fourier, D=4, M=256", 500_000, Waves(4, 32), 2, (SKLEARN,)),
        fit("matern-64", "Matérn 5/2, D=8, M=64", 1_000_000,
            Materns(scattered(64, 8), 1.0), 2, (SKLEARN,)),
        fit("matern-256", "Matérn 5/2, D=8, M=256", 500_000,
            Materns(scattered(256, 8), 1.0), 2, (SKLEARN,)),
        Workload("resolve", "`Gaussian(1000).resolve`, D=10", 1_000_000,
                 uniform(gaussians(10, 1000)), calls.RESOLVE, {calls.DENSE_FIT: within(0.25)},
                 rounds=2),
    ],
    "ill-conditioned": [
        Workload("protein-3", "Protein data, degree 3, M=219", 45_730, protein(3),
                 FIT, {peers.STANDARDISED_LSTSQ: faster(6)}),
        Workload("protein-4", "Protein data, degree 4, M=714", 45_730, protein(4),
                 FIT, {peers.STANDARDISED_LSTSQ: faster(3)}, tolerance=1e-3, rounds=2),
        Workload("wide-gauss", "Gaussian, D=4, M=400, width 1.2", 200_000, WIDE,
                 FIT, {peers.LSTSQ: faster(6)}, tolerance=1e-5, rounds=2),
        Workload("sorted", "Sorted 10,000-row chunks; Gaussian, D=4, M=400, width 1.2", 200_000,
                 WIDE, calls.SORTED_STREAM, {calls.STREAM: within(2)}, tolerance=1e-5, rounds=2),
    ],
    "structure": [
        fit("poly-1-10", "Polynomial, D=1, degree 10", 50_000_000, Powers(1, 10), 8),
        fit("poly-3-8", "Polynomial, D=3, degree 8", 5_000_000, Powers(3, 8), 10),
        fit("poly-10-4", "Polynomial, D=10, degree 4", 1_500_000, Powers(10, 4), 7),
        Workload("plane", "Gaussian, D=2, M=1024, width 1/16", 50_000_000,
                 uniform(Gaussians(grid(32), 1 / 16)), FIT, {TUNED: faster(100)}, (NAIVE, SKLEARN),
                 rounds=2),
        Workload("magnetic", "Magnetic survey, 2,000 Gaussians of width 0.1°", 541_508, magnetic,
                 FIT, {TUNED: faster(5)}, (NAIVE, SKLEARN), rounds=2),
        Workload("spline-1d", "Spline, D=1, 100 knots, unsorted", 20_000_000,
                 uniform(Splines(1, 100), alpha=0), FIT, {peers.LSQ_SPLINE: faster(10)}),
        Workload("additive", "Additive splines, D=8, 20 knots", 2_000_000, uniform(Splines(8, 20)),
                 FIT, {SKLEARN: faster(50)}, (TUNED,)),
        Workload("tensor", "Tensor spline, 20×20 knots", 10_000_000,
                 uniform(TensorSplines(20), alpha=0), FIT, {peers.BIVARIATE_SPLINE: faster(100)}),
    ],
    "smoothing": [
        Workload("bam", "Default fit, additive splines, D=8, 20 knots", 1_000_000,
                 uniform(Splines(8, 20)), calls.DEFAULT_SPLINES, {peers.BAM: faster(20)},
                 tolerance=0.01, rounds=2),
        Workload("choose-alpha", "Choosing one strength, M=1000", 20_000,
                 uniform(gaussians(10, 1000)), calls.CHOOSE_ALPHA, {peers.SVD: within(1)},
                 per_row=False),
        Workload("std", "`return_std`, Gaussian, D=8, M=256", 500_000, uniform(gaussians(8, 256)),
                 calls.predicting(return_std=True), {peers.TUNED_STD: faster(2)}),
    ],
    "width": [
        Workload("small", "Polynomial, D=2, degree 3", 1_000, SMALL,
                 FIT, {SKLEARN: faster(2)}, (NAIVE,), calls=100),
        variant("pandas", "pandas", fit_of(as_table(pd.DataFrame))),
        variant("polars", "Polars", fit_of(as_table(pl.DataFrame))),
        variant("arrow", "Arrow", fit_of(as_table(pa.table))),
        variant("float32", "float32", fit_of(problems.as_float32), 1e-5),
        variant("fortran", "Fortran order", fit_of(problems.in_fortran_order)),
        variant("weights", "Weights", fit_of(problems.with_weights), CLOSE),
        variant("auto", "Automatic alpha", fit_of(problems.with_automatic_alpha), CLOSE),
        variant("chunks", "10,000-row chunks", calls.STREAM),
        variant("estimator", "`BasisRegressor`", calls.ESTIMATOR),
        file("parquet", "Parquet", as_parquet, peers.read_parquet),
        file("csv", "CSV", as_csv, peers.read_csv),
        Workload("start-warm", "New process: import, fit, predict", 1_000, SMALL,
                 processes.WARM_START, {processes.SKLEARN_IMPORT: faster(1)}, per_row=False),
        Workload("start-cold", "New process, nothing cached", 1_000, SMALL,
                 processes.COLD_START, {None: seconds(10)}, rounds=1, per_row=False),
    ],
    "memory": [
        memory("memory-array", "float32 array", 4_000_000, problems.as_float32),
        memory("memory-table", "pandas", 4_000_000, as_table(pd.DataFrame)),
        memory("memory-npy", "`.npy` file", 4_000_000, problems.as_npy),
        memory("memory-parquet", "Parquet", 4_000_000, as_parquet, peers.read_parquet),
        memory("memory-csv", "CSV", 1_000_000, as_csv, peers.read_csv),
        Workload("memory-stream", "One chunk streamed 100 times; Polynomial, D=2, degree 3",
                 1_000_000, SMALL, memory_of(partial(calls.stream, chunk=1_000_000, passes=100)),
                 {None: flat_memory(9)}, rounds=1, per_row=False),
    ],
}
# fmt: on
