"""Time the sides of a workload in turn, and check that they give the same answer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter, sleep
from typing import Any

import numpy as np
from numba.core.event import install_timer

PAUSE = 0.1  # The last run's BLAS and OpenMP threads spin for about this long.
MOST_ROUNDS = 5
SHORTEST_TURN = 0.05
TRIAL_ROWS = 16_384
CHECKED_ROWS = 2_000


class UnavailableError(Exception):
    """A workload needs a data set or a program that is not here."""


@dataclass(frozen=True)
class Side:
    """`run(prepare(problem))`, of which only `run` is timed.

    `run` returns a model, statistics, arrays, None, or an `Outcome` that holds one of those.
    """

    name: str
    run: Callable
    prepare: Callable = lambda problem: problem
    is_linear: bool = False  # Its time is linear in N, so it may run on fewer rows.


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    n_rows: int
    problem: Callable  # It makes the problem from a number of rows.
    ours: Side
    peers: tuple[Side, ...] = ()
    slower_peers: tuple[Side, ...] = ()  # These run on request.
    tolerance: float = 1e-6  # It bounds the relative RMS difference between two answers.
    checked: Side | None = None  # It stands in for ours where the peers do only part of the job.
    quick_rows: int | None = None  # 0 leaves out a workload that is slow at any N.


@dataclass(frozen=True)
class Outcome:
    answer: Any = None
    seconds: float | None = None  # A run that keeps its own time gives it here.
    fixed_seconds: float = 0.0  # This part of the time does not grow with N.
    remark: str = ""


@dataclass(frozen=True)
class PeerResult:
    name: str
    n_rows: int  # It ran on this many, and `seconds` is scaled up to all of them.
    seconds: float
    difference: float


def timed(run, argument):
    start = perf_counter()
    result = run(argument)
    elapsed = perf_counter() - start
    outcome = result if isinstance(result, Outcome) else Outcome(result)
    remark = outcome.remark or getattr(outcome.answer, "route", "")
    return replace(outcome, seconds=outcome.seconds or elapsed, remark=remark)


class Timer:
    """One side on one problem, and its best run so far."""

    def __init__(self, side, problem):
        self.side, self.problem, self.argument = side, problem, side.prepare(problem)
        self.best, self.seconds_spent = None, 0.0

    def take_turn(self):
        sleep(PAUSE)
        start, compiling = perf_counter(), []
        with install_timer("numba:compiler_lock", compiling.append):
            best = timed(self.side.run, self.argument)
        if sum(compiling) > 0.02 * best.seconds:
            start = perf_counter()
            best = timed(self.side.run, self.argument)
        while perf_counter() - start < SHORTEST_TURN:
            best = min(best, timed(self.side.run, self.argument), key=lambda run: run.seconds)
        self.seconds_spent += perf_counter() - start
        if self.best is None or best.seconds < self.best.seconds:
            self.best = replace(best, answer=_values(best.answer, self.problem))
        return self.best


def interleave(timers, seconds_each):
    """Give the timers turns, until each has had its time or its rounds."""
    for _ in range(MOST_ROUNDS):
        for timer in timers:
            if timer.seconds_spent < seconds_each:
                timer.take_turn()


def measure(workload, n_rows, peers, seconds_each):
    """Return our best outcome, and a `PeerResult` for each peer."""
    problem = workload.problem(n_rows)
    ours = Timer(workload.ours, problem)
    ours.take_turn()  # If ours fails, no time goes on the peers.
    theirs = [Timer(peer, _affordable(peer, problem, seconds_each)) for peer in peers]
    interleave([*theirs, ours], seconds_each)
    return ours.best, [_compare(workload, ours, peer) for peer in theirs]


def _affordable(peer, problem, seconds):
    """Cut the problem down for a linear peer that would take much longer than `seconds`."""
    n_rows = TRIAL_ROWS
    while peer.is_linear and n_rows < len(problem.y):
        trial = timed(peer.run, peer.prepare(problem.sample(n_rows)))
        seconds_a_row = (trial.seconds - trial.fixed_seconds) / n_rows
        if seconds_a_row * len(problem.y) < 5 / 3 * seconds:
            break
        if seconds_a_row * n_rows > seconds / 30:
            # Whole trials give each core whole chunks.
            trials = round(seconds / 2 / seconds_a_row / TRIAL_ROWS)
            return problem.sample(TRIAL_ROWS * max(1, trials))
        n_rows *= 4
    return problem


def _values(answer, problem):
    """Return a few arrays by which to compare an answer."""
    if answer is None:
        return []
    if hasattr(answer, "predict"):
        return [answer.predict(_thinned(problem.X))]
    if hasattr(answer, "gram"):
        return [answer.gram]
    return [_thinned(part).copy() for part in (answer if isinstance(answer, tuple) else [answer])]


def _thinned(rows):
    return rows[:: max(1, len(rows) // CHECKED_ROWS)]


def _compare(workload, ours, peer):
    theirs, n_rows, difference = peer.best, len(peer.problem.y), 0.0
    if theirs.answer:
        alike = ours.best
        if workload.checked or peer.problem is not ours.problem:
            alike = Timer(workload.checked or workload.ours, peer.problem).take_turn()
        pairs = zip(alike.answer, theirs.answer, strict=True)
        difference = np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])
    growing = (theirs.seconds - theirs.fixed_seconds) * len(ours.problem.y) / n_rows
    name = ", ".join(filter(None, [peer.side.name, "" if theirs.answer else theirs.remark]))
    return PeerResult(name, n_rows, theirs.fixed_seconds + growing, difference)
