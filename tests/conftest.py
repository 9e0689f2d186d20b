import gc
import os
import subprocess
import sys

# Test processes already fill the cores, and the idle threads of BLAS and PyTorch spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
# The workers, which start later, keep freed memory and take large pages: page faults are slow.
os.environ.setdefault(
    "GLIBC_TUNABLES",
    f"glibc.malloc.hugetlb=1:glibc.malloc.top_pad={2**24}:"
    f"glibc.malloc.mmap_threshold={2**25}:glibc.malloc.trim_threshold={2**28}",
)

from contextlib import suppress
from itertools import count

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from sgmc import _native

pytest_plugins = ["gpu_fixtures", "quick_jax"]
collect_ignore_glob = [] if sys.platform == "linux" else ["*/test_cuda_*.py"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Imports ArviZ before the workers do.

    Its first import of a day renames a file in the user's cache, which fails in one of two
    processes that try at once. Meanwhile another core byte-compiles what each worker of a new
    environment would otherwise compile for itself.
    """
    others = [sys.executable, "-c", "import torch, jax, sympy"]
    with subprocess.Popen(others, stderr=subprocess.DEVNULL), suppress(ImportError):
        import arviz  # noqa: F401


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the collector of cycles off the million objects that the tests' imports make."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_collection_modifyitems(items):
    """An idle worker steals from the end of a queue, and would compile these models again."""
    items.sort(key=lambda item: item.path.stem not in ("test_bambi", "test_pymc"))


@pytest.fixture(scope="module", autouse=True)
def old_objects():
    """And off what earlier files of tests have imported or cached since."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """Of this run, for all its workers, so that nothing is compiled twice."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def build_cache(shared_folder):
    """Keeps compiled expressions out of the user's own cache."""
    os.environ["SGMC_CACHE_DIR"] = str(shared_folder / "builds")


@pytest.fixture(params=[_native.isa] if os.environ.get("SGMC_ISA") else _native.SUPPORTED)
def isa(request, monkeypatch):
    """Runs a test on each build that is compiled and runs here, or on the one in SGMC_ISA."""
    monkeypatch.setattr(_native, "isa", request.param)
    return request.param


@pytest.fixture(params=["float64", "float32"])
def dtype(request):
    return request.param


@pytest.fixture(params=["cpu", "numpy"])
def backend(request):
    return request.param


@pytest.fixture
def by_rows(monkeypatch):
    """No array in a file is small enough to be loaded."""
    monkeypatch.setattr("sgmc._data.chunked.SMALL_BYTES", 0)


@pytest.fixture
def keep(tmp_path):
    """Puts an array in a file, or in Dask's chunks."""
    numbers = count()

    def keep(array, kind="memmap", height=700):
        path = tmp_path / f"{next(numbers)}.npy"
        chunks = (min(height, len(array)), *[2] * (array.ndim - 1))
        if kind == "hdf5":
            with pytest.importorskip("h5py").File(path, "w") as file:
                file.create_dataset("a", data=array, chunks=chunks, compression="lzf")
            return pytest.importorskip("h5py").File(path)["a"]
        if kind == "zarr":
            return pytest.importorskip("zarr").create_array(path, data=array, chunks=chunks)
        if kind == "dask":
            return pytest.importorskip("dask.array").from_array(array, chunks)
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    return keep
