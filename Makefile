PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint setup perf perf-gpu

demo: setup
	$(BIN)/bench run studies/demo.yaml
	@echo "(bench is $(BIN)/bench, or run: . $(BIN)/activate)"

test: lint
	$(BIN)/pytest -q -n 2 -m "not slow"

test-all: lint .venv/litert/installed
	$(BIN)/pytest -q -n 2
	.venv/litert/bin/pytest -q -k litert

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

perf: .venv/perf.installed
	$(BIN)/python -m perf.peer_race

# GRID takes further options for perf.grid, such as the small sizes that a CPU can finish.
perf-gpu: .venv/dev.installed .venv/perf.installed
	$(BIN)/pytest -q tests/test_training.py
	$(BIN)/python -m perf.grid --peer $(GRID)
	$(BIN)/python -m perf.grid --gpu-gigabytes 8 --resolutions 768 --images 200 --epochs 1 --steps 3 $(GRID)
	$(BIN)/python -m perf.peer_race --augmentation random-affine --weights random --resolutions 224 --optimisers sgdm

setup: .venv/bench.installed

.venv/bench.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

# LiteRT's converter needs older libraries than constraints.txt names, so it gets an environment of its own.
.venv/litert/installed: pyproject.toml
	$(PYTHON) -m venv .venv/litert
	.venv/litert/bin/pip install --quiet --editable ".[litert]" pytest hypothesis scikit-image
	@touch $@

.venv/%.installed: .venv/bench.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	@touch $@
