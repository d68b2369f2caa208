IS_RECENT := -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
VERSION := -c 'import sys; print(sys.base_prefix, sys.version)' 2>/dev/null
# The Python that .venv has stays, unless `make PYTHON=...` names another. The environment's variable does not count.
CANDIDATES := .venv/bin/python python3 python3.13 python3.12 python3.11 python3.14 python
PYTHON = $(shell for python in $(CANDIDATES); do $$python $(IS_RECENT) && break; done; echo $$python)
BIN := .venv/bin
# By file, since a file's tests may share one cluster or one sweep. Reordered, the slowest files would come last.
PARALLEL ?= -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: always demo docs gpu-check test test-fast test-floors lint tables

demo: .venv/installed
	$(BIN)/python -m cagl_bench.sweep launch quick

# Tests start hundreds of processes, and where Python may not write bytecode, each would compile the package again.
test: lint
	$(BIN)/python -m compileall -q cagl_bench algorithms datasets
	$(BIN)/python -m pytest $(PARALLEL)

test-fast: lint
	$(BIN)/python -m pytest $(PARALLEL) -m "not slow"

# The fast tests and those of Slurm, with exactly the lowest version of each library that setup.cfg allows.
test-floors: .venv-floors/installed
	.venv-floors/bin/python -m pytest -k "not slow or slurm"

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

.venv/pyvenv.cfg: always
	@$(PYTHON) $(IS_RECENT) || { echo "Python 3.11 or later is needed. Install it from python.org, or with" \
	  "'brew install python' or 'sudo apt install python3.11-venv', and run make again. PYTHON=PATH names one." >&2; exit 1; }
	@test "$$($(PYTHON) $(VERSION))" = "$$($(BIN)/python $(VERSION))" || rm -rf .venv
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv || { echo "Python could not make .venv. On Debian and Ubuntu," \
	  "run 'sudo apt install python3-venv', and then make again." >&2; exit 1; }

.venv/installed: setup.cfg .venv/pyvenv.cfg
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
