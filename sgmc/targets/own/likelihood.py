"""Evaluating a Model's rows. Points are single, on the host, and in the caller's units."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...device import as_cupy, on_device, to_device, to_host
from ...validation import Array
from ..bounds import Bounds
from ..parameters import Shapes, check_keys, spans
from .records import Batch, Keys, widened

Function = Callable[..., Any]


class Likelihood:
    """All that a Model asks of its rows. Answers are float64, and a batch is never changed."""

    has_values = True
    # Whether `gradient` holds every row's score at once, which limits the rows of a block.
    forms_scores = True
    # Whether a mistake of the caller's could make the gradient disagree with the values.
    needs_check = False
    # For a library that raises no IndexError: a message if a batch indexes past an array's end.
    index_faults: Callable[[Array, Batch], list[str]] | None = None

    def values(self, x: Array, batch: Batch) -> Array:
        """Each row's log likelihood."""
        raise NotImplementedError

    def scores(self, x: Array, batch: Batch) -> Array:
        """Each row's gradient, shaped (rows, dim)."""
        raise NotImplementedError

    def gradient(self, x: Array, batch: Batch, weights: Array) -> Array:
        """The weighted sum of the scores, which is all that a step needs."""
        return weights @ self.scores(x, batch)

    def for_device(self) -> "Likelihood":
        """The same for batches of CuPy arrays."""
        return self


@dataclass(frozen=True, eq=False)
class Convention:
    """How the caller's functions are called, and what they must return."""

    dim: int
    shapes: Shapes | None
    keys: Keys
    bounds: Bounds | None
    device: bool = False

    @cached_property
    def _places(self) -> list[tuple[str, slice, tuple[int, ...]]]:
        shapes = self.shapes or {}
        return [(name, at, shapes[name]) for name, at in spans(shapes).items()]

    def named(self, x: Any) -> Any:
        """A vector from any library as the first argument."""
        if not self.shapes:
            return x
        return {n: x[at].reshape(shape) if shape else x[at.start] for n, at, shape in self._places}

    def point(self, x: Array) -> Any:
        return self.named(to_device(x, float) if self.device else x.astype(float))

    def on_batch(self, function: Function, count: int) -> Function:
        """The function as one of a point and a list of `count` arrays."""
        # Not closures, which would keep a Model from being pickled.
        if self.keys:
            return partial(_with_dict, function, self.keys)
        if self.keys is not None and count > 1 and _required_arguments(function) == 2:
            return partial(_with_tuple, function)
        return partial(_with_each, function)

    def numbers(self, name: str, result: Any, lead: tuple[int, ...], shape: tuple[int, ...]) -> Any:
        """A result shaped lead + shape, as lead + (size,). An axis of one may be added or lost."""
        if self.device and not on_device(result):
            raise TypeError(
                f"With backend='cuda', {name} is given CuPy arrays and must return arrays on the "
                f"GPU, not a {type(result).__name__}. Use backend='cpu' for functions that run on "
                "the host."
            )
        array, size = as_cupy(result) if self.device else np.asarray(result), math.prod(shape)
        if array.dtype.kind not in "fiu":
            raise TypeError(f"{name} must return real numbers, but returned {result!r:.200}.")
        if array.shape != lead + shape and not (size == 1 and array.shape in (lead, (*lead, 1))):
            raise ValueError(shape_message(name, array.shape, lead, shape))
        return array.reshape(*lead, size)

    def gradients(self, name: str, result: Any, lead: tuple[int, ...]) -> list[tuple[slice, Any]]:
        """The coordinates of each part of a gradient, with its numbers."""
        if not self.shapes:
            return [(slice(None), self.numbers(name, result, lead, (self.dim,)))]
        if not isinstance(result, Mapping):
            raise TypeError(
                f"With named parameters, {name} must return a dict with an entry for each, not a "
                f"{type(result).__name__}. An entry that is always zero may be a plain 0."
            )
        if result.keys() != self.shapes.keys():
            check_keys(f"The result of {name}", result, self.shapes, complete=True)
        return [
            (at, self.numbers(f"{name}, for {key!r},", result[key], lead, shape))
            for key, at, shape in self._places
            if not (type(result[key]) in (int, float) and result[key] == 0)
        ]

    def differences(self, function: Callable[[Array], Any], x: Array) -> Array:
        """Central differences within the bounds, with the coordinates along the last axis."""
        steps = 1e-6 * (1e-2 + np.abs(x))
        if self.bounds:
            steps = np.minimum(steps, 1e-4 * np.minimum(x - self.bounds.low, self.bounds.high - x))
        slopes = []
        for j, step in enumerate(steps):
            up, down = x.copy(), x.copy()
            up[j], down[j] = x[j] + step, x[j] - step
            slopes.append((function(up) - function(down)) / (up[j] - down[j]))
        return np.stack(slopes, axis=-1)


def shape_message(name: str, got: Any, lead: tuple[int, ...], shape: tuple[int, ...]) -> str:
    message = f"{name} returned shape {tuple(got)}, where {lead + shape} was expected"
    if not lead:
        return f"{message}."
    hint = "Give each row's own result along the first axis: sgmc adds them up, and applies N/n."
    if tuple(got[:2]) == lead * 2:
        hint = "A column shaped (n, 1) has probably met one shaped (n,). Flatten it in data."
    return f"{message} for a batch of {lead[0]:,} rows. {hint}"


def _with_dict(function: Function, keys: tuple[Any, ...], point: Any, arrays: Batch) -> Any:
    return function(point, dict(zip(keys, arrays, strict=True)))


def _with_tuple(function: Function, point: Any, arrays: Batch) -> Any:
    return function(point, tuple(arrays))


def _with_each(function: Function, point: Any, arrays: Batch) -> Any:
    return function(point, *arrays)


def _required_arguments(function: Function) -> int:
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return 0
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in found)


@dataclass(frozen=True, eq=False)
class Functions(Likelihood):
    """The caller's functions of a point and a list of arrays. Each call gets its own copies."""

    convention: Convention
    row_gradients: Function | None
    row_values: Function | None

    @property
    def has_values(self) -> bool:  # type: ignore[override]
        return self.row_values is not None

    @property
    def needs_check(self) -> bool:  # type: ignore[override]
        return self.row_gradients is not None

    def values(self, x: Array, batch: Batch) -> Array:
        assert self.row_values
        result = self.row_values(self.convention.point(x), map(widened, batch))
        values = self.convention.numbers("log_likelihood", result, batch[0].shape[:1], ())
        return to_host(values)[:, 0].astype(float)

    def scores(self, x: Array, batch: Batch) -> Array:
        if self.row_gradients is None:
            return self.convention.differences(lambda near: self.values(near, batch), x)
        scores = np.zeros((batch[0].shape[0], len(x)))
        for at, part in self._parts(x, batch):
            scores[:, at] = to_host(part)
        return scores

    def gradient(self, x: Array, batch: Batch, weights: Array) -> Array:
        if self.row_gradients is None:
            return super().gradient(x, batch, weights)
        total, device = np.zeros(len(x)), self.convention.device
        for at, part in self._parts(x, batch):
            total[at] = to_host(to_device(weights) @ part) if device else weights.dot(part)
        return total

    def for_device(self) -> Likelihood:
        return replace(self, convention=replace(self.convention, device=True))

    def _parts(self, x: Array, batch: Batch) -> list[tuple[slice, Any]]:
        assert self.row_gradients
        result = self.row_gradients(self.convention.point(x), map(widened, batch))
        return self.convention.gradients("gradient", result, batch[0].shape[:1])


def finite_points(x: Array) -> Iterable[int]:
    """A trajectory that has blown up is no business of the caller's functions."""
    if math.isfinite(x.sum()):
        return range(len(x))
    return np.flatnonzero(np.isfinite(x).all(axis=1))


def check_functions(**functions: Any) -> None:
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, not {function!r}.")
