"""Results as the Markdown table that the docs show."""

import platform
from importlib.metadata import version

import numba
from cpuinfo import get_cpu_info
from threadpoolctl import threadpool_info

import fastbasis as fb

COLUMNS = ("Id", "Workload", "fastbasis", "Peer", "Ratio", "Target", "Met", "Route")
FOOTNOTE = (
    "A peer “on n rows” is linear in N: it ran on that many, its time is scaled up to N,"
    " and the answers were compared on those rows."
)


def machine():
    blas = {
        f"{pool['internal_api']} ({pool.get('architecture')} kernel, {pool['num_threads']} threads)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    libraries = (f"{name} {version(name)}" for name in ("numba", "numpy", "scipy", "scikit-learn"))
    return (
        f"{get_cpu_info().get('brand_raw', platform.machine())},"
        f" {numba.config.NUMBA_NUM_THREADS} threads. BLAS: {', '.join(sorted(blas)) or 'unknown'}."
        f" Python {platform.python_version()}, fastbasis {fb.__version__}, {', '.join(libraries)}."
    )


def header():
    return f"{_line(*COLUMNS)}\n{_line(*['---'] * len(COLUMNS))}"


def group_row(group):
    return _line(f"**{group}**")


def note_row(workload, note):
    return _line(workload.id, workload.title, note)


def result_row(workload, result):
    peer = ""
    if result.peer:
        fewer = f" on {result.peer_rows:,} rows" if result.peer_rows < result.rows else ""
        peer = f"{result.peer.name}{fewer}: {_cost(workload, result.rows, result.theirs)}"
    return _line(
        workload.id,
        f"{workload.title}, N={result.rows:,}",
        _cost(workload, result.rows, result.ours),
        peer,
        _figure(result.figure) + result.target.unit,
        *_goal_and_verdict(result),
        result.ours.route,
    )


def _goal_and_verdict(result):
    target = result.target
    if not result.agrees:
        return "", f"**answers differ by {result.difference:.0e}**"
    if target.at_least is not None:
        goal, met = f"≥ {_figure(target.at_least)}", result.figure >= target.at_least
    elif target.at_most is not None:
        goal, met = f"≤ {_figure(target.at_most)}", result.figure <= target.at_most
    else:
        return "", ""
    return goal + target.unit, "yes" if met else "**no**"


def _cost(workload, rows, outcome):
    seconds = outcome.seconds
    parts = [f"{_figure(seconds)} s" if seconds >= 1 else f"{_figure(1e3 * seconds)} ms"]
    if outcome.megabytes is not None:
        parts.append(f"{outcome.megabytes:.0f} MB")
    elif workload.per_row:
        parts.append(f"{_figure(rows / seconds / 1e6)} M rows/s")
    return ", ".join(parts)


def _figure(number):
    return f"{number:.3g}" if number < 100 else f"{number:,.0f}"


def _line(*cells):
    return "| " + " | ".join([*cells, *[""] * (len(COLUMNS) - len(cells))]) + " |"
