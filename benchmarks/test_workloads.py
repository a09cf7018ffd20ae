"""The same table under pytest-benchmark, to save runs and compare them.

pytest benchmarks -k gauss-64 --benchmark-autosave --benchmark-compare
"""

import pytest

from .harness import measure
from .problems import UnavailableError
from .workloads import GROUPS

WORKLOADS = [
    pytest.param(workload, id=workload.id, marks=pytest.mark.benchmark(group=group))
    for group, workloads in GROUPS.items()
    for workload in workloads
]


@pytest.mark.parametrize("workload", WORKLOADS)
def test_answers_agree_with_the_peers(benchmark, workload):
    if benchmark.disabled:
        pytest.skip("the peers run between timed rounds")
    try:
        results = measure(workload, repeat=benchmark.pedantic)
    except UnavailableError as reason:
        pytest.skip(str(reason))
    for result in results:
        benchmark.extra_info[result.peer.name if result.peer else "alone"] = result.figure
        assert result.agrees, f"{result.peer.name} differs by {result.difference:.0e}"
