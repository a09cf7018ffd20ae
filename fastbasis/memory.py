"""How much memory this process may still take."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

_UNKNOWN = 1 << 40


def available_bytes() -> int:
    """The least of what the system, the container and the process's own limits allow."""
    room = [_UNKNOWN]
    with contextlib.suppress(AttributeError, ValueError, OSError):  # Windows has no `sysconf`.
        room.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, ValueError, KeyError, ImportError):  # The rest is Linux's.
        import resource

        room.append(1024 * _numbers("/proc/meminfo")["MemAvailable"])
        used = _numbers("/proc/self/status")
        for kind, name in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                room.append(limit - 1024 * used[name])
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        room.append(limit - _numbers("/sys/fs/cgroup/memory.stat")["anon"])
    return max(min(room), 0)


def _numbers(path: str) -> dict[str, int]:
    lines = (line.split() for line in Path(path).read_text().splitlines())
    return {own[0].rstrip(":"): int(own[1]) for own in lines if own[1:] and own[1].isdigit()}
