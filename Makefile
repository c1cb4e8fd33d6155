# Every target sets up what it needs, in environments named .venv*.
PYTHON ?= python$(shell cat .python-version)
# Reverb and TensorFlow 2.20 have no build for that Python. The variable is for users of pyenv.
OLD_PYTHON ?= PYENV_VERSION=3.11 python3.11
BIN := .venv/bin
READY := .venv/.ready
PEERS := .venv-peers/.ready
REVERB := .venv-reverb/.ready
OLDEST := .venv-oldest/.ready

# Which tests run. CI passes "not release".
MARKS ?= not slow and not release
# A worker takes one file at a time, in the order that tests/conftest.py gives them.
POOL := -q -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: install quickstart test test-reverb test-oldest test-release lint peers reverb bench

install: $(READY)

quickstart: $(READY)
	$(BIN)/tf-dt quickstart

test: $(READY)
	$(BIN)/pytest $(POOL) -m "$(MARKS)" --durations 15

test-reverb: $(REVERB)
	.venv-reverb/bin/python -c "import reverb" 2>/dev/null
	.venv-reverb/bin/pytest -q -p no:cacheprovider tests/training/online/test_reverb.py

test-oldest: $(OLDEST)
	.venv-oldest/bin/pytest $(POOL) -m "not release" $(TESTS)

test-release: $(READY)
	TF_DT_TEST_AS_SHIPPED=1 $(MAKE) test MARKS=""
	$(MAKE) test-oldest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

peers: $(PEERS)

reverb: $(REVERB)

bench: $(READY) $(PEERS)
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python experiments/bench/run.py $(SUITES)

$(READY): setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[dev,mujoco]"
	touch $@

$(OLDEST): setup.py
	$(OLD_PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q -e ".[dev,mujoco]" "tensorflow==2.20.*"
	touch $@

$(REVERB): requirements/reverb.txt
	$(OLD_PYTHON) -m venv .venv-reverb
	.venv-reverb/bin/pip install -q -r $<
	.venv-reverb/bin/pip install -q --no-deps keras==3.12.4 -e .
	touch $@

$(PEERS): experiments/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	touch $@
