"""The fastbasis calls that are timed: whole public calls, as a user would write them."""

from copy import deepcopy
from dataclasses import replace
from time import perf_counter, sleep

import fastbasis as fb

from .contest import Contender, Outcome
from .harness import PAUSE, timed
from .peak import fma_burst
from .peers import TRAINING_ROWS
from .problems import sorted_by_first_input


def fit(problem, **options):
    basis, X, y = problem.family.basis(), problem.X, problem.y
    return fb.fit(basis, X, y, alpha=problem.alpha, sample_weight=problem.weights, **options)


def stream(problem, chunk=10_000, passes=1):
    statistics = fb.Statistics(problem.family.basis())
    for start in [*range(0, len(problem.y), chunk)] * passes:
        statistics.update(problem.X[start : start + chunk], problem.y[start : start + chunk])
    return statistics.solve(problem.alpha)


def estimator_fit(problem):
    regressor = fb.BasisRegressor(problem.family.basis(), alpha=problem.alpha)
    return regressor.fit(problem.X, problem.y).model_


def default_spline_fit(problem):
    return fb.fit(fb.Spline(len(problem.family.knots)), problem.X, problem.y)


def resolve(problem):
    fb.Gaussian(problem.family.n_functions).resolve(problem.X)


def predicting(**options):
    return Contender(
        "predict",
        lambda model_and_X: model_and_X[0].predict(model_and_X[1], **options),
        lambda problem: (fit(problem.sample(TRAINING_ROWS)), problem.X),
    )


def fit_of(convert):
    return replace(FIT, prepare=convert)


def slower_of_reading_and_fitting(convert, read):
    def run(forms):
        reading = timed(read, forms["file"])
        sleep(PAUSE)
        fitting = timed(fit, forms["arrays"])
        return replace(fitting, seconds=max(reading.seconds, fitting.seconds))

    name = "the slower of reading and fitting"
    return Contender(name, run, lambda problem: {"file": convert(problem), "arrays": problem})


def at_fma_peak(problem):
    """The time that N·M² operations take at the peak rate: the best of many short bursts.

    One long burst would share in the machine's noise, and flatter us.
    """
    fma_burst(1)
    peak = 0.0
    for _ in range(100):
        start = perf_counter()
        flops = fma_burst(200_000)
        peak = max(peak, flops / (perf_counter() - start))
        sleep(0.01)
    return Outcome(seconds=len(problem.y) * problem.family.n_functions**2 / peak)


FIT = Contender("the plain array call", fit)
DENSE_FIT = Contender("the fit", fit, linear=True)
NO_INTERCEPT = replace(FIT, run=lambda problem: fit(problem, intercept=False))
ESTIMATOR = replace(FIT, run=estimator_fit)
DEFAULT_SPLINES = replace(FIT, run=default_spline_fit)
STREAM = Contender("the shuffled stream", stream)
SORTED_STREAM = Contender("the sorted stream", stream, sorted_by_first_input)
DESIGN = Contender("basis(X)", lambda problem: problem.family.basis()(problem.X))
RESOLVE = Contender("resolve", resolve)
CHOOSE_ALPHA = Contender(
    "solve",
    lambda statistics: deepcopy(statistics).solve(),  # a copy, so that no round helps the next
    lambda problem: fb.accumulate(problem.family.basis(), problem.X, problem.y),
)
FMA_PEAK = Contender("N·M² at the FMA peak", at_fma_peak)
