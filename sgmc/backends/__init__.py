"""The backends. Each runs plans for one target, and knows nothing of tuning or storage."""

from .base import Backend
from .cpu import CpuBackend
from .numpy import NumpyBackend

BACKENDS: dict[str, type[Backend]] = {"cpu": CpuBackend, "numpy": NumpyBackend}

__all__ = ["BACKENDS", "Backend"]
