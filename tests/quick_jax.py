"""The quick tests compile JAX's functions without optimising them, in under half the time.

Any other choice of tests leaves JAX as it is.
"""

import os
from contextlib import suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version

import pytest

FLAG = "--xla_cpu_use_fusion_emitters=false"
DEFAULTS = {
    "xla_cpu_use_fusion_emitters": True,
    "xla_backend_optimization_level": 3,
    "xla_llvm_disable_expensive_passes": False,
}


def pytest_configure(config):
    with suppress(PackageNotFoundError):
        # XLA aborts on a flag that it does not know, and its flags come and go.
        if config.option.markexpr == "not slow" and version("jaxlib").startswith("0.10."):
            os.environ.setdefault("XLA_FLAGS", FLAG)
            os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


@pytest.fixture
def optimised_jax(monkeypatch):
    """For a test of how the compiled code rounds."""
    import jax

    if os.environ.get("XLA_FLAGS") == FLAG:
        monkeypatch.setattr(jax, "jit", partial(jax.jit, compiler_options=DEFAULTS))
