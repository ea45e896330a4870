PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
OLDEST := $(CURDIR)/.venv-oldest/bin

.PHONY: demo test test-all test-libraries lint test-oldest test-install bench

demo: .venv/.demo
	$(BIN)/python scripts/demo.py

test: .venv/.dev
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -q --ignore tests/libraries -m "not slow"

# The slow tests too, and each kernel is started from nothing instead of forked.
test-all: .venv/.dev
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -q --ignore tests/libraries --real-kernels

test-libraries: .venv/.libraries
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -q tests/libraries

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The oldest kernel, shell and pandas that are supported.
test-oldest: .venv-oldest/.ready
	$(OLDEST)/python -m pytest -n auto --maxprocesses 8 -q tests/kernel/test_transparency.py tests/test_cases.py \
		-k "transparency or basics: or frame"

test-install: .venv/.dev
	$(BIN)/python scripts/check_install.py

bench: .venv/.dev
	$(BIN)/python -m benchmarks

.venv/.demo .venv/.dev .venv/.libraries: .venv/.%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

.venv-oldest/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	$(OLDEST)/python -m pip install --quiet --editable . "ipykernel==6.29.*" "ipython==8.*" "pandas==2.*" \
		matplotlib tqdm pytest pytest-timeout pytest-xdist
	touch $@
