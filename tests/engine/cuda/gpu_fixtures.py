"""The fixtures of every test_cuda_*.py. CuPy is imported only for a test that uses one."""

import os
import zlib
from collections import defaultdict
from functools import cache

import pytest

from sgmc._engine import Backend, driver
from sgmc._engine.backends.cuda import layout
from sgmc._engine.backends.cuda.kernels import Variant

# JAX would otherwise take most of a GPU's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
PREPARED = {name: cache(getattr(Variant, name)) for name in ("source", "parameters")}


@pytest.fixture(scope="session")
def kernel_compiler(shared_folder):
    from emulator import Compiler

    folder = shared_folder / "kernels"
    folder.mkdir(exist_ok=True)
    return Compiler(folder)


@pytest.fixture
def emulator(kernel_compiler, monkeypatch):
    from emulator import Emulator

    # A process prepares each variant once for each CuPy, and here every test has a new one.
    for name, remembered in PREPARED.items():
        monkeypatch.setattr(Variant, name, remembered)
    return Emulator(kernel_compiler).install(monkeypatch)


@pytest.fixture
def hardware():
    import cupy

    if not cupy.cuda.is_available():
        pytest.skip("there is no GPU")
    if os.environ.get("SGMC_TEST_NO_POOL"):
        # The pool carves arrays from larger blocks, which hides their ends from memcheck.
        cupy.cuda.set_allocator(None)
    yield cupy
    try:
        cupy.cuda.Device().synchronize()
    except cupy.cuda.runtime.CUDARuntimeError:
        # A kernel's fault breaks a process for good. A worker would fail every test that is left,
        # but one that dies is replaced.
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)
        raise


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


@pytest.fixture
def short_chunks(monkeypatch):
    """One iteration each, as when the chains are very many."""
    monkeypatch.setattr(driver, "FIRST_CHUNK_WORK", 0)
    monkeypatch.setattr(Backend, "chunk_seconds", 0)


def pytest_collection_modifyitems(items):
    """SGMC_TEST_CASES keeps that many of each test's cases, for the quick check on a GPU.

    It leaves the kinds of kernel whole. A checksum chooses, so every worker chooses alike.
    """
    if not (most := int(os.environ.get("SGMC_TEST_CASES", 0))):
        return
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("hardware"):
            cases[item.path, item.originalname].append(item)
    chosen = set()
    for (path, _), own in cases.items():
        own.sort(key=lambda item: zlib.crc32(item.nodeid.encode()))
        chosen.update(own if path.name == "test_cuda_kinds.py" else own[:most])
    items[:] = [item for item in items if item in chosen]
