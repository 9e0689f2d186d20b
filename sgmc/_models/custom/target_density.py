"""A Target as the samplers see it: the caller's own functions of the point, within any bounds."""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from sgmc import _native
from sgmc._core import Array, KernelFactory
from sgmc._core.errors import warn
from sgmc._core.gradient_checks import OF_TARGET, check_finite, compare_with_differences
from sgmc._core.parameters import check_dim, check_names, read_bounds
from sgmc._core.validation import whole

from .checks import HasUnknownSupport
from .convention import BOTH, Function, Names, Shape, differences, pair, real_numbers, shape_message
from .low_level import LowLevel, is_low_level


class FunctionDensity(HasUnknownSupport):
    """`functions` has any of "gradient", "log_density" and BOTH.

    Here a result of BOTH is one array, with the log density ahead of the gradient on its last axis.
    """

    def __init__(
        self, functions: dict[str, Any], dim: int, bounds: object, names: Names, *, vectorized: bool
    ) -> None:
        if all(function is None for function in functions.values()):
            raise ValueError(f"Target needs a gradient, a log_density, or both, or else {BOTH}.")
        self.dim, self.vectorized = check_dim(whole("dim", dim)), bool(vectorized)
        gradient = self._accept("gradient", functions.get("gradient"), self.dim)
        log_density = self._accept("log_density", functions.get("log_density"), 1)
        both = self._accept(BOTH, functions.get(BOTH), self.dim)
        self.given: dict[str, Any] = {"gradient": gradient, "log_density": log_density, BOTH: both}
        self.calls_python = not all(isinstance(f, LowLevel | None) for f in self.given.values())
        self.names = check_names(names, self.dim)
        self.bounds = read_bounds(bounds, self.names)
        self.has_log_density = log_density is not None or both is not None

        # What a backend calls: the caller's own functions wherever nothing need come between.
        self._calls = {name: f for name, f in self.given.items() if f is not None}
        if self.bounds:
            self._calls = {name: partial(self._within_bounds, name) for name in self._calls}
        if both is None:
            self._calls.setdefault("gradient", self._differences)

    def _accept(self, name: str, function: object, size: int) -> Function | None:
        if is_low_level(function):
            if self.vectorized:
                raise ValueError(f"A compiled {name} takes one point. Leave out vectorized.")
            return LowLevel(name, function, size)
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function of the position, not {function!r}.")
        return function

    def _result_shape(self, name: str, count: int) -> Shape:
        shape = {"gradient": (self.dim,), "log_density": (), BOTH: (1 + self.dim,)}[name]
        return (count, *shape) if self.vectorized else shape

    def _conform(self, name: str, result: object, count: int) -> Array:
        """A function's result for `count` points as an array, or an error with both shapes."""
        if name == BOTH:
            return self._join(pair(result), count)
        shape, array = self._result_shape(name, count), self._numbers(name, result)
        spare_axis = self.dim == 1 and (*shape, 1) == array.shape
        missing_axis = name == "gradient" and shape == (*array.shape, 1)
        if array.shape != shape and not (spare_axis or missing_axis):
            raise ValueError(shape_message(name, array.shape, (), shape))
        return array.astype(float).reshape(shape)

    def _numbers(self, name: str, result: object) -> Array:
        return real_numbers(name, result)

    def _join(self, parts: Sequence[object], count: int) -> Array:
        value, gradient = (self._numbers(BOTH, part) for part in parts)
        try:
            joined = self._conform("log_density", value, count)[..., None]
            return np.concatenate([joined, self._conform("gradient", gradient, count)], axis=-1)
        except ValueError:
            wanted = [self._result_shape(name, count) for name in ("log_density", "gradient")]
            raise ValueError(
                f"{BOTH} returned shapes {value.shape} and {gradient.shape}, where {wanted[0]} and "
                f"{wanted[1]} were expected. The log density comes before the gradient."
            ) from None

    def _ask(self, name: str, function: Function, x: Array) -> Array:
        return self._conform(name, function(x.copy()), len(x))

    def _within_bounds(self, name: str, u: Array) -> Array | tuple[Array, Array]:
        bounds = self.bounds
        assert bounds
        found = self._ask(name, self.given[name], bounds.constrain(u))
        if name == "log_density":
            return found + bounds.log_jacobian(u)
        if name == "gradient":
            return bounds.unconstrained_gradient(u, found)
        value = found[..., 0] + bounds.log_jacobian(u)
        return value, bounds.unconstrained_gradient(u, found[..., 1:])

    def _differences(self, x: Array) -> Array:
        return differences(partial(self._ask, "log_density", self._calls["log_density"]), x)

    def _at_points(self, name: str, function: Function, x: Array) -> Array:
        if self.vectorized:
            return self._ask(name, function, x)
        lost = np.full(self._result_shape(name, 1), np.nan)
        return np.array([self._ask(name, function, p) if np.isfinite(p).all() else lost for p in x])

    def log_density(self, x: Array) -> Array:
        if not self.has_log_density:
            raise ValueError("This Target was given no log_density.")
        if "log_density" not in self._calls:
            return self.log_density_and_gradient(x)[0]
        return self._at_points("log_density", self._calls["log_density"], x)

    def gradient(self, x: Array) -> Array:
        if "gradient" not in self._calls:
            return self.log_density_and_gradient(x)[1]
        return self._at_points("gradient", self._calls["gradient"], x)

    def log_density_and_gradient(self, x: Array) -> tuple[Array, Array]:
        if BOTH not in self._calls:
            return super().log_density_and_gradient(x)
        joined = self._at_points(BOTH, self._calls[BOTH], x)
        return joined[:, 0].copy(), joined[:, 1:].copy()

    def kernel(self, kernels: ModuleType, dtype: type) -> KernelFactory:
        calls, sides = self.given, [self.bounds.low, self.bounds.high] if self.bounds else []
        if self.calls_python and not (calls["gradient"] or calls[BOTH]):
            calls, sides = self._calls, []
        apart = calls.get("gradient"), calls.get("log_density")
        joint = {"both": calls[BOTH]} if calls.get(BOTH) else {}
        if self.calls_python:
            form = self._conform, self.dim, self.vectorized
            if sides and dtype is not np.float64:
                # In float32 a point near a bound would lose its distance from it.
                exact = _native.kernels(np.float64).Callback(*apart, *form, *sides, **joint)
                gradient, both = _rounded(exact, dtype)
                return lambda _: kernels.Callback(gradient, None, *form, both=both)
            return lambda _: kernels.Callback(*apart, *form, *sides, **joint)
        inner = partial(kernels.LowLevel, *apart, self.dim, **joint)
        return lambda _: kernels.Bounded(inner(), *sides) if sides else inner()

    def work(self, batch: int | None) -> float:
        """The caller's function may cost anything, and it is safer to spare it than the rest."""
        return max(2e4, super().work(batch))

    def check_start(self, start: Array, thorough: bool) -> None:
        gradient, value = (
            name if self.given[name] or not self.given[BOTH] else f"the {name} of {BOTH}"
            for name in OF_TARGET
        )
        check_finite(self, start, (gradient, value))
        if thorough and (self.given[BOTH] or all(self.given[name] for name in OF_TARGET)):
            compare_with_differences(self, start[0], (gradient, value))
        if thorough and self.given[BOTH]:
            self._compare_with_separate_functions(start[0])

    def _compare_with_separate_functions(self, start: Array) -> None:
        """A Metropolis test may mix their values, so even a constant between them matters."""
        x = start[None] + 1e-3 * np.random.default_rng(0).uniform(0.5, 1, self.dim)
        first, again = (self.log_density_and_gradient(x) for _ in range(2))
        for part, name in enumerate(("log_density", "gradient")):
            if not (self.given[name] and np.array_equal(first[part], again[part])):
                continue  # absent, or noisy by design
            joint, alone = first[part].ravel(), getattr(self, name)(x).ravel()
            j = np.abs(joint - alone).argmax()
            if abs(joint[j] - alone[j]) > 1e-4 + (1e-3 if part else 1e-6) * np.abs(joint).max():
                warn(
                    f"{name} disagrees with {BOTH}: near the start it gives {alone[j]:.8g}, and "
                    f"the other gives {joint[j]:.8g}. Make them equal, or leave out {name}."
                )


def _rounded(exact: Any, dtype: type) -> tuple[Function, Function]:
    """A float64 Callback's gradient, and its BOTH, in the very form that loops of `dtype` read."""

    def both(u: Array, with_density: bool = True) -> tuple[Array, Array]:
        values, gradients = exact.at_tile(u, with_density)
        return values, np.ascontiguousarray(gradients, dtype)

    return lambda u: both(u, with_density=False)[1], both
