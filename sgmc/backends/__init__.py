"""The backends. Each runs plans for one target, and knows nothing of tuning or storage."""

from .base import Backend
from .cpu import CpuBackend
from .cuda import CudaBackend
from .numpy import NumpyBackend

BACKENDS: dict[str, type[Backend]] = {"cpu": CpuBackend, "cuda": CudaBackend, "numpy": NumpyBackend}

__all__ = ["BACKENDS", "Backend"]
