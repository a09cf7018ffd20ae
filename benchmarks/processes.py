"""Costs that need other processes: sharing the cores, starting up, and peak memory."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from .calls import fit
from .harness import Side, timed
from .problems import uniform

FIRST_FIT = """
import numpy as np
import fastbasis as fb

X = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
fb.fit(fb.Polynomial(3), X, np.sin(3 * X[:, 0])).predict(X)
"""
_SPAWN = get_context("spawn")


def two_at_once(name, **options):
    """Two processes make the same fit at once, and the slower one's time counts."""

    def start(problem):
        pool = ProcessPoolExecutor(2, _SPAWN, _keep, (problem.given(**options), _SPAWN.Barrier(2)))
        run(pool)  # The first fit loads the kernels.
        return pool

    def run(pool):
        fits = [pool.submit(_fit_with_the_other) for _ in range(2)]
        return max((future.result() for future in fits), key=lambda outcome: outcome.seconds)

    return Side(name, run, start)


def _keep(problem, barrier):
    global _problem, _barrier
    _problem, _barrier = problem, barrier


def _fit_with_the_other():
    _barrier.wait()
    return timed(fit, _problem)


def python(code, **variables):
    # Installed libraries have bytecode. Without it, this would time Python's compiler.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    checkout = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", code], cwd=checkout, env=environment, check=True)


def cold_start(_):
    with TemporaryDirectory() as empty:
        python(FIRST_FIT, NUMBA_CACHE_DIR=empty)


def memory_of(run, convert=Side.prepare):
    """Measure `run` in a new process, where no freed memory lies about for it to reuse."""

    def in_new_process(problem):
        with ProcessPoolExecutor(1, _SPAWN) as pool:
            return pool.submit(_watch_memory, run, problem).result()

    return Side("", in_new_process, convert)


def _watch_memory(run, problem):
    fit(uniform(problem.family)(10_000))  # This loads the compiler and the kernels.
    peak = before = _private_bytes()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(timed, run, problem)
        while wait([running], timeout=0.002).not_done:
            peak = max(peak, _private_bytes())
    outcome = running.result()
    return replace(outcome, answer=None, remark=f"{outcome.remark}; {(peak - before) / 1e6:.0f} MB")


def _private_bytes():
    """Return the resident memory without mapped files, which are input."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


WARM_START = Side("", lambda _: python(FIRST_FIT), lambda _: python(FIRST_FIT))
COLD_START = Side("", cold_start)
SKLEARN_IMPORT = Side(
    "`import sklearn.linear_model`", lambda _: python("import sklearn.linear_model")
)
