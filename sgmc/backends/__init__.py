"""The backends. Each runs plans for one target, and knows nothing of tuning or storage."""

from .base import Backend
from .cuda import CudaBackend
from .fetching import FetchingBackend
from .numpy import NumpyBackend

BACKENDS: dict[str, type[Backend]] = {
    "cpu": FetchingBackend,
    "cuda": CudaBackend,
    "numpy": NumpyBackend,
}

__all__ = ["BACKENDS", "Backend"]
