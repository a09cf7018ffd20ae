"""How the time changes with rows, threads and a busy neighbour; and the cost of tiny calls.

python -m benchmarks.scaling
"""

import subprocess
import sys
import tracemalloc
from functools import partial

import fastbasis as fb

from .calls import fit
from .families import Gaussians, Powers, Splines, scattered
from .problems import uniform
from .timing import best_times

FAMILIES = {
    "Gaussian, D=8, M=128": (Gaussians(scattered(128, 8), 0.6), 2_000_000),
    "Gaussian, D=10, M=1000": (Gaussians(scattered(1000, 10), 0.6), 100_000),
    "Polynomial, D=3, degree 8": (Powers(3, 8), 5_000_000),
    "Additive splines, D=8, 20 knots": (Splines(8, 20), 3_000_000),
}


def megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def beside_a_busy_process(call):
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return best_times(call, rounds=3, budget=10)[0]
        finally:
            busy.kill()


def large_calls():
    print("| Fit | 10× the rows | Memory, N/10 and N | Against one thread | With a busy process |")
    print("| --- " * 5 + "|")
    for title, (family, n_rows) in FAMILIES.items():
        problem = uniform(family)(n_rows)
        whole, tenth = partial(fit, problem), partial(fit, problem.sample(n_rows // 10))
        serial_fit = partial(whole, threads=1)
        quiet, short, serial = best_times(whole, tenth, serial_fit, rounds=10, budget=30)
        memory = f"{megabytes(tenth):.0f} and {megabytes(whole):.0f} MB"
        busy = beside_a_busy_process(whole) / quiet
        print(
            f"| {title} | {quiet / short:.1f}× | {memory} | {serial / quiet:.2f}× | {busy:.2f}× |",
            flush=True,
        )


def small_calls():
    problem = uniform(Gaussians(scattered(1000, 10), 0.6))(20_000)
    model, X, y = fit(problem), problem.X, problem.y

    def trickle():
        statistics = fb.Statistics(model.basis)
        for start in range(0, len(y), 10):
            statistics.update(X[start : start + 10], y[start : start + 10])
        statistics.solve(problem.alpha)

    trickled, whole = best_times(trickle, partial(fit, problem))
    print(f"\nM=1000: 2,000 updates of 10 rows and a solve take {trickled / whole:.2f}× one fit.")
    [hundred] = best_times(lambda: [model.predict(X[:1]) for _ in range(100)])
    print(f"M=1000: one-row predict takes {1e4 * hundred:.0f} µs.")
    wide = uniform(Gaussians(scattered(4000, 12), 0.6))(9_000)
    accumulate = partial(fb.accumulate, wide.family.basis(), wide.X, wide.y)
    few, many = (megabytes(partial(accumulate, threads=threads)) for threads in (2, 64))
    print(f"M=4000: accumulating takes {few:.0f} MB with 2 workers, and {many:.0f} MB with 64.")


if __name__ == "__main__":
    large_calls()
    small_calls()
