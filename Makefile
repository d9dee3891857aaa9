# ONNX Runtime and POT have no builds for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
OLD := .venv/old-transformers
LOWEST := .venv/lowest
PARALLEL := -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
TEST := OMP_NUM_THREADS=1 SUMPICK_OLD_TRANSFORMERS=$(CURDIR)/$(OLD) $(BIN)/pytest $(PARALLEL)

.PHONY: quickstart install test quick bytecode lowest lint gpu

quickstart: install
	$(BIN)/sumpick run quickstart

install: .venv/installed

test: bytecode
	$(TEST)

quick: bytecode
	$(TEST) -m "not slow" --no-training

# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the source again.
bytecode: .venv/installed-dev
	$(BIN)/python -m compileall -q sumpick configs datamodules experiments lightning_modules

# The tests that are not marked slow, with each direct dependency at the lower bound in pyproject.toml.
lowest: $(LOWEST)/installed
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest $(PARALLEL) -m "not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p sumpick
	$(BIN)/lint-imports

# Installs nothing, since a GPU machine often has a preinstalled torch and no network.
# The tests run in one worker process, which pytest-xdist replaces after a crash or a timeout.
GPU_PYTHON ?= $(or $(wildcard $(BIN)/python),python3)
GPU_TESTS ?= tests/gpu
gpu:
	$(GPU_PYTHON) -m pytest $(GPU_TESTS) -p tests.gpu.plugin -n 1 --max-worker-restart 100 \
		--timeout 180 --timeout-method thread -q --tb short --disable-warnings -r N $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

# The old transformers and bert-score are the tests' oracles for beam search and BERTScore.
.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	$(BIN)/pip install --quiet --upgrade --no-deps --target $(OLD) \
		transformers==4.56.2 huggingface-hub==0.36.2 tokenizers==0.22.2 bert-score==0.3.13
	touch $@

$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -nE '/^dependencies/,/^]/s/^ *"([a-z0-9-]+)[^>]*>=([0-9.]+).*/\1==\2/p' pyproject.toml > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet -c $(LOWEST)/constraints.txt -e '.[dev]'
	touch $@
