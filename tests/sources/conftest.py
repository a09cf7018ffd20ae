from types import SimpleNamespace

import numpy as np
import pytest

from fastbasis.sources import Request, open_source, screen


def _decoded(columns):
    return [None if code < 0 else c.values[code] for c in columns for code in c.codes]


def _read(X, y=None, weights=None, *, numbers=None, labels=(), missing=None, **options):
    options.setdefault("targets", y is not None)
    source = open_source(X, y, weights, **options)
    if numbers is None:
        numbers = [p for p in range(len(source.schema)) if p not in labels]
    chunks = list(source.chunks(Request(tuple(numbers), tuple(labels))))
    assert all(chunk.n_rows for chunk in chunks)
    assert [c.first_row for c in chunks] == np.cumsum([0] + [c.n_rows for c in chunks])[
        :-1
    ].tolist()
    for chunk in chunks:
        for block in chunk.numbers + chunk.targets:
            assert type(block) is np.ndarray and block.ndim == 2 and len(block) == chunk.n_rows
            assert block.dtype in (np.float64, np.float32) and block.flags.aligned
        assert all(column.codes.dtype == np.int64 for column in chunk.labels)
    dropped = 0
    if missing:
        screened = [pair for chunk in chunks for pair in screen(chunk, missing)]
        chunks, dropped = [piece for piece, _ in screened], sum(n for _, n in screened)

    def joined(part):
        blocks = [np.hstack(getattr(c, part)) for c in chunks if getattr(c, part)]
        return np.vstack(blocks) if blocks else None

    return SimpleNamespace(
        source=source,
        chunks=chunks,
        dropped=dropped,
        X=joined("numbers"),
        y=joined("targets"),
        weights=[w for c in chunks if c.weights is not None for w in c.weights],
        offsets=[v for c in chunks if c.offsets is not None for v in c.offsets],
        labels=[_decoded([c.labels[j] for c in chunks]) for j in range(len(labels))],
        groups=_decoded([c.groups for c in chunks if c.groups is not None]),
    )


@pytest.fixture
def read():
    """Reads a whole source, checking each chunk against the contract."""
    return _read


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("fastbasis.sources.chunk.CHUNK_BYTES", 400)
