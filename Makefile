# Every target sets up what it needs, under .venv and .venv-peers.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PEERS := .venv-peers/.ready

.PHONY: install quickstart test test-slow lint peers bench

install: $(READY)

quickstart: $(READY)
	$(BIN)/tf-dt quickstart

test: $(READY)
	$(BIN)/pytest -q -n 2 -m "not slow"

test-slow: $(READY)
	$(BIN)/pytest -q -n 2 -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

peers: $(PEERS)

bench: $(READY) $(PEERS)
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python experiments/benchmark.py

$(READY): setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[dev,mujoco]"
	touch $@

$(PEERS): experiments/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	touch $@
