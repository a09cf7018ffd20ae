import io

import pytest

from fastbasis.progress import reporting


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_function_gets_running_totals():
    calls = []
    with reporting(lambda *call: calls.append(call), None) as advance:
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
    with reporting(progress, 10) as advance:
        advance(4)
        advance(6)
    assert ("rows" in stderr.getvalue()) == shown


def test_other_values_are_refused():
    with pytest.raises(TypeError, match="progress must be"):
        reporting("yes", 1)
