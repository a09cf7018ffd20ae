"""Costs that show only in a new process: starting up, and peak memory."""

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
from .contest import Contender
from .harness import timed
from .problems import uniform

FIRST_FIT = """
import numpy as np
import fastbasis as fb

X = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
fb.fit(fb.Polynomial(3), X, np.sin(3 * X[:, 0])).predict(X)
"""


def python(code, **variables):
    # Installed libraries have bytecode. Without it, this would time Python's compiler.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    checkout = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", code], cwd=checkout, env=environment, check=True)


def cold_start(_):
    with TemporaryDirectory() as empty:
        python(FIRST_FIT, NUMBA_CACHE_DIR=empty)


def memory_of(run, convert=lambda problem: problem, name=""):
    """Measure `run` where no freed memory lies about for it to reuse."""

    def in_new_process(problem):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(_watch_memory, run, problem).result()

    return Contender(name, in_new_process, convert)


def _watch_memory(run, problem):
    fit(uniform(problem.family)(10_000))  # loads the compiler and the kernels
    peak = before = _private_bytes()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(timed, run, problem)
        while wait([running], timeout=0.002).not_done:
            peak = max(peak, _private_bytes())
    return replace(running.result(), answer=None, megabytes=(peak - before) / 1e6)


def _private_bytes():
    """Resident memory but for mapped files, which are input."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


WARM_START = Contender("warm start", lambda _: python(FIRST_FIT))
COLD_START = Contender("cold start", cold_start)
SKLEARN_IMPORT = Contender(
    "`import sklearn.linear_model`", lambda _: python("import sklearn.linear_model")
)
