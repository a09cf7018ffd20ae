#!/usr/bin/env bash
# The kernels take their vector width and tile shape from the CPU that Numba targets,
# so test them on other targets than the host. Usage: ci/test_cpus.sh [PYTHON]
set -euo pipefail
cd "$(dirname "$0")/.."
python=${1:-python}

host_has_avx512() {
    "$python" -c '
from llvmlite.binding import get_host_cpu_features
raise SystemExit(not get_host_cpu_features().get("avx512f"))'
}

# The two targets run side by side. A host with only AVX2 has tested that one already.
NUMBA_CPU_NAME=generic "$python" -m pytest -q tests/kernels &
generic=$!

if host_has_avx512; then
    # With a name alone Numba keeps the host's features, AVX-512 among them.
    NUMBA_CPU_NAME=haswell \
        NUMBA_CPU_FEATURES=+64bit,+sse,+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2,+fma \
        "$python" -m pytest -q tests/kernels
fi

wait "$generic"
