"""Time the sides of a workload in turn, and check that they give the same answer."""

from dataclasses import dataclass, replace
from time import perf_counter, sleep

import numpy as np

from .contest import Contender, Outcome, Target, faster

PAUSE = 0.15  # seconds for the last run's BLAS and OpenMP threads to stop spinning
PEER_SECONDS = 0.6  # that a run of a linear peer should take
FEWEST_ROWS = 16_384
CHECKED_ROWS = 2_000


@dataclass(frozen=True)
class Result:
    rows: int
    ours: Outcome
    peer: Contender | None
    peer_rows: int
    theirs: Outcome  # with its time scaled up to all the rows
    target: Target
    difference: float | None  # None where the two sides do different jobs
    tolerance: float

    @property
    def agrees(self):
        return self.difference is None or self.difference <= self.tolerance

    @property
    def figure(self):
        return self.target.figure(self.ours, self.theirs)


def timed(run, argument):
    start = perf_counter()
    result = run(argument)
    elapsed = perf_counter() - start
    if not isinstance(result, Outcome):
        result = Outcome(result, route=getattr(result, "route", ""))
    return replace(result, seconds=result.seconds or elapsed)


class Side:
    """A contender on one problem, and its best run so far."""

    def __init__(self, contender, problem, calls=1):
        self.contender, self.problem, self.calls = contender, problem, calls
        self.argument = contender.prepare(problem)
        self.best = self.last = None

    def run(self):
        runs = (timed(self.contender.run, self.argument) for _ in range(self.calls))
        self.last = min(runs, key=lambda outcome: outcome.seconds)

    def settle(self):
        """Keep the last run if it is the best, and of its answer only the rows to check."""
        if self.best is None or self.last.seconds < self.best.seconds:
            self.best = replace(self.last, answer=self._checked_rows(self.last.answer))
        self.last = None
        sleep(PAUSE)

    def run_and_settle(self):
        self.run()
        self.settle()
        return self.best

    def _checked_rows(self, answer):
        if answer is None:
            return None
        rows = self.problem.spread(CHECKED_ROWS)
        if hasattr(answer, "predict"):
            return [answer.predict(self.problem.X[rows])]
        return [part[rows].copy() for part in (answer if isinstance(answer, tuple) else [answer])]


def repeat(target, teardown, rounds):
    """The plain loop that pytest-benchmark's `pedantic` replaces."""
    for _ in range(rounds):
        target()
        teardown()


def measure(workload, *, quick=False, all_peers=False, repeat=repeat):
    """Return one `Result` a peer."""
    rows, rounds, peer_seconds = workload.rows, workload.rounds, PEER_SECONDS
    if quick:
        rows = min(rows, max(rows // 8, FEWEST_ROWS))
        rounds, peer_seconds = min(rounds, 2), peer_seconds / 3
    problem = workload.problem(rows)
    targets = workload.targets | dict.fromkeys(workload.others if all_peers else (), faster())
    peers = {
        peer: Side(peer, _affordable(peer, problem, peer_seconds), workload.calls)
        for peer in targets
        if peer
    }
    if rounds == 1:  # no later round hides the compiling
        Side(workload.ours, problem.sample(rows // 10)).run()
    ours = Side(workload.ours, problem, workload.calls)

    def run_peers():
        ours.settle()
        for side in peers.values():
            side.run_and_settle()

    sleep(PAUSE)
    repeat(ours.run, teardown=run_peers, rounds=rounds)
    return [
        _compare(ours, peers.get(peer), target, workload.tolerance)
        for peer, target in targets.items()
    ]


def _affordable(peer, problem, seconds):
    """The problem, cut to the rows that a linear peer gets through in about this time."""
    if not peer.linear:
        return problem
    all_rows, rows = len(problem.y), FEWEST_ROWS // 2
    while rows < all_rows:
        trial = timed(peer.run, peer.prepare(problem.sample(rows)))
        growing = trial.seconds - trial.fixed_seconds
        if growing > seconds / 8:
            rows = FEWEST_ROWS * max(1, round(rows * seconds / growing / FEWEST_ROWS))
            break
        rows *= 4
    return problem if 2 * rows > all_rows else problem.sample(rows)


def _compare(ours, peer, target, tolerance):
    rows = len(ours.problem.y)
    if peer is None:
        return Result(rows, ours.best, None, rows, Outcome(), target, None, tolerance)
    peer_rows, theirs = len(peer.problem.y), peer.best
    difference = None
    if ours.best.answer is not None and theirs.answer is not None:
        alike = (
            ours.best if peer_rows == rows else Side(ours.contender, peer.problem).run_and_settle()
        )
        pairs = zip(alike.answer, theirs.answer, strict=True)
        difference = np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]).item()
    seconds = theirs.fixed_seconds + (theirs.seconds - theirs.fixed_seconds) * rows / peer_rows
    theirs = replace(theirs, seconds=seconds)
    return Result(rows, ours.best, peer.contender, peer_rows, theirs, target, difference, tolerance)
