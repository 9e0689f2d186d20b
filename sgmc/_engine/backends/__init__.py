"""The backends. Each runs plans for one target, and knows nothing of tuning or storage."""

from collections.abc import Callable

from sgmc._core.density import Density

from .base import Backend
from .numpy import NumpyBackend
from .out_of_core import FetchingBackend


def _cuda(target: Density, dtype: type, threads: int) -> Backend:
    from .cuda.backend import CudaBackend  # a sixth of the time that `import sgmc` would take

    return CudaBackend(target, dtype, threads)


Opener = Callable[[Density, type, int], Backend]
BACKENDS: dict[str, Opener] = {
    "cpu": FetchingBackend,
    "cuda": _cuda,
    "numpy": NumpyBackend,
}

__all__ = ["BACKENDS", "Backend", "Opener"]
