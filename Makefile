# Each target sets up what it needs in .venv. To pass flags: make sweep ARGS="--trials 20"
PYTHON ?= python3
BIN := .venv/bin
# Where it can, this leaves the slow tests no network but loopback.
OFFLINE := $(shell unshare --net ip link >/dev/null 2>&1 && echo tests/tools/offline)

.PHONY: sweep ui test test-slow test-cluster test-wheel test-cuda lint

sweep: .venv/installed
	$(BIN)/python -m raygge.tune --space hqd_em $(ARGS)

ui: .venv/installed
	$(BIN)/python -m raygge ui $(ARGS)

test: .venv/installed-dev
	$(BIN)/python -m pytest -m "not slow and not cluster and not wheel" $(ARGS)

test-slow: .venv/installed-dev
	$(OFFLINE) $(BIN)/python -m pytest -m slow $(ARGS)

test-cluster: .venv/installed-dev
	$(BIN)/python -m pytest -m cluster $(ARGS)

test-wheel: .venv/installed-dev
	$(BIN)/python -m pytest -m wheel $(ARGS)

test-cuda: .venv/installed-dev
	$(BIN)/python -m pytest -m cuda $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "raygge needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable ".[dev,images,nouns,text,aws]"
	@touch $@ .venv/installed
