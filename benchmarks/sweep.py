"""Print the time for a row, and the route, as N grows from 1e4 to 1e8.

More rows should never take less time, and a forced route should never beat the chosen one.
"""

import argparse

from fastbasis.gram.routes import forced

from .harness import Side, Timer, interleave
from .workloads import WORKLOADS

SIZES = [step * 10**power for power in range(4, 8) for step in (1, 3)] + [10**8]
NAMES = [
    *("plane-1e6", "tensor", "additive", "poly-3-8", "gauss-64"),
    *("real-200", "binomial", "by", "lasso", "random-effects"),
]
MOST_SECONDS, MOST_BYTES = 30, 4e9


def by_route(side, route):
    def run(argument):
        with forced(route):
            return side.run(argument)

    return Side(route, run, side.prepare)


def sweep(workload, routes, most_rows):
    """Print a line for each N, until the next would take too much time or memory."""
    for n_rows in (size for size in SIZES if size <= most_rows):
        problem = workload.problem(n_rows)
        timers = [Timer(by_route(workload.ours, route), problem) for route in [None, *routes]]
        interleave(timers, seconds_each=0.3)
        outcomes = [timer.best for timer in timers]
        cells = [f"{1e9 * run.seconds / n_rows:,.1f} ns, {run.remark}" for run in outcomes]
        total = f"{outcomes[0].seconds:.3g}"
        print("|", " | ".join([workload.name, f"{n_rows:,}", total, *cells]), "|", flush=True)
        slowest = max(run.seconds for run in outcomes)
        if 3 * slowest > MOST_SECONDS or 3 * 8 * (problem.X.size + n_rows) > MOST_BYTES:
            break


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=NAMES, help=f"workloads (default: {' '.join(NAMES)})")
    add("--route", action="append", default=[], help="also time this route, forced")
    add("--up-to", type=float, default=1e8, metavar="N", help="the most rows (default: 1e8)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no workload is named {min(unknown)!r}; `-m benchmarks --help` lists them")
    forced_columns = [f"Forcing {route}" for route in options.route]
    columns = ["Name", "N", "Seconds", "A row, and the route", *forced_columns]
    print("|", " | ".join(columns), "|\n" + "| --- " * len(columns) + "|")
    for name in options.names:
        sweep(WORKLOADS[name], options.route, options.up_to)


if __name__ == "__main__":
    main()
