# Each target sets up $(VENV) first. Choose the interpreter with `make PYTHON=python3.13 ...`.
PYTHON ?= python3
NEW_PYTHON ?= 3.13
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: demo test test-cpus lint bench check-package check-versions

demo: $(READY)  ## Fit millions of points, beside naive NumPy
	$(BIN)/python -m benchmarks.demo

# OpenBLAS's idle threads would spin on the cores that the other test processes need.
test test-cpus: export OPENBLAS_THREAD_TIMEOUT = 4

test: $(READY)  ## Run the tests on all cores; ARGS go to pytest
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

test-cpus: $(READY)  ## Run the kernels' tests as compiled for AVX2 and for a generic CPU
	ci/test_cpus.sh $(BIN)/python

lint: $(READY)  ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)  ## Print the table of speed ratios; try ARGS="dense --quick"
	$(BIN)/python -m benchmarks $(ARGS)

check-package: $(READY)  ## Install a wheel, an sdist and a git URL, and fit with each
	PATH="$(abspath $(BIN)):$$PATH" ci/check_package.sh

check-versions: $(READY)  ## Run the tests on NEW_PYTHON (a version or path), then on the oldest dependencies
	PATH="$(abspath $(BIN)):$$PATH" ci/check_versions.sh $(NEW_PYTHON) highest
	PATH="$(abspath $(BIN)):$$PATH" ci/check_versions.sh 3.11 lowest-direct

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
