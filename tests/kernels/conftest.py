import pytest

from fastbasis.kernels import threads


@pytest.fixture(params=[1, 2, 3, 7], ids="{} workers".format)
def n_workers(request, monkeypatch):
    """Share even the smallest job among this many workers, whatever the number of cores."""
    monkeypatch.setattr(threads, "CYCLES_PER_WORKER", 1e-6)
    monkeypatch.setattr(threads, "CYCLES_PER_WAKING", 1e-6)
    with threads.limited_to(request.param):
        assert threads.workers_for(1) == request.param
        yield request.param
