"""The fastbasis calls that are timed: whole public calls, as a user would write them."""

from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fastbasis as fb

from .harness import TRIAL_ROWS, Outcome, Side, timed


def fit(problem):
    return fb.fit(problem.basis, problem.X, problem.y, **problem.options)


def fit_20_even_knots(problem):
    return fb.fit(fb.Spline(20, spacing="even"), problem.X, problem.y)


def accumulate(problem):
    return fb.accumulate(problem.basis, problem.X, problem.y)


def stream(problem, chunk=10_000, passes=1):
    statistics = fb.Statistics(problem.basis)
    for start in [*range(0, len(problem.y), chunk)] * passes:
        statistics.update(problem.X[start : start + chunk], problem.y[start : start + chunk])
    return statistics.solve(**problem.options)


def products(problem):
    Phi = problem.basis.operator(problem.X)
    return Phi @ np.ones(Phi.shape[1]), Phi.T @ problem.y


def fit_and_score(problem):
    """Fit, and predict the held-out rows with error bars."""
    model, (X_new, y_new) = fit(problem), problem.held_out
    mean, std = model.predict(X_new, return_std=True)
    rmse, covered = np.sqrt(np.mean((mean - y_new) ** 2)), abs(mean - y_new) < 1.96 * std
    return Outcome(remark=f"{model.route}; RMSE {rmse:.3g}, coverage {covered.mean():.1%}")


def loop_over_groups(problem):
    """Fit each group by itself, and return the first one's model."""
    labels = problem.options["by"]
    groups = np.split(np.argsort(labels), np.cumsum(np.bincount(labels))[:-1])
    models = [fb.fit(problem.basis, problem.X[rows], problem.y[rows]) for rows in groups]
    return models[0]


def estimator_fit(problem):
    return fb.BasisRegressor(problem.basis, **problem.options).fit(problem.X, problem.y).model_


def cross_validate(problem):
    alphas = np.geomspace(1e-4, 1, 9)
    return fb.cross_validate(problem.basis, problem.X, problem.y, alphas=alphas).model


def save_and_load(statistics):
    with TemporaryDirectory() as folder:
        statistics.save(path := Path(folder, "statistics"))
        fb.load(path)


def resolve(problem):
    fb.Gaussian(problem.family.n_functions).resolve(problem.X)


def resolve_with_targets(problem):
    fb.Gaussian(problem.family.n_functions).resolve(problem.X, y=problem.y)


def on_statistics(call):
    """Time a call on a copy of the statistics, so that no round helps the next."""
    return Side("", lambda statistics: timed(call, deepcopy(statistics)), accumulate)


def predicting(**options):
    def trained(problem):
        return fit(problem.sample(TRIAL_ROWS)), problem.X

    return Side("", lambda model_and_X: model_and_X[0].predict(model_and_X[1], **options), trained)


def fit_of(convert, name=""):
    return Side(name, fit, convert)


FIT = Side("the plain array call", fit)
ONE_THREAD = fit_of(lambda problem: problem.given(threads=1), "`threads=1`")
FIT_TIME = Side("the fit", lambda problem: Outcome(seconds=timed(fit, problem).seconds))
ACCUMULATE = Side("", accumulate)
PRODUCTS = Side("", products)
FIT_AND_SCORE = Side("", fit_and_score)
FIT_BY_GROUP = Side("", lambda problem: fit(problem)[0])
FIXED_KNOTS = Side("20 even knots", fit_20_even_knots)
LOOP_OVER_GROUPS = Side("a loop over `fit`", loop_over_groups)
LEARN_WIDTHS = Side("", resolve_with_targets)
ESTIMATOR = Side("", estimator_fit)
STREAM = Side("the shuffled stream", stream)
DESIGN = Side("", lambda problem: problem.basis(problem.X))
RESOLVE = Side("", resolve)
CROSS_VALIDATE = Side("", cross_validate)
CHOOSE_ALPHA = on_statistics(lambda statistics: statistics.solve())
