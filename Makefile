PYTHON ?= python3
BIN := .venv/bin
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --dist worksteal
FOLDERS := api cli driver egraph frontend lowering passes rules runtime terms
SOURCES := $(sort $(shell find $(FOLDERS) -type f ! -name '*.pyc'))

.PHONY: demo test sweeps fuzz mutants lint bench bench-gradbench FORCE

demo: .venv/installed .venv/with-plot
	$(BIN)/python examples/fit_garch.py

test: .venv/installed .venv/with-test
	$(PYTEST) -m "not sweep"

sweeps: .venv/installed .venv/with-test
	$(PYTEST) -m sweep

fuzz: .venv/installed .venv/with-test
	PYTHONPATH=tests $(BIN)/python -m fuzz.run $(FUZZ)

mutants: .venv/installed .venv/with-test
	PYTHONPATH=tests $(BIN)/python -m support.mutants $(MUTANTS)

lint: .venv/installed .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p satgrad

bench: .venv/installed .venv/with-bench
	$(BIN)/python benchmarks/run.py

bench-gradbench: .venv/installed .venv/with-bench
	$(BIN)/python benchmarks/gradbench/compare.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The editable install links file by file, so it is redone when the list of files changes.
INSTALL = $(BIN)/pip install --quiet --config-settings editable_mode=strict --editable

.venv/sources: FORCE | $(BIN)/python
	@echo $(SOURCES) | cmp -s - $@ || echo $(SOURCES) > $@

.venv/installed: .venv/sources pyproject.toml
	$(INSTALL) .
	@touch $@

.venv/with-%: pyproject.toml | .venv/installed
	$(INSTALL) '.[$*]'
	@touch $@
