PYTHON ?= python3
VENV := .venv
PINS :=
SHARE := 16
BIN := $(VENV)/bin
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --dist worksteal
FOLDERS := api cli driver egraph frontend lowering passes rules runtime terms
SOURCES := $(sort $(shell find $(FOLDERS) -type f ! -name '*.pyc'))
OLDEST = $(shell sed -nE 's/^ *"(egglog|numba|numpy|scipy)>=([0-9.]+).*/\1==\2/p' pyproject.toml)

.PHONY: demo test test-oldest test-newest sweeps backends fuzz mutants lint bench bench-gradbench FORCE

demo: $(VENV)/installed $(VENV)/with-plot
	$(BIN)/python examples/fit_garch.py

test: $(VENV)/installed $(VENV)/with-test
	$(PYTEST) -m "not sweep"

test-oldest:
	$(MAKE) test VENV=.venv-oldest PINS="$(OLDEST)"

test-newest:
	$(MAKE) test VENV=.venv-newest

sweeps: $(VENV)/installed $(VENV)/with-test
	$(PYTEST) -m sweep

backends: $(VENV)/installed $(VENV)/with-test
	$(PYTEST) -m "not sweep" --share $(SHARE)
	PYTHONPATH=tests $(BIN)/python -m fuzz.run --seed 0 --count 40 --both-every 1 --shrink 0 --folder .fuzz/backends

fuzz: $(VENV)/installed $(VENV)/with-test
	PYTHONPATH=tests $(BIN)/python -m fuzz.run $(FUZZ)

mutants: $(VENV)/installed $(VENV)/with-test
	PYTHONPATH=tests $(BIN)/python -m support.mutants $(MUTANTS)

lint: $(VENV)/installed $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p satgrad

bench: $(VENV)/installed $(VENV)/with-bench
	$(BIN)/python benchmarks/run.py

bench-gradbench: $(VENV)/installed $(VENV)/with-bench
	$(BIN)/python benchmarks/gradbench/compare.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The editable install links file by file, so it is redone when the list of files changes.
INSTALL = $(BIN)/pip install --quiet $(PINS) --config-settings editable_mode=strict --editable

$(VENV)/sources: FORCE | $(BIN)/python
	@echo $(SOURCES) | cmp -s - $@ || echo $(SOURCES) > $@

$(VENV)/installed: $(VENV)/sources pyproject.toml
	$(INSTALL) .
	@touch $@

$(VENV)/with-%: pyproject.toml | $(VENV)/installed
	$(INSTALL) '.[$*]'
	@touch $@
