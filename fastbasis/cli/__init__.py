"""The `fastbasis` command: it runs a subcommand, and turns its errors into one line."""

from __future__ import annotations

import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fastbasis.cli.arguments import build_parser, in_flags


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status is 0, 1 for an error, 2 for wrong usage, or 128 plus a signal's number."""
    options = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack some label's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _cleaning_up_if_terminated(), warnings.catch_warnings():
            warnings.showwarning = _warn
            from fastbasis.cli import commands  # Only now, so that --help needs no NumPy.

            getattr(commands, options.command)(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        if isinstance(error, OSError) and error.filename:
            return _fail(f"{error.filename!r}: {error.strerror}.", 1)
        sentences = [str(error) or type(error).__name__, *getattr(error, "__notes__", ())]
        return _fail(in_flags(" ".join(sentences)), 1)
    return 0


def _warn(message: Warning | str, *where: object, **more: object) -> None:
    print("fastbasis: warning:", *in_flags(str(message)).splitlines(), file=sys.stderr)


def _fail(message: str, status: int) -> int:
    print("fastbasis: error:", *message.splitlines(), file=sys.stderr)
    return status


@contextmanager
def _cleaning_up_if_terminated() -> Iterator[None]:
    """By default SIGTERM ends the process on the spot, and would leave temporary files."""
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
