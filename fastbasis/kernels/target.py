"""Block sizes, taken from the CPU that Numba compiles for (which need not be the host's)."""

import platform

import numba
from numba.core.codegen import get_host_cpu_features

_chosen = vars(numba.config)["CPU_FEATURES"]
_features = get_host_cpu_features() if _chosen is None else _chosen
_enabled = {feature[1:] for feature in _features.split(",") if feature.startswith("+")}

LANES = 8 if "avx512f" in _enabled else 4 if "avx" in _enabled else 2
"""Doubles in one hardware register."""

REGISTERS = 32 if LANES == 8 or platform.machine().lower() in ("aarch64", "arm64") else 16

WIDTH = 4 * LANES
"""Rows that a kernel handles at once: four registers, enough to hide the latency of an FMA."""

TILE_ROWS = max(128, 32 * LANES)
"""Rows in a tile, as a rule: enough that summing across lanes is a small part of a dot product."""

SLOT_PADDING = 8
"""Unused doubles after each slot. The spare cache line spreads the slots over all cache sets."""
