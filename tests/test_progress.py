import io
import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastbasis as fb
from fastbasis.progress import Reporter


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_function_gets_running_totals():
    calls = []
    with Reporter(lambda *call: calls.append(call), None) as reporter:
        advance = reporter.next_pass()
        advance(2)
        advance(3)
    assert calls == [(2, None), (5, None)]


@pytest.mark.parametrize(
    ("progress", "stream", "patience", "shown"),
    [
        (None, Terminal, 0, True),
        (None, Terminal, 1e9, False),
        (None, io.StringIO, 0, False),
        (False, Terminal, 0, False),
        (True, io.StringIO, 1e9, True),
    ],
)
def test_a_bar_appears_only_when_wanted(monkeypatch, progress, stream, patience, shown):
    stderr = stream()
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr("fastbasis.progress.PATIENCE", patience)
    with Reporter(progress, 10) as reporter:
        advance = reporter.next_pass()
        advance(4)
        advance(6)
    assert ("rows" in stderr.getvalue()) == shown


@pytest.mark.parametrize("stderr", [None, object(), io.StringIO()])
def test_no_bar_is_drawn_on_what_is_not_an_open_stream(monkeypatch, stderr):
    getattr(stderr, "close", list)()
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr("fastbasis.progress.PATIENCE", 0)
    chunks = iter([([0, 1], [1, 3]), ([2, 3], [5, 7])])
    assert fb.fit(fb.Linear(), chunks).coef == pytest.approx([2])


def test_other_values_are_refused():
    with pytest.raises(TypeError, match="progress must be"):
        Reporter("yes", 1)


@pytest.fixture
def long_work(rng):
    """Many slices of the kernels' work."""
    X = rng.uniform(size=(400_000, 8))
    return fb.Gaussian(X[:500], width=0.3), X, X[:, 0]


def test_progress_rises_within_one_array_to_its_total(long_work):
    calls = []
    fb.accumulate(*long_work, threads=1, progress=lambda *call: calls.append(call))
    done, totals = zip(*calls, strict=True)
    assert len(done) > 2 and (np.diff(done) > 0).all()
    assert set(totals) == {done[-1]} == {400_000}


def test_a_stream_has_no_total_and_dropped_rows_count():
    calls, chunks = [], iter([([0, 1, np.nan], [0, 1, 2]), ([], []), ([3, 4], [3, 4])])
    fb.fit(fb.Linear(), chunks, missing="drop", progress=lambda *call: calls.append(call))
    assert calls == [(3, None), (5, None)]


def test_ctrl_c_stops_at_the_next_slice_and_changes_nothing(long_work):
    basis, X, y = long_work
    statistics, seen = fb.Statistics(basis).update(X[:100], y[:100]), []
    before = statistics.gram

    def press_ctrl_c(done, total):
        seen.append(done)
        if done > 10_000:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        statistics.update(X, y, threads=1, progress=press_ctrl_c)
    assert seen[-1] < len(X) / 2 and statistics.n_rows == 100
    assert_array_equal(statistics.gram, before)
    assert statistics.update(X[:5], y[:5]).n_rows == 105
