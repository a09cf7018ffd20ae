#!/usr/bin/env bash
# Run the tests in a new environment. Needs uv.
#   ci/check_versions.sh 3.13 highest          this Python, with the newest dependencies
#   ci/check_versions.sh 3.11 lowest-direct    the oldest that pyproject.toml allows
# The Python may be a version or a path. Further arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
usage="usage: $0 PYTHON highest|lowest-direct [PYTEST ARGUMENTS]"
python=${1:?$usage}
resolution=${2:?$usage}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

uv venv --quiet --python "$python" "$scratch/env"
uv pip install --python "$scratch/env" --resolution "$resolution" --editable ".[dev]"
NUMBA_CACHE_DIR="$scratch/cache" "$scratch/env/bin/python" -m pytest "${@:3}"
