PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Put before each command that starts Ray, for instance to give it a network of its own.
ISOLATE ?=

.PHONY: install demo test quick lint revisions

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	ECGCLIP_DATA= $(ISOLATE) $(BIN)/python sweeps/ablations.py $(ARGS)

test: install
	$(ISOLATE) $(BIN)/pytest -q $(ARGS)

quick: install
	$(ISOLATE) $(BIN)/pytest -q -m 'not slow' $(ARGS)

revisions: install
	$(ISOLATE) $(BIN)/python -m tests.revisions $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
