#!/usr/bin/env bash
# The kernels take their vector width and tile shape from the CPU that Numba targets,
# so test them on other targets than the host. Usage: ci/test_cpus.sh [PYTHON]
set -euo pipefail
cd "$(dirname "$0")/.."
python=${1:-python}

host_has_avx2() {
    "$python" -c '
from llvmlite.binding import get_host_cpu_features
features = get_host_cpu_features()
raise SystemExit(not (features.get("avx2") and features.get("fma")))'
}

if host_has_avx2; then
    echo "Kernels for AVX2"
    # With a name alone Numba keeps the host's features, AVX-512 among them.
    NUMBA_CPU_NAME=haswell \
        NUMBA_CPU_FEATURES=+64bit,+sse,+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2,+fma \
        "$python" -m pytest tests/kernels
fi

echo "Kernels for a generic CPU"
NUMBA_CPU_NAME=generic "$python" -m pytest tests/kernels
