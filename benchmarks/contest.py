"""What a benchmark is made of: who runs, on what, and the result to reach."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Contender:
    """`run(prepare(problem))`, of which only `run` is timed.

    `run` returns a model, values for each row, an `Outcome`, or None.
    """

    name: str
    run: Callable
    prepare: Callable = lambda problem: problem
    linear: bool = False  # its time is linear in N, so it may run on fewer rows


@dataclass(frozen=True)
class Outcome:
    """What a run gave, and what it cost."""

    answer: Any = None
    seconds: float | None = None  # given by a run that keeps its own time
    fixed_seconds: float = 0.0  # the part that does not grow with N
    megabytes: float | None = None
    route: str = ""


@dataclass(frozen=True)
class Target:
    figure: Callable[[Outcome, Outcome], float]  # of our outcome and the peer's
    unit: str
    at_least: float | None = None
    at_most: float | None = None


def faster(times=None):
    return Target(lambda ours, peer: peer.seconds / ours.seconds, "× as fast", at_least=times)


def percent(share):
    return Target(lambda ours, peer: 100 * peer.seconds / ours.seconds, "%", at_least=share)


def within(times):
    return Target(lambda ours, peer: ours.seconds / peer.seconds, "× its time", at_most=times)


def seconds(limit):
    return Target(lambda ours, peer: ours.seconds, " s", at_most=limit)


def flat_memory(n_functions):
    """100 MB and four M×M matrices a thread, above the input and what the peer takes."""
    limit = 100 + 4 * os.cpu_count() * 8e-6 * n_functions**2
    return Target(lambda ours, peer: ours.megabytes - (peer.megabytes or 0), " MB", at_most=limit)


@dataclass(frozen=True)
class Workload:
    id: str
    title: str
    rows: int
    problem: Callable  # from a number of rows
    ours: Contender
    targets: dict[Contender | None, Target]
    others: tuple[Contender, ...] = ()  # peers without a target, run on request
    tolerance: float = 1e-6  # on the relative RMS difference between two answers
    rounds: int = 3
    calls: int = 1  # in a round, for calls too short to time alone
    per_row: bool = True  # whether the work is one pass over the rows
