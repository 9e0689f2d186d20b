"""Targets given as the caller's own functions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from sgmc._core.bounds import read_bounds
from sgmc._core.density import BaseTarget, check_names
from sgmc._core.gradient_checks import check_finite, compare_with_differences
from sgmc._core.parameters import check_dim
from sgmc._core.validation import Array, whole

from .low_level import LowLevel, is_low_level
from .returns import differences, real_numbers, shape_message

Function = Callable[[Array], Any]


class Target(BaseTarget):
    """A density given by the gradient of its LOG DENSITY, by the log density, or best by both.

    Each function gets a new array shaped (dim,), or (n, dim) if `vectorized`, and may keep or
    change it. The Metropolis test needs `log_density`. With no `gradient`, central differences
    stand in, at 2 dim calls each. With backend="cuda" they get CuPy arrays, and return arrays on
    the GPU from any library with DLPack.

    A function may instead be compiled: a scipy.LowLevelCallable, or a bare Numba cfunc, ctypes or
    cffi function. If all are, chains run on threads without the GIL. Both have the signature

        int (int64_t dim, double *x, double *out, void *user_data)

    and write the gradient, or the one log density, to `out`. They return 1, or 0 to end the run
    with an error. See also `from_jax`, `from_torch`, `from_sympy` and `from_cuda`.

    `bounds` holds a (low, high) pair for each coordinate, or a dict of pairs by name, with None for
    an open side. The functions and the draws stay in the caller's units. `names` gives each
    coordinate a name, for trace[name] and the summary. For example, a standard normal:

        target = sgmc.Target(lambda x: -x, lambda x: -(x @ x) / 2, dim=3)
    """

    def __init__(
        self,
        gradient: Any = None,
        log_density: Any = None,
        *,
        dim: int,
        vectorized: bool = False,
        bounds: Any = None,
        names: Sequence[str] | None = None,
    ) -> None:
        if gradient is None and log_density is None:
            raise ValueError("Target needs a gradient, a log_density, or both.")
        self.dim, self._vectorized = check_dim(whole("dim", dim)), bool(vectorized)
        gradient = self._accept("gradient", gradient, self.dim)
        log_density = self._accept("log_density", log_density, 1)
        self._calls_python = not all(
            isinstance(function, LowLevel | None) for function in (gradient, log_density)
        )
        self.names = check_names(names, self.dim)
        self._bounds = read_bounds(bounds, self.names)
        self._has_log_density = log_density is not None
        self._given: dict[str, Any] = {"gradient": gradient, "log_density": log_density}

        # What a backend calls: the caller's own functions wherever nothing need come between.
        self._call_log_density: Any = self._bounded_log_density if self._bounds else log_density
        self._call_gradient: Any = self._bounded_gradient if self._bounds else gradient
        if gradient is None:
            self._call_gradient = self._differences

    @staticmethod
    def from_sympy(log_density: Any, symbols: Any, *, bounds: Any = None) -> "Target":
        """A density from a SymPy expression, which sgmc differentiates and compiles.

        `symbols` lists the parameters in order, and gives them their names. An IndexedBase with a
        shape stands for all its entries, and its draws come back in that shape. `bounds` is a
        (low, high) pair for each coordinate, or a dict of pairs by symbol. A symbol that was
        declared positive or negative is bounded by zero, unless `bounds` says otherwise.

        The cpu backend needs a C compiler, "cuda" compiles for the GPU, and "numpy" needs neither.
        Import sgmc.symbolic for softplus, logsumexp and loggamma.
        """
        from .symbolic.target import ExpressionTarget

        return ExpressionTarget(log_density, symbols, bounds)

    @staticmethod
    def from_cuda(
        source: str,
        *,
        dim: int,
        data: Any = None,
        bounds: Any = None,
        names: Sequence[str] | None = None,
    ) -> "Target":
        """A density for backend="cuda", from CUDA C++ that defines either or both of

            __device__ int gradient(int dim, const real *x, real *out, const real *data)
            __device__ int log_density(int dim, const real *x, double *out, const real *data)

        `real` is double or float, as the run's dtype is. One thread calls them for each chain.
        They write to `out` and return 1, or 0 to end the run with an error. `data` is an array of
        numbers, which they see flattened in C order. `bounds` and `names` are as for Target.
        """
        from .cuda_source import DeviceFunctions

        return DeviceFunctions(source, dim, data, bounds, names)

    @classmethod
    def from_jax(
        cls, log_density: Any, *, dim: int, bounds: Any = None, names: Sequence[str] | None = None
    ) -> "Target":
        """From a JAX function of one point, shaped (dim,), that gives its log density.

        It is differentiated, compiled and run in float64. `bounds` and `names` are as for Target.
        """
        from . import jax

        functions = jax.target_functions(log_density)
        return cls(*functions, dim=dim, vectorized=True, bounds=bounds, names=names)

    @classmethod
    def from_torch(
        cls,
        log_density: Any,
        *,
        dim: int,
        bounds: Any = None,
        names: Sequence[str] | None = None,
        dtype: Any = "float64",
    ) -> "Target":
        """From a PyTorch function of one point, shaped (dim,), that gives its log density.

        It is differentiated, and given tensors of `dtype`, "float64" or "float32". `bounds` and
        `names` are as for Target.
        """
        from . import torch

        return cls(*torch.target_functions(log_density, dtype), dim=dim, bounds=bounds, names=names)

    def _accept(self, name: str, function: Any, size: int) -> Function | None:
        if is_low_level(function):
            if self._vectorized:
                raise ValueError(f"A compiled {name} takes one point. Leave out vectorized.")
            return LowLevel(name, function, size)
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function of the position, not {function!r}.")
        return function

    def _conform(self, name: str, result: Any, count: int) -> Array:
        """A function's result for `count` points as an array, or an error with both shapes."""
        shape = (count,) * self._vectorized + (self.dim,) * (name == "gradient")
        array = real_numbers(name, result)
        spare_axis = self.dim == 1 and (*shape, 1) == array.shape
        missing_axis = name == "gradient" and shape == (*array.shape, 1)
        if array.shape != shape and not (spare_axis or missing_axis):
            raise ValueError(shape_message(name, array.shape, (), shape))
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
        return self._bounds.pull(u, gradient)

    def _differences(self, x: Array) -> Array:
        return differences(partial(self._ask, "log_density", self._call_log_density), x)

    def _at_points(self, name: str, function: Function, x: Array) -> Array:
        if self._vectorized:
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
        if not self._calls_python:
            return lambda _: self._low_level(kernels)
        calls, sides = (self._call_gradient, self._call_log_density), []
        # In float32 the Bounds class is the more exact, since it works in float64.
        if self._bounds and self._given["gradient"] and dtype is np.float64:
            calls = self._given["gradient"], self._given["log_density"]
            sides = [self._bounds.low, self._bounds.high]
        return lambda _: kernels.Callback(*calls, self._conform, self.dim, self._vectorized, *sides)

    def _low_level(self, kernels: Any) -> Any:
        twin = kernels.LowLevel(self._given["gradient"], self._given["log_density"], self.dim)
        return kernels.Bounded(twin, self._bounds.low, self._bounds.high) if self._bounds else twin

    def _work(self, batch: int | None) -> float:
        return 2e4

    def _check_start(self, start: Array, thorough: bool) -> None:
        check_finite(self, start)
        if thorough and all(function is not None for function in self._given.values()):
            compare_with_differences(self, start[0])
