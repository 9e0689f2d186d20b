"""The threads inside a compiled target, which must neither change its bits nor crowd the cores."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from sgmc._core.blas import find_blas, one_blas_thread
from sgmc._core.density import Density

from .density import MLPDensity


def inner_threads(
    target: Density, compiled: Any = None, threads: int = 1
) -> AbstractContextManager[Any]:
    """Keeps a network's BLAS to one thread. Its `compiled` twin may share out a gradient itself."""
    if not isinstance(target, MLPDensity):
        return nullcontext()
    if compiled:
        compiled.use_threads(threads)
    return one_blas_thread(_libraries())


@cache
def _libraries() -> Any:
    """Finding them takes longer than many a chunk. SciPy's must be loaded to be found."""
    import scipy.linalg.cython_blas  # noqa: F401

    return find_blas()
