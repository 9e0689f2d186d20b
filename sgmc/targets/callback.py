"""Targets given as Python functions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..validation import Array, whole
from .base import BaseTarget, check_names
from .bounds import Bounds
from .start_checks import check_finite, compare_with_differences

Function = Callable[[Array], Any]


class Target(BaseTarget):
    """A density given by the gradient of its LOG DENSITY, by the log density, or best by both.

    Each function gets a new array shaped (dim,), or (n, dim) if `vectorized`, and may keep or
    change it. The Metropolis test needs `log_density`. With no `gradient`, central differences
    stand in, at 2 dim calls each. With backend="cuda" they get CuPy arrays, and return arrays on
    the GPU from any library with DLPack.

    `bounds` holds a (low, high) pair for each coordinate, with None for an open side. The
    functions and the draws stay in the caller's units.
    """

    _calls_python = True

    def __init__(
        self,
        gradient: Function | None = None,
        log_density: Function | None = None,
        *,
        dim: int,
        vectorized: bool = False,
        bounds: Sequence[tuple[float | None, float | None]] | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        if gradient is None and log_density is None:
            raise ValueError("Target needs a gradient, a log_density, or both.")
        for name, function in (("gradient", gradient), ("log_density", log_density)):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be a function of the position, not {function!r}.")
        self.dim, self.vectorized = whole("dim", dim), bool(vectorized)
        self.names = check_names(names, self.dim)
        self._bounds = None if bounds is None else Bounds(bounds, self.names)
        self._has_log_density = log_density is not None
        self._given: dict[str, Any] = {"gradient": gradient, "log_density": log_density}

        # What a backend calls: the caller's own functions wherever nothing need come between.
        self._call_log_density: Any = self._bounded_log_density if self._bounds else log_density
        self._call_gradient: Any = self._bounded_gradient if self._bounds else gradient
        if gradient is None:
            self._call_gradient = self._differences

    def _conform(self, name: str, result: Any, count: int) -> Array:
        """A function's result for `count` points as an array, or an error with both shapes."""
        shape = (count,) * self.vectorized + (self.dim,) * (name == "gradient")
        array = np.asarray(result)
        if array.dtype.kind not in "fiu":
            raise TypeError(f"{name} must return real numbers, but returned {result!r}.")
        spare_axis = self.dim == 1 and (*shape, 1) == array.shape
        missing_axis = name == "gradient" and shape == (*array.shape, 1)
        if array.shape != shape and not (spare_axis or missing_axis):
            raise ValueError(f"{name} returned shape {array.shape}, where {shape} was expected.")
        return array.astype(float).reshape(shape)

    def _ask(self, name: str, function: Function, x: Array) -> Array:
        return self._conform(name, function(x.copy()), len(x))

    def _bounded_log_density(self, u: Array) -> Array:
        assert self._bounds
        value = self._ask("log_density", self._given["log_density"], self._bounds.constrain(u))
        return value + self._bounds.log_jacobian(u)

    def _bounded_gradient(self, u: Array) -> Array:
        assert self._bounds
        gradient = self._ask("gradient", self._given["gradient"], self._bounds.constrain(u))
        return gradient * self._bounds.slope(u) + self._bounds.log_jacobian_gradient(u)

    def _differences(self, x: Array) -> Array:
        gradient = np.empty_like(x, float)
        for j in range(self.dim):
            step = np.zeros_like(x, float)
            step[..., j] = 1e-6 * (1e-2 + np.abs(x[..., j]))
            up, down = (
                self._ask("log_density", self._call_log_density, x + s) for s in (step, -step)
            )
            gradient[..., j] = (up - down) / (2 * step[..., j])
        return gradient

    def _at_points(self, name: str, function: Function, x: Array) -> Array:
        if self.vectorized:
            return self._ask(name, function, x)
        lost = np.full((self.dim,) * (name == "gradient"), np.nan)
        return np.array([self._ask(name, function, p) if np.isfinite(p).all() else lost for p in x])

    def _log_density(self, x: Array) -> Array:
        if not self._has_log_density:
            raise ValueError("This Target was given no log_density.")
        return self._at_points("log_density", self._call_log_density, x)

    def _gradient(self, x: Array) -> Array:
        return self._at_points("gradient", self._call_gradient, x)

    def _compiled(self, kernels: Any, dtype: type) -> Callable[[Any], Any]:
        calls = self._call_gradient, self._call_log_density, self._conform
        return lambda _: kernels.Callback(*calls, self.dim, self.vectorized)

    def _work(self, batch: int | None) -> float:
        return 2e4

    def _check_start(self, start: Array, thorough: bool) -> None:
        check_finite(self, start)
        if thorough and all(function is not None for function in self._given.values()):
            compare_with_differences(self, start[0])
