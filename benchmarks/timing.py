"""Interleaved best-of timing, for the sweeps."""

from time import perf_counter, sleep

from .harness import PAUSE

_TURN_SECONDS = 0.05


def best_times(*calls, rounds=3, budget=1.0):
    """The least time of each call. They take turns, in which a quick one is repeated."""
    best, start = [float("inf")] * len(calls), perf_counter()
    for done in range(1, rounds + 1):
        for index, call in enumerate(calls):
            sleep(PAUSE)
            end_of_turn = perf_counter() + _TURN_SECONDS
            while (before := perf_counter()) < end_of_turn:
                call()
                best[index] = min(best[index], perf_counter() - before)
        if done >= 2 and perf_counter() - start > budget:
            break
    return best
