"""The backends. Each runs plans for one density, and knows nothing of tuning or storage."""

from collections.abc import Callable

from sgmc._core.density import Density
from sgmc._data.chunked import Chunked

from .base import Backend
from .cpu import CpuBackend
from .numpy import NumpyBackend
from .out_of_core import OutOfCoreBackend


def _cpu(density: Density, dtype: type, threads: int) -> Backend:
    is_chunked = any(isinstance(array, Chunked) for array in density.row_arrays())
    return (OutOfCoreBackend if is_chunked else CpuBackend)(density, dtype, threads)


def _cuda(density: Density, dtype: type, threads: int) -> Backend:
    from .cuda.backend import CudaBackend  # a sixth of the time that `import sgmc` would take

    return CudaBackend(density, dtype, threads)


BACKENDS: dict[str, Callable[[Density, type, int], Backend]] = {
    "cpu": _cpu,
    "cuda": _cuda,
    "numpy": NumpyBackend,
}
