"""How many threads the BLAS inside a compiled target may use."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from ..targets.base import BaseTarget
from ..targets.mlp import MLP

# In the units of Backend.work. Smaller products lose more to waking threads than they gain.
THREADED_WORK = 5e5


def blas_threads(target: BaseTarget, threads: int, work: float) -> AbstractContextManager[Any]:
    """At most `threads`, and no more than the environment allows."""
    if not isinstance(target, MLP):
        return nullcontext()
    libraries = _libraries()
    allowed = min((library["num_threads"] for library in libraries.info()), default=1)
    return libraries.limit(limits=min(threads, allowed) if work > THREADED_WORK else 1)


@cache
def _libraries() -> Any:
    """Finding them takes longer than many a chunk. SciPy's must be loaded to be found."""
    import scipy.linalg.cython_blas  # noqa: F401
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")
