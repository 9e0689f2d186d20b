"""The fixtures of every test_cuda_*.py. CuPy is imported only for a test that uses one."""

import os

import pytest

from sgmc._engine.backends.cuda import layout

# JAX would otherwise take most of a GPU's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session")
def kernel_compiler(tmp_path_factory):
    from emulator import Compiler

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "kernels"
    folder.mkdir(exist_ok=True)
    return Compiler(folder)


@pytest.fixture
def emulator(kernel_compiler, monkeypatch):
    from emulator import Emulator

    return Emulator(kernel_compiler).install(monkeypatch)


@pytest.fixture
def hardware():
    import cupy

    if not cupy.cuda.is_available():
        pytest.skip("there is no GPU")
    if os.environ.get("SGMC_TEST_NO_POOL"):
        # The pool carves arrays from larger blocks, which hides their ends from memcheck.
        cupy.cuda.set_allocator(None)
    return cupy


@pytest.fixture(params=["emulator", pytest.param("hardware", marks=pytest.mark.hardware)])
def gpu(request):
    """The cupy module that the backend will find: the stand-in, and then the real one."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["resident", "staged"])
def kernels(request, monkeypatch):
    """Sends small targets through the staged kernels too, with their rows split over blocks."""
    if request.param == "staged":
        monkeypatch.setattr(layout, "LARGE_DIM", 0)
        monkeypatch.setattr(layout, "LONG_BATCH", 64)
    return request.param
