PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --no-compile
CYTHON = $(shell find src_c sgmc -name '*.px[id]') $(wildcard examples/*/*.pyx)
LONG_EXAMPLE = examples/fashion_mnist.py
PLATFORM_CHECKS = $(addprefix check-,install lowest old-cpu aarch64 sanitizers clang pymc)
# Installs leave byte-compiling to the first import, so that has to be allowed to keep its work.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-all lint compile examples bench bench-numpy bench-posterior clean
.PHONY: gpu-check gpu-check-full check-platforms $(PLATFORM_CHECKS)

demo: compile $(VENV)/installed
	$(BIN)/python examples/demo.py

test: compile $(VENV)/with-test
	$(BIN)/python -m pytest -n auto -m "not slow"

test-slow: compile $(VENV)/with-test
	$(BIN)/python -m pytest -n auto -m slow

test-all: test test-slow

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(CYTHON)
	$(BIN)/mypy

# setup.py knows what is out of date, which depends on the processor and on SGMC_ISA.
compile: | $(VENV)/toolchain
	PYTHONPATH=$(VENV)/toolchain $(BIN)/python setup.py --quiet build_ext --inplace

# The last needs Debian's dataset-fashion-mnist package, and eight minutes.
examples: compile $(VENV)/with-examples
	for script in $(filter-out $(LONG_EXAMPLE),$(wildcard examples/*.py)) $(LONG_EXAMPLE); do \
	    $(BIN)/python $$script || exit; done

bench: compile $(VENV)/with-bench
	$(BIN)/python -m bench.engine.steps

bench-numpy: compile $(VENV)/installed
	$(BIN)/python -m bench.engine.steps --peers numpy

bench-posterior: compile $(VENV)/with-bench
	$(BIN)/python -m bench.models.glm.posterior

gpu-check:
	$(PYTHON) tests/engine/cuda/check_hardware.py

gpu-check-full:
	$(PYTHON) tests/engine/cuda/check_hardware.py --full

check-platforms: $(PLATFORM_CHECKS)

# Each script says what it checks, and what it needs.
check-install:
	tests/platforms/install.sh $(PYTHONS)

check-pymc:
	tests/platforms/pymc.sh $(PYTHONS)

$(filter-out check-install check-pymc,$(PLATFORM_CHECKS)): check-%: compile $(VENV)/with-test
	PYTHON=$(BIN)/python tests/platforms/$(subst -,_,$*).sh

clean:
	rm -rf $(VENV) build dist wheelhouse figures *.egg-info sgmc/_native/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) "pip>=25.1"

# The compiler's packages stand apart, so that `make -j` can install the rest while it runs.
$(VENV)/toolchain: | $(BIN)/python
	$(INSTALL) --target $@ --group build

$(VENV)/installed: pyproject.toml | $(BIN)/python
	SGMC_PREBUILT=1 $(INSTALL) --editable ".[formula,plot]"
	touch $@

$(VENV)/with-%: $(VENV)/installed
	$(INSTALL) --group $*
	touch $@
