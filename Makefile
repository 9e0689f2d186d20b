PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
NATIVE = $(shell find src_c -type f) setup.py pyproject.toml

.PHONY: demo test lint examples bench bench-numpy bench-posterior gpu-check clean

demo: $(VENV)/built
	$(BIN)/python examples/demo.py

test: $(VENV)/with-test
	$(BIN)/python -m pytest -n auto

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(filter %.pxi %.pxd,$(NATIVE))
	$(BIN)/mypy

examples: $(VENV)/with-examples
	for script in examples/*.py; do $(BIN)/python $$script || exit; done

bench: $(VENV)/with-bench
	$(BIN)/python bench/steps.py

bench-numpy: $(VENV)/built
	$(BIN)/python bench/steps.py --peers numpy

bench-posterior: $(VENV)/with-bench
	$(BIN)/python bench/posterior.py

gpu-check:
	PYTHON=$(PYTHON) tests/cuda/check_hardware.sh

clean:
	rm -rf $(VENV) build figures *.egg-info sgmc/native/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"

$(VENV)/built: $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[formula,plot]"
	touch $@

$(VENV)/with-%: $(VENV)/built
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
