"""The one registry of workloads: what is timed, on how many rows, and beside which peers."""

from functools import partial

import pandas as pd
import polars as pl
import pyarrow as pa

import fastbasis as fb

from . import calls, libraries, peers, problems, processes
from .calls import FIT, fit_of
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
from .harness import Side, Workload
from .libraries import SKLEARN, rbf_interpolator
from .peers import NAIVE, THREADED, THREADED_GRAM
from .problems import as_table, franke, uniform
from .processes import memory_of, two_at_once

# Two methods that choose their own smoothing, or fits with other weights, are close but not equal.
CLOSE = 0.05


def gaussians(n_inputs, n_functions, width=0.6):
    return Gaussians(scattered(n_functions, n_inputs), width)


def fit(name, title, n_rows, family, slower_peers=(NAIVE, SKLEARN), **rest):
    return Workload(name, title, n_rows, uniform(family), FIT, (THREADED,), slower_peers, **rest)


def real(n_functions, **rest):
    name, title = f"real-{n_functions}", f"Default fit of the protein table, M={n_functions:,}"
    problem, peer = problems.real(n_functions), (THREADED_GRAM,)
    return Workload(name, title, 1_000_000, problem, FIT, peer, checked=calls.ACCUMULATE, **rest)


def plane(name, n_rows):
    return fit(name, "900 Gaussians of width 0.066, D=2", n_rows, Gaussians(grid(30), 0.066))


def busy(name, title, n_rows, problem):
    ours, peer = two_at_once(""), two_at_once("the same with `threads=1`", threads=1)
    return Workload(name, f"Two processes at once; {title}", n_rows, problem, ours, (peer,))


def design(name, title, family, peer):
    peer = libraries.design_by(peer)
    return Workload(name, f"`basis(X)`, {title}", 300_000, uniform(family), calls.DESIGN, (peer,))


def variant(name, title, ours, peer=FIT, **rest):
    title, problem = f"{title}; Gaussian, D=8, M=128", uniform(gaussians(8, 128))
    return Workload(name, title, 1_000_000, problem, ours, (peer,), **rest)


def memory(name, title, convert):
    title, problem = f"{title}; Gaussian, D=8, M=128", uniform(gaussians(8, 128))
    return Workload(name, title, 4_000_000, problem, memory_of(calls.fit, convert))


GAUSS_256, GAUSS_1000 = uniform(gaussians(8, 256)), uniform(gaussians(10, 1000))
WIDE = uniform(gaussians(4, 400, width=1.2), alpha=0)
SMALL = uniform(Powers(2, 3))
SMOOTHED = uniform(Splines(8, 20), alpha="auto")

# fmt: off
MAIN_GROUPS = {
    "real": [real(200), real(1000, quick_rows=20_000), real(4000, quick_rows=0)],
    "dense": [
        fit("gauss-64", "Gaussian, D=8, M=64", 4_000_000, gaussians(8, 64)),
        fit("gauss-256", "Gaussian, D=8, M=256", 1_000_000, gaussians(8, 256)),
        Workload("gauss-1000", "`accumulate`, Gaussian, D=10, M=1,000", 400_000, GAUSS_1000,
                 calls.ACCUMULATE, (THREADED_GRAM,)),
        Workload("strength-4000", "Choosing one strength, M=4,000", 20_000,
                 uniform(gaussians(12, 4000)), calls.CHOOSE_ALPHA, (peers.CHOLESKY,), quick_rows=0),
        Workload("operator", "Φv and Φᵀv by `operator`, Gaussian, D=10, M=1,000", 400_000,
                 GAUSS_1000, calls.PRODUCTS, (peers.THREADED_PRODUCTS,)),
    ],
    "plane": [
        plane("plane-2e5", 200_000), plane("plane-1e6", 1_000_000), plane("plane-5e7", 50_000_000),
    ],
    "structure": [
        fit("tensor", "Tensor spline, 20×20 knots", 6_000_000, TensorSplines(20), ()),
        fit("additive", "Additive splines, D=8, 20 knots", 2_000_000, Splines(8, 20), (SKLEARN,)),
        fit("poly-3-8", "Polynomial, D=3, degree 8", 5_000_000, Powers(3, 8)),
        fit("poly-10-4", "Polynomial, D=10, degree 4", 1_500_000, Powers(10, 4)),
    ],
    "busy": [
        busy("busy-1000", "Gaussian, D=10, M=1,000", 50_000, GAUSS_1000),
        busy("busy-smooth", "default additive splines, D=8, 20 knots", 1_000_000, SMOOTHED),
    ],
    "radial": [
        Workload("interpolate", "A Gaussian of width 0.01 at each point", 3_000,
                 franke(fb.Gaussian("data", 0.01), alpha=0), FIT,
                 (rbf_interpolator(kernel="gaussian", epsilon=0.5**0.5 / 0.01),),
                 tolerance=1e-4, quick_rows=600),
        Workload("thin-plate", "A thin plate spline through each point", 3_000,
                 franke(fb.Radial("thin_plate", "data", 1.0) + fb.Linear(), alpha=0,
                        penalty="kernel"), FIT, (rbf_interpolator(),), quick_rows=600),
        Workload("process", 'Default fit of `Gaussian("data")`', 3_000,
                 franke(fb.Gaussian("data"), noise=0.05), FIT, (libraries.GAUSSIAN_PROCESS,),
                 tolerance=CLOSE, quick_rows=400),
        Workload("widths", "`Gaussian(1000).resolve` with targets, on the protein table", 1_000_000,
                 problems.real(1000), calls.LEARN_WIDTHS,
                 (Side("the same without", calls.resolve),), quick_rows=0),
    ],
    "sparse": [
        Workload("surface", "`Surface()` on simulated temperatures, with error bars", 105_569,
                 problems.temperatures, calls.FIT_AND_SCORE, quick_rows=5_000),
        Workload("surface-1e6", "`Surface(1_000_000)` on the magnetic survey, with error bars",
                 431_655, problems.magnetic_surface, calls.FIT_AND_SCORE,
                 (libraries.LINEAR_INTERPOLATION,), quick_rows=0),
        Workload("tensor-60", "Default tensor spline, 60×60 knots", 100_000,
                 franke(fb.Spline(60).on(0) * fb.Spline(60).on(1), noise=0.05), FIT),
        Workload("fixed-effects", "Two inputs, and factors of 200,000 and 100 levels", 2_000_000,
                 problems.fixed_effects, FIT, (libraries.PYFIXEST,), tolerance=1e-5),
        Workload("random-effects", "Three smooths and `Random` with 4,000 levels", 300_000,
                 problems.random_effects, FIT, (libraries.lmer(3, 10),), tolerance=CLOSE),
    ],
    "families": [
        Workload("binomial", "Binomial, six smooths of 10 knots", 1_000_000, problems.binomial,
                 FIT, (libraries.bam(6, 10, "binomial"),), tolerance=CLOSE),
    ],
    "solves": [
        Workload("lasso", "Lasso with a chosen `alpha`, M=285", 200_000,
                 uniform(Powers(10, 3), "auto", penalty="lasso"), FIT, (libraries.LASSO_CV,),
                 tolerance=CLOSE),
        Workload("by", "`by=`, groups of 1,000 rows, default `Spline(10)`", 1_000_000,
                 problems.groups, calls.FIT_BY_GROUP, (calls.LOOP_OVER_GROUPS,), tolerance=CLOSE),
        Workload("targets", "5,000 targets, M=9", 2_000, problems.many_targets, FIT, (peers.QR,)),
    ],
}

GROUPS = MAIN_GROUPS | {
    "bases": [
        fit("sigmoid-64", "Sigmoid, D=8, M=64", 4_000_000, Sigmoids(8, 8, 0.15), (NAIVE,)),
        fit("gauss-4000", "Gaussian, D=12, M=4,000", 100_000, gaussians(12, 4000), quick_rows=0),
        fit("poly-1-10", "Polynomial, D=1, degree 10", 50_000_000, Powers(1, 10)),
        fit("poly-20-2", "Polynomial, D=20, degree 2", 2_000_000, Powers(20, 2)),
        Workload("spline-count", "`Spline()` finding its count, D=5", 1_000_000,
                 problems.open_splines(5), FIT, (calls.FIXED_KNOTS,)),
        fit("spline-64", "Spline, D=4, M=64", 1_000_000, Splines(4, 14), (SKLEARN,)),
        fit("spline-256", "Spline, D=8, M=256", 500_000, Splines(8, 30), (SKLEARN,)),
        fit("cheb-64", "Chebyshev, D=1, M=64", 1_000_000, Chebyshevs(1, 64), (SKLEARN,)),
        fit("cheb-219", "Chebyshev, D=3, M=219", 500_000, Chebyshevs(3, 9), ()),
        fit("fourier-64", "Fourier, D=4, M=64", 1_000_000, Waves(4, 8), (SKLEARN,)),
        fit("fourier-256", "Fourier, D=4, M=256", 500_000, Waves(4, 32), (SKLEARN,)),
        fit("matern-64", "Matérn 5/2, D=8, M=64", 1_000_000,
            Materns(scattered(64, 8), 1.0), (SKLEARN,)),
        fit("matern-256", "Matérn 5/2, D=8, M=256", 500_000,
            Materns(scattered(256, 8), 1.0), (SKLEARN,)),
        Workload("linear", "Linear, D=50", 4_000_000, uniform(Inputs(50), 0, intercept=False),
                 FIT, (peers.NORMAL_EQUATIONS,)),
        Workload("spline-1d", "Spline, D=1, 100 knots, unsorted", 20_000_000,
                 uniform(Splines(1, 100), alpha=0), FIT, (libraries.LSQ_SPLINE,)),
        Workload("magnetic", "Magnetic survey, 2,000 Gaussians of width 0.1°", 541_508,
                 problems.magnetic_gaussians, FIT, (THREADED,), (NAIVE, SKLEARN)),
        Workload("bam", "Default fit, additive splines, D=8, 20 knots", 1_000_000, SMOOTHED,
                 FIT, (libraries.bam(8, 20),), tolerance=0.01),
    ],
    "design": [
        design("design-gauss", "Gaussian, D=8, M=200", gaussians(8, 200), "`rbf_kernel`"),
        design("design-poly", "Polynomial, D=6, M=209", Powers(6, 4), "`PolynomialFeatures`"),
        design("design-spline", "Spline, D=9, M=198", Splines(9, 20), "`SplineTransformer`"),
        design("design-cheb", "Chebyshev, D=1, M=200", Chebyshevs(1, 200), "`chebvander`"),
        design("design-fourier", "Fourier, D=4, M=200", Waves(4, 25), "`cos` and `sin`"),
        design("design-matern", "Matérn 5/2, D=8, M=200", Materns(scattered(200, 8), 1.0),
               "`cdist` and the formula"),
    ],
    "ill-conditioned": [
        Workload("protein-3", "Protein table, degree 3, M=219", 45_730, problems.protein_powers(3),
                 FIT, (peers.STANDARDISED_LSTSQ,)),
        Workload("protein-4", "Protein table, degree 4, M=714", 45_730, problems.protein_powers(4),
                 FIT, (peers.STANDARDISED_LSTSQ,), tolerance=1e-3),
        Workload("wide-gauss", "Gaussian, D=4, M=400, width 1.2", 200_000, WIDE,
                 FIT, (peers.LSTSQ,), tolerance=1e-5),
        Workload("sorted", "The same in sorted chunks of 10,000 rows", 200_000, WIDE,
                 Side("", calls.stream, problems.sorted_by_first_input), (calls.STREAM,),
                 tolerance=1e-5),
    ],
    "calls": [
        Workload("predict", "`predict`, Gaussian, D=8, M=256", 2_000_000, GAUSS_256,
                 calls.predicting(), (peers.THREADED_PREDICT,)),
        Workload("std", "`return_std`, Gaussian, D=8, M=256", 500_000, GAUSS_256,
                 calls.predicting(return_std=True), (peers.THREADED_STD,)),
        Workload("resolve", "`Gaussian(1000).resolve`, D=10", 1_000_000, GAUSS_1000,
                 calls.RESOLVE, (calls.FIT_TIME,)),
        Workload("strength-1000", "Choosing one strength, M=1,000", 20_000, GAUSS_1000,
                 calls.CHOOSE_ALPHA, (peers.SVD,)),
        Workload("merge", "`a + b` of statistics, M=1,000", 20_000, GAUSS_1000,
                 calls.on_statistics(lambda statistics: statistics + statistics)),
        Workload("save", "`save` and `load` of statistics, M=1,000", 20_000, GAUSS_1000,
                 calls.on_statistics(calls.save_and_load)),
        Workload("trickle", "Updates of 10 rows, Gaussian, D=10, M=1,000", 20_000, GAUSS_1000,
                 Side("", partial(calls.stream, chunk=10)), (FIT,)),
        Workload("narrow-stream", "Updates of 7,001 rows, Polynomial, D=3, degree 1", 10_000_000,
                 uniform(Powers(3, 1)), Side("", partial(calls.stream, chunk=7_001)), (THREADED,)),
        fit("small", "Polynomial, D=2, degree 3", 1_000, Powers(2, 3)),
        Workload("start-warm", "New process: import, fit, predict", 1_000, SMALL,
                 processes.WARM_START, (processes.SKLEARN_IMPORT,)),
        Workload("start-cold", "The same with nothing cached", 1_000, SMALL, processes.COLD_START),
    ],
    "forms": [
        variant("pandas", "pandas", fit_of(as_table(pd.DataFrame))),
        variant("polars", "Polars", fit_of(as_table(pl.DataFrame))),
        variant("arrow", "Arrow", fit_of(as_table(pa.table))),
        variant("parquet", "Parquet", fit_of(problems.as_parquet)),
        variant("csv", "CSV", fit_of(problems.as_csv)),
        variant("float32", "float32", fit_of(problems.as_float32), tolerance=1e-5),
        variant("fortran", "Fortran order", fit_of(problems.in_fortran_order)),
        variant("weights", "Weights", fit_of(problems.with_weights), tolerance=CLOSE),
        variant("auto", "Automatic `alpha`", fit_of(lambda problem: problem.given(alpha="auto")),
                tolerance=CLOSE),
        variant("folds", "`cross_validate`, 9 alphas", calls.CROSS_VALIDATE, tolerance=CLOSE),
        variant("chunks", "Chunks of 10,000 rows", calls.STREAM),
        variant("estimator", "`BasisRegressor`", calls.ESTIMATOR),
        variant("threads", "All cores", FIT, calls.ONE_THREAD),
    ],
    "memory": [
        memory("memory-array", "float32 array", problems.as_float32),
        memory("memory-table", "pandas", as_table(pd.DataFrame)),
        memory("memory-npy", "`.npy` file", problems.as_npy),
        memory("memory-parquet", "Parquet, with the reader's buffers", problems.as_parquet),
        Workload("memory-stream", "One chunk streamed 100 times; Polynomial, D=2, degree 3",
                 1_000_000, SMALL, memory_of(partial(calls.stream, chunk=1_000_000, passes=100))),
    ],
}
# fmt: on

WORKLOADS = {workload.name: workload for group in GROUPS.values() for workload in group}
