PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

.PHONY: demo test test-slow test-all test-libraries lint test-colab test-3.14 test-wine test-install bench

demo: .venv/.demo
	$(BIN)/python scripts/demo.py

test: .venv/.dev
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -q --ignore tests/libraries -m "not slow"

# The slow tests too, and each kernel is started from nothing instead of forked.
test-all: .venv/.dev
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -q --ignore tests/libraries --real-kernels

test-slow: .venv/.dev
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -q --ignore tests/libraries --real-kernels -m slow

test-libraries: .venv/.libraries
	$(BIN)/python -m pytest -n auto --maxprocesses 8 -q tests/libraries

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# On each other platform: the cases of these files, less those with a heavy library, and what is special to platforms.
PLATFORM_CASES := basics: state: inputs: progress:
PLATFORM_TESTS := -m pytest -n $(JOBS) -q -m "not slow" tests/test_cases.py tests/platforms tests/kernel/test_transparency.py \
	-k "$(PLATFORM_CASES:%=% or) not test_cases"
PLATFORM_PACKAGES := duckdb matplotlib pandas polars pyarrow pytest pytest-timeout tqdm

# Colab's versions, which are also the oldest kernel, shell, widgets and pandas that are supported.
test-colab: .venv-colab/.ready
	.venv-colab/bin/python $(PLATFORM_TESTS)

test-3.14: .venv-3.14/.ready
	.venv-3.14/bin/python $(PLATFORM_TESTS)

# Under Wine, Python can use a pipe for its output but not a file.
test-wine: SHELL := bash
test-wine: .venv-wine/.ready
	set -o pipefail; printf '%s\n' $(PLATFORM_CASES) test_windows | \
		WINEPREFIX=$(CURDIR)/.venv-wine/prefix WINEDEBUG=-all xargs -n 1 -P $(JOBS) \
		wine .venv-wine/python/python.exe -X utf8 -m pytest -q -p no:cacheprovider -m "not slow" \
		tests/test_cases.py tests/platforms/test_windows.py -k 2>&1 | cat

test-install: .venv/.dev
	$(BIN)/python scripts/check_install.py

bench: .venv/.dev
	$(BIN)/python -m benchmarks

.venv/.demo .venv/.dev .venv/.libraries: .venv/.%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	$(BIN)/python -m compileall -q src
	touch $@

.venv-colab/.ready: pyproject.toml tests/platforms/colab.txt
	micromamba create -y -q -p $(CURDIR)/$(@D) -c conda-forge python=3.13 pip
	$(@D)/bin/python -m pip install --quiet -r tests/platforms/colab.txt --editable . $(PLATFORM_PACKAGES) pytest-xdist
	touch $@

.venv-3.14/.ready: pyproject.toml
	micromamba create -y -q -p $(CURDIR)/$(@D) -c conda-forge python=3.14 pip
	$(@D)/bin/python -m pip install --quiet --editable . $(PLATFORM_PACKAGES) pytest-xdist
	touch $@

.venv-wine/.ready: pyproject.toml scripts/set_up_wine.sh
	scripts/set_up_wine.sh $(@D) $(PLATFORM_PACKAGES)
	touch $@
