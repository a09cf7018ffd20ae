"""Block sizes and costs for the CPU that Numba compiles for, which need not be the host's."""

import platform

import numba
from numba.core.codegen import get_host_cpu_features

_chosen = vars(numba.config)["CPU_FEATURES"]
_features = get_host_cpu_features() if _chosen is None else _chosen
_enabled = {feature[1:] for feature in _features.split(",") if feature.startswith("+")}

# The hardware.

LANES = 8 if "avx512f" in _enabled else 4 if "avx" in _enabled else 2
"""The number of doubles in one vector register."""

REGISTERS = 32 if LANES == 8 or platform.machine().lower() in ("aarch64", "arm64") else 16

L1_BYTES = 26_000 if LANES == 8 else 13_500
"""How much a kernel may keep in the first cache while other data streams past: about half of it."""

L2_BYTES = 600_000 if LANES == 8 else 300_000
"""The same for the second cache."""

# Block sizes.

WIDTH = 4 * LANES
"""The rows that a step handles at once. Four registers hide the latency of a multiply-add."""

TILE_ROWS = max(128, 32 * LANES)
"""The usual rows in a tile: enough that summing across lanes is a small part of a dot product."""

SLOT_PADDING = 8
"""Unused doubles after each slot. The spare cache line spreads the slots over all cache sets."""

LEFT, RIGHT = (6 if REGISTERS == 32 else 3), 4
"""The dot products of `LEFT` slots with `RIGHT` slots are summed together, in registers."""

PRIVATE_GRAM_VALUES = 3_000_000 if LANES == 8 else 0
"""Long tiles visit their sums seldom, so each worker keeps its own, up to this total."""

# Costs, in cycles of one core. They are rough, and serve only to choose routes and threads.

PRODUCTS_PER_CYCLE = 2 * LANES
"""The most multiply-adds that a core can do."""

CYCLES_PER_SECOND = 3e9
"""To weigh the measured time of reading a source against these costs."""

CYCLES_PER_UPDATE = 2.2
"""The cost of adding one quad to the sums of a sparse Gram matrix."""

CYCLES_PER_WORKER = 1e6
"""The least work for which a thread is woken."""

CYCLES_PER_WAKING = 1e5
"""The time that waking one thread takes from the others, which wait for the interpreter's lock."""

CYCLES_PER_SLICE = 3e8
"""The work that each thread does between two reports of progress, or two chances for Ctrl-C."""
