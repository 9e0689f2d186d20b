PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --no-compile
INSTALL_CHECKOUT = SGMC_PREBUILT=1 $(INSTALL) --editable ".[formula,plot]"
CYTHON = $(shell find src_c sgmc -name '*.px[id]') $(wildcard examples/*/*.pyx)
LONG_EXAMPLE = examples/fashion_mnist.py
# The longest come first, for `make -j`.
PLATFORM_CHECKS = $(addprefix check-,wheel sanitizers aarch64 lowest clang old-cpu pymc install)
# Installs leave byte-compiling to the first import, so that has to be allowed to keep its work.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-builds test-all lint compile wheel examples clean
.PHONY: bench bench-numpy bench-posterior gpu-check gpu-check-full check-platforms $(PLATFORM_CHECKS)

demo: export SGMC_BUILDS ?= float64
demo: ready-for-demo
	$(BIN)/python examples/demo.py

test: ready-for-test
	$(BIN)/python -m pytest -n auto --dist worksteal -m "not slow"

test-slow: ready-for-test
	$(BIN)/python -m pytest -n auto --dist worksteal -m slow

test-builds:
	SGMC_BUILDS="*_*" $(MAKE) ready-for-test
	PYTHON=$(BIN)/python tests/platforms/builds.sh -n auto

test-all: test test-slow test-builds

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(CYTHON)
	$(BIN)/mypy

# setup.py knows what is out of date, which depends on the processor and on SGMC_ISA.
compile: | $(VENV)/toolchain
	PYTHONPATH=$(VENV)/toolchain $(BIN)/python setup.py --quiet build_ext --inplace

wheel: | $(BIN)/python
	PYTHON=$(BIN)/python tests/platforms/make_wheel.sh

# The last needs Debian's dataset-fashion-mnist package, and eight minutes.
examples: ready-for-examples
	for script in $(filter-out $(LONG_EXAMPLE),$(wildcard examples/*.py)) $(LONG_EXAMPLE); do \
	    $(BIN)/python $$script || exit; done

bench: ready-for-bench
	$(BIN)/python -m bench.engine.steps

bench-numpy: ready-for-demo
	$(BIN)/python -m bench.engine.steps --peers numpy

bench-posterior: ready-for-bench
	$(BIN)/python -m bench.models.glm.posterior

gpu-check:
	$(PYTHON) tests/engine/cuda/check_hardware.py

gpu-check-full:
	$(PYTHON) tests/engine/cuda/check_hardware.py --full

check-platforms: $(PLATFORM_CHECKS)

# Each script says what it checks, and what it needs.
$(PLATFORM_CHECKS): check-%: $(VENV)/with-test
	PYTHON=$(BIN)/python tests/platforms/$(subst -,_,$*).sh $(ARGUMENTS)

check-install check-pymc: ARGUMENTS = $(PYTHONS)
check-wheel check-old-cpu check-lowest: wheel

clean:
	rm -rf $(VENV) build dist wheelhouse figures *.egg-info sgmc/_native/*.so

# Compiles while it installs.
ready-for-%:
	@$(MAKE) --no-print-directory --jobs=2 compile $(VENV)/with-$*

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) "pip>=25.1"

# The compiler's packages stand apart, so that no install changes them while it runs.
$(VENV)/toolchain: | $(BIN)/python
	$(INSTALL) --target $@ --group build

# The first import of these is slow, so it is done while the compiler still runs.
$(VENV)/with-demo: pyproject.toml | $(BIN)/python
	$(INSTALL_CHECKOUT)
	$(BIN)/python -c "import formulaic, matplotlib.pyplot, scipy.stats"
	touch $@

$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(INSTALL_CHECKOUT) --group $*
	touch $@
