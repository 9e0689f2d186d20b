"""Keeping BLAS to one thread, so that its sums, and with them the draws, ignore the core count."""

from contextlib import AbstractContextManager
from typing import Any


def one_blas_thread() -> AbstractContextManager[Any]:
    import threadpoolctl

    return threadpoolctl.threadpool_limits(1, "blas")
