#!/usr/bin/env bash
# Install a wheel, an sdist and the last commit's git URL, each into a clean environment outside
# the checkout, and fit with the required dependencies alone. Needs uv and git.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

uv build --quiet --out-dir dist "$checkout"
cp "$checkout/ci/installed_fit.py" .

for package in dist/*.whl dist/*.tar.gz "git+file://$checkout"; do
    echo "Installing $package"
    rm -rf env
    uv venv --quiet env
    uv pip install --quiet --python env "$package"
    env/bin/python installed_fit.py
    env/bin/fastbasis --help >/dev/null
done
