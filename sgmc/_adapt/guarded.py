"""Calling a target at points where it may not work."""

import threading
import warnings
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from sgmc._core import Array, Density

# A vectorized function gets a few points in batches of these sizes, as JAX compiles for each size.
BATCH_SIZES = (1, 4, 16, 64)
Gradient = Callable[[Array], Array]


class Guarded(Density):
    """A target whose failures count as NaN, and whose warnings are not shown. A search goes where
    no chain would, and the caller's functions need not work there. `gradient` is a quicker way
    to the target's own, if there is one."""

    def __init__(self, target: Density, gradient: Gradient | None = None) -> None:
        self._gradient = gradient or target.gradient
        self._target, self.dim, self.bounds = target, target.dim, target.bounds
        self.has_log_density = target.has_log_density
        self._sizes = BATCH_SIZES if target.vectorized else ()

    def work(self, batch: int | None) -> float:
        return self._target.work(batch)

    def log_density(self, x: Array) -> Array:
        return self._guarded(self._target.log_density, x)

    def gradient(self, x: Array) -> Array:
        return self._guarded(self._gradient, x, self.dim)

    def log_density_and_gradient(self, x: Array) -> tuple[Array, Array]:
        def side_by_side(x: Array) -> Array:
            return np.column_stack(self._target.log_density_and_gradient(x))

        both = self._guarded(side_by_side, x, 1 + self.dim)
        return both[:, 0], both[:, 1:]

    def _guarded(self, function: Callable[[Array], Array], x: Array, *shape: int) -> Array:
        size = next((size for size in self._sizes if size >= len(x)), len(x))
        # Filters are global, and two threads that swapped them could leave all warnings off.
        is_main = threading.current_thread() is threading.main_thread()
        with warnings.catch_warnings(action="ignore") if is_main else nullcontext():
            return _or_nan(function, np.resize(x, (size, self.dim)), shape)[: len(x)]


def _or_nan(function: Callable[[Array], Array], x: Array, shape: tuple[int, ...]) -> Array:
    try:
        return function(x)
    except Exception:
        if len(x) == 1:
            return np.full((1, *shape), np.nan)
        return np.concatenate([_or_nan(function, point[None], shape) for point in x])
