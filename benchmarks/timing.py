"""Interleaved best-of timing, for the sweeps."""

from time import perf_counter, sleep


def best_times(*calls, rounds=3, budget=1.0):
    """The least time of each call. Quick calls get more rounds, slow ones fewer."""
    best, start = [float("inf")] * len(calls), perf_counter()
    for done in range(1, 10 * rounds + 1):
        for index, call in enumerate(calls):
            before = perf_counter()
            call()
            elapsed = perf_counter() - before
            best[index] = min(best[index], elapsed)
            sleep(min(0.1, 3 * elapsed))  # For its threads to stop spinning.
        spent = perf_counter() - start
        if (done >= rounds and spent > budget / 4) or (done >= 2 and spent > budget):
            break
    return best
