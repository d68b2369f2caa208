PYTHON ?= python3
BIN := .venv/bin
# By file, since a file's tests may share one cluster or one sweep.
PARALLEL ?= -n 2 --dist loadfile

.PHONY: demo docs gpu-check test test-fast test-floors lint tables

demo: .venv/installed
	$(BIN)/python -m cagl_bench.sweep launch quick

test: lint
	$(BIN)/python -m pytest $(PARALLEL)

test-fast: lint
	$(BIN)/python -m pytest $(PARALLEL) -m "not slow"

# The fast tests, with exactly the lowest version of each library that setup.cfg allows.
test-floors: .venv-floors/installed
	.venv-floors/bin/python -m pytest -m "not slow"

# Checks and times the GPU path, or says that there is no GPU.
gpu-check: .venv/test-installed
	$(BIN)/python benchmarks/gpu_check.py

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# Rewrites the generated pages, and builds the manual into build/site. A broken link fails it.
docs: .venv/installed
	$(BIN)/python -m pip install --quiet -e ".[docs]"
	$(BIN)/python docs/site/generate.py
	$(BIN)/python docs/site/build.py build/site

tables: .venv/installed
	$(BIN)/python results/refresh.py

.venv/installed: setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/test-installed: .venv/installed
	$(BIN)/python -m pip install --quiet -e ".[test]"
	touch $@

.venv-floors/installed: setup.cfg
	$(PYTHON) -m venv --clear .venv-floors
	sed -En '/^ +setuptools/d; s/^ +([A-Za-z][A-Za-z0-9_-]*)>=/\1==/p' setup.cfg > .venv-floors/floors.txt
	.venv-floors/bin/python -m pip install --quiet --constraint .venv-floors/floors.txt -e ".[test]"
	touch $@
