import os
import sys

# Test processes already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest
from hypothesis import HealthCheck, settings

from sgmc import _native

pytest_plugins = ["gpu_fixtures"]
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


@pytest.fixture(scope="session", autouse=True)
def build_cache(tmp_path_factory):
    """Keeps compiled expressions out of the user's own cache."""
    os.environ["SGMC_CACHE_DIR"] = str(tmp_path_factory.mktemp("builds"))


@pytest.fixture(params=_native.SUPPORTED)
def isa(request, monkeypatch):
    """Runs a test on each build that this machine supports."""
    monkeypatch.setattr(_native, "isa", request.param)
    return request.param


@pytest.fixture(params=["float64", "float32"])
def dtype(request):
    return request.param


@pytest.fixture(params=["cpu", "numpy"])
def backend(request):
    return request.param
