"""Time fastbasis beside its peers, and print a Markdown table.

The ratio is the fastest peer's time over ours. The exit status is 1 if a workload fails or two
answers differ.
"""

import argparse
import platform
import sys
import traceback
from fnmatch import fnmatch
from importlib.metadata import version

from cpuinfo import get_cpu_info
from threadpoolctl import threadpool_info

import fastbasis as fb

from .harness import UnavailableError, measure
from .peers import N_CORES
from .workloads import GROUPS, MAIN_GROUPS

COLUMNS = ("Name", "Workload", "N", "fastbasis", "Fastest peer", "Its time", "Ratio", "Route")


def parser():
    names = (f"{group}: {' '.join(w.name for w in rows)}" for group, rows in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(names),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "patterns",
        nargs="*",
        default=list(MAIN_GROUPS),
        metavar="PATTERN",
        help=f"a group, a name, or a glob such as '*' (default: {' '.join(MAIN_GROUPS)})",
    )
    add("--quick", action="store_true", help="use a sixteenth of the rows, and less time")
    add("--rows", type=float, help="use this many rows, such as 1e6")
    add("--all-peers", action="store_true", help="also time naive NumPy and scikit-learn")
    return parser


def machine():
    kernels = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    libraries = (f"{name} {version(name)}" for name in ("numba", "numpy", "scipy", "scikit-learn"))
    return (
        f"{get_cpu_info().get('brand_raw', platform.machine())}, {N_CORES} cores."
        f" BLAS kernel: {', '.join(sorted(kernels)) or 'unknown'}."
        f" Python {platform.python_version()}, fastbasis {fb.__version__}, {', '.join(libraries)}."
    )


def print_row(*cells):
    print("|", " | ".join([*cells, *[""] * (len(COLUMNS) - len(cells))]), "|", flush=True)


def figure(number):
    return f"{number:.3g}" if number < 100 else f"{number:,.0f}"


def duration(seconds):
    return f"{figure(seconds)} s" if seconds >= 1 else f"{figure(1e3 * seconds)} ms"


def size_for(workload, options):
    if options.rows or not options.quick:
        return int(options.rows or workload.n_rows)
    if workload.quick_rows == 0:
        raise UnavailableError("no N makes it quick")
    return workload.quick_rows or min(workload.n_rows, max(workload.n_rows // 16, 20_000))


def run(workload, options):
    """Print a workload's row, and return whether all went well."""
    peers = workload.peers + (workload.slower_peers if options.all_peers else ())
    try:
        n_rows = size_for(workload, options)
        ours, results = measure(workload, n_rows, peers, 0.4 if options.quick else 3.0)
    except (UnavailableError, ModuleNotFoundError) as reason:
        print_row(workload.name, workload.title, "", f"skipped: {reason}")
        return True
    except Exception as error:
        traceback.print_exc(limit=-1)
        print_row(workload.name, workload.title, "", f"**not run**: {error!r:.100}")
        return False

    def agrees(peer):
        return peer.difference <= workload.tolerance

    def cells(peer):
        scaled = f", from {peer.n_rows:,} rows" if peer.n_rows < n_rows else ""
        ratio = f"{figure(peer.seconds / ours.seconds)}×"
        verdict = ratio if agrees(peer) else f"**answers differ by {peer.difference:.0e}**"
        return peer.name, duration(peer.seconds) + scaled, verdict

    results.sort(key=lambda peer: peer.seconds)
    fastest = cells(results[0]) if results else ("", "", "")
    our_cells = workload.name, workload.title, f"{n_rows:,}", duration(ours.seconds)
    print_row(*our_cells, *fastest, ours.remark)
    for peer in results[1:]:
        if options.all_peers or not agrees(peer):
            print_row("", "", "", "", *cells(peer))
    return all(map(agrees, results))


def main():
    options = parser().parse_args()
    chosen = set()
    for pattern in options.patterns:
        names = {
            workload.name
            for group, workloads in GROUPS.items()
            for workload in workloads
            if fnmatch(group, pattern) or fnmatch(workload.name, pattern)
        }
        chosen |= names or parser().error(f"nothing matches {pattern!r}; --help lists the names")

    print(machine(), end="\n\n")
    print_row(*COLUMNS)
    print_row("---", "---", "--:", "--:", "---", "--:", "--:", "---")
    succeeded = True
    for group, workloads in GROUPS.items():
        if workloads := [workload for workload in workloads if workload.name in chosen]:
            print_row(f"**{group}**")
        for workload in workloads:
            succeeded &= run(workload, options)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
