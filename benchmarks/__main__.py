"""Time fastbasis beside its peers and print the ratios as a Markdown table.

The exit status is 1 if a workload fails or two answers differ. A missed target only shows.
"""

import argparse
import sys
import traceback
from fnmatch import fnmatch

from . import report
from .harness import measure
from .problems import UnavailableError
from .workloads import GROUPS


def parser():
    ids = (f"{group}: {' '.join(w.id for w in workloads)}" for group, workloads in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(ids),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="a group, an id, or a glob such as 'poly-*'")
    add("--quick", action="store_true", help="fewer rows and rounds; not the targets' sizes")
    add("--all-peers", action="store_true", help="also time the peers that have no target")
    return parser


def matching(pattern):
    return {
        workload.id
        for group, workloads in GROUPS.items()
        for workload in workloads
        if fnmatch(group, pattern) or fnmatch(workload.id, pattern)
    }


def run(workload, **options):
    """Print a workload's rows, and return whether all went well."""
    try:
        results = measure(workload, **options)
    except UnavailableError as reason:
        print(report.note_row(workload, f"skipped: {reason}"))
        return True
    except Exception as error:
        traceback.print_exc()
        print(report.note_row(workload, f"**failed: {type(error).__name__}**"))
        return False
    for result in results:
        print(report.result_row(workload, result))
    return all(result.agrees for result in results)


def main():
    options = parser().parse_args()
    matches = {pattern: matching(pattern) for pattern in options.patterns or ["*"]}
    if unknown := [pattern for pattern, ids in matches.items() if not ids]:
        parser().error(f"no group or id matches {unknown[0]!r}; --help lists them")
    chosen = set().union(*matches.values())

    sys.stdout.reconfigure(line_buffering=True)
    print(report.machine(), report.header(), sep="\n\n")
    succeeded = True
    for group, workloads in GROUPS.items():
        if workloads := [workload for workload in workloads if workload.id in chosen]:
            print(report.group_row(group))
        for workload in workloads:
            succeeded &= run(workload, quick=options.quick, all_peers=options.all_peers)
    print(f"\n{report.FOOTNOTE}")
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
