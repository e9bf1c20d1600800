# Every target does its own set-up, in .venv. Only test-slow downloads models, and none downloads data on a CPU.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export ORT_DISABLE_TELEMETRY := 1
# The tests start many programs, which should not each compile calwrap again.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(BIN):$(PATH)

.PHONY: demo docs test test-slow stress bench lint

demo: $(VENV)/.product
	mkdir -p demo
	cd demo && $(BIN)/calwrap train --plugin maxent_mean
	cd demo && $(BIN)/calwrap export --temperature auto model.pt
	cd demo && $(BIN)/calwrap evaluate model.onnx --shift T0,T1 --ood gaussian

docs: $(VENV)/.dev
	$(BIN)/python -m tools.reference
	$(BIN)/mkdocs build

# Each worker keeps the memory that it frees, since asking the system for it again is slow.
test: export MALLOC_MMAP_THRESHOLD_ := 1000000000
test: export MALLOC_TRIM_THRESHOLD_ := 1000000000
test: lint tests/node/node_modules
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: $(VENV)/.bench
	$(BIN)/pytest -m slow

stress: $(VENV)/.dev
	$(BIN)/python -m tests.stress.parsers
	$(BIN)/python -m tests.stress.kills

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.speed

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Tests that need Node, Chromium or promtool skip where those are missing.
tests/node/node_modules: tests/node/package.json
	if command -v npm >/dev/null; then cd tests/node && npm install --ignore-scripts --no-package-lock --no-audit --no-fund; fi

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(VENV)/bin/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/bin/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.product

$(VENV)/.bench: pyproject.toml | $(VENV)/bin/pip
	$(BIN)/pip install --quiet --editable '.[bench]'
	touch $@ $(VENV)/.dev $(VENV)/.product
