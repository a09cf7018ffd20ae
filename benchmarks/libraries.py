"""The peers from other libraries: SciPy, scikit-learn, pyfixest, and R's mgcv and lme4."""

import shutil
import subprocess
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.interpolate import LinearNDInterpolator, RBFInterpolator, make_lsq_spline
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.linear_model import LassoCV, Ridge

from .harness import Outcome, Side, UnavailableError
from .peers import N_CORES, fitted
from .problems import sorted_by_first_input

R_PROGRAM = """
suppressMessages(library({package}))
path <- commandArgs(TRUE)[1]
data <- as.data.frame(matrix(readBin(path, "double", {size}), nrow = {n_rows}, byrow = TRUE))
names(data) <- strsplit("{names}", " ")[[1]]
time <- system.time(model <- {call})
writeBin(c(time[["elapsed"]], as.numeric(fitted(model))), path)
"""


def on_features(name, regressor, is_linear=False):
    """A scikit-learn regressor on the design matrix that the usual library call gives."""

    def run(problem):
        features = problem.family.library
        model = regressor(problem).fit(features(problem.X), problem.y)
        return fitted(lambda X: model.predict(features(X)))

    return Side(name, run, is_linear=is_linear)


def design_by(name):
    return Side(name, lambda problem: problem.family.library(problem.X))


def rbf_interpolator(**options):
    def run(problem):
        return fitted(RBFInterpolator(problem.X, problem.y, **options))

    return Side("`RBFInterpolator`", run)


def gaussian_process_fit(problem):
    kernel = ConstantKernel() * RBF(np.ones(problem.X.shape[1])) + WhiteKernel(0.1)
    return GaussianProcessRegressor(kernel, normalize_y=True).fit(problem.X, problem.y)


def linear_interpolation(problem):
    X_new, y_new = problem.held_out
    errors = LinearNDInterpolator(problem.X, problem.y, problem.y.mean())(X_new) - y_new
    return Outcome(remark=f"RMSE {np.sqrt(np.mean(errors**2)):.3g}")


def lsq_spline_fit(problem):
    knots = np.pad(problem.family.knots, 3, mode="edge")
    spline = make_lsq_spline(problem.X[:, 0], problem.y, knots, method="norm-eq")
    return fitted(lambda X: spline(X[:, 0]))


def for_pyfixest(problem):
    return import_module("pyfixest").feols, problem.X.assign(y=problem.y)


def pyfixest_fit(feols_and_table):
    feols, table = feols_and_table
    lean = {"copy_data": False, "store_data": False, "fixef_rm": "none"}
    model = feols("y ~ x0 + x1 | factor0 + factor1", table, vcov="iid", **lean)
    return table["y"].to_numpy() - model.resid()


def in_r(name, package, call):
    """A fit in R, which gives its fitted values and the time that it spent in `call` alone."""

    def table(problem):
        probe = ["Rscript", "-e", f"library({package})"]
        if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
            raise UnavailableError(f"needs Rscript with {package}")
        inputs = pd.DataFrame(problem.X)
        return inputs.rename(columns={d: f"x{d}" for d in range(inputs.shape[1])}).assign(
            y=problem.y
        )

    def run(table):
        shape = {"size": table.size, "n_rows": len(table), "names": " ".join(table)}
        program = R_PROGRAM.format(package=package, call=call, **shape)
        with TemporaryDirectory() as folder:
            table.to_numpy(float).tofile(path := Path(folder, "values"))
            subprocess.run(["Rscript", "-e", program, path], check=True)
            values = np.fromfile(path)
        return Outcome(values[1:], seconds=values[0])

    return Side(name, run, table)


def bam(n_inputs, n_knots, family="gaussian"):
    smooths = " + ".join(f's(x{d}, bs = "ps", k = {n_knots + 2})' for d in range(n_inputs))
    call = f"bam(y ~ {smooths}, {family}, data, discrete = TRUE, nthreads = {N_CORES})"
    return in_r("mgcv's `bam(discrete=TRUE)`", "mgcv", call)


def lmer(n_inputs, n_knots):
    smooths = " + ".join(f"splines::bs(x{d}, df = {n_knots + 1})" for d in range(n_inputs))
    control = "lmerControl(calc.derivs = FALSE)"
    return in_r("lme4", "lme4", f"lmer(y ~ {smooths} + (1 | factor0), data, control = {control})")


SKLEARN = on_features(
    "scikit-learn",
    lambda problem: Ridge(problem.options["alpha"], solver="cholesky", copy_X=False),
    is_linear=True,
)
LASSO_CV = on_features("`LassoCV`", lambda _: LassoCV())
GAUSSIAN_PROCESS = Side("`GaussianProcessRegressor`", gaussian_process_fit)
LINEAR_INTERPOLATION = Side("linear interpolation", linear_interpolation)
LSQ_SPLINE = Side("`make_lsq_spline`, presorted", lsq_spline_fit, sorted_by_first_input, True)
PYFIXEST = Side("pyfixest", pyfixest_fit, for_pyfixest)
