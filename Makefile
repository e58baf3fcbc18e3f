VERSION := $(strip $(shell cat .python-version))
ifeq ($(OS),Windows_NT)
PYTHON ?= py -$(VERSION)
SCRIPTS := Scripts
else
PYTHON ?= python$(VERSION)
SCRIPTS := bin
endif
BIN := .venv/$(SCRIPTS)
LITERT := .venv/litert/$(SCRIPTS)
INSTALL := -m pip install --quiet --only-binary :all:
# `make PINS=` installs the newest libraries instead.
PINS ?= --constraint constraints.txt

.PHONY: demo test quick-tests test-all lint hooks setup perf perf-gpu

demo: setup
	$(BIN)/bench run studies/demo.yaml
	@echo "(bench is $(BIN)/bench, or run: . $(BIN)/activate)"

test: lint quick-tests

quick-tests: .venv/dev.installed
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

test-all: lint .venv/litert/installed
	$(BIN)/pytest -q -n 2 --dist worksteal
	$(LITERT)/pytest -q -k litert

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

hooks: .venv/dev.installed
	$(BIN)/pre-commit install

perf: .venv/perf.installed
	$(BIN)/python -m perf.peer_race

# GRID takes further options for perf.grid, such as the small sizes that a CPU can finish.
perf-gpu: .venv/dev.installed .venv/perf.installed
	$(BIN)/pytest -q -m "not slow" tests/test_training.py tests/gpu
	$(BIN)/python -m perf.grid --peer --check $(GRID)
	$(BIN)/python -m perf.grid --gpu-gigabytes 8 --resolutions 768 --images 200 $(GRID)
	$(BIN)/python -m perf.peer_race --augmentation random-affine --weights random --resolutions 224 --optimisers sgdm

setup: .venv/bench.installed

# An environment of another Python cannot be upgraded, so it is made anew.
.venv/created: .python-version
	@$(PYTHON) -c "" || { echo "This needs Python $(VERSION). Get it from python.org or with 'uv python install $(VERSION)', \
	or name yours: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv --clear .venv
	@touch $@

.venv/bench.installed: .venv/created pyproject.toml constraints.txt
	$(BIN)/python $(INSTALL) $(PINS) --editable .
	@touch $@

# LiteRT's converter needs an older torch than constraints.txt names, so it gets an environment of its own.
.venv/litert/installed: .venv/created pyproject.toml
	$(PYTHON) -m venv .venv/litert
	$(LITERT)/python $(INSTALL) litert-torch "transformers>=5"
	$(LITERT)/python $(INSTALL) --no-warn-conflicts --editable ".[litert]" pytest hypothesis scikit-image
	@touch $@

.venv/%.installed: .venv/bench.installed
	$(BIN)/python $(INSTALL) $(PINS) --editable ".[$*]"
	@touch $@
