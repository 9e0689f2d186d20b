"""How the caller's functions are called, and what they must return.

Their arguments and results may be arrays of any library, and so are typed as Any.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from sgmc._core import Array, Bounds, DeviceArray
from sgmc._core.device import aligned, as_cupy, on_device, require_current, to_device, to_host
from sgmc._core.parameters import check_keys

from .named import NamedParameters, Splitter
from .records import Batch, Keys, dense

Function = Callable[..., Any]
Names = Sequence[str] | None
Shape = tuple[int, ...]
# The name of a Target's function that returns the log density and then its gradient.
BOTH = "log_density_and_gradient"


@dataclass(frozen=True, eq=False)
class Convention:
    """That of a Model. A batch is `n_arrays` arrays, handed over as `keys` says.

    With `device` the functions are given CuPy arrays.
    """

    names: tuple[str, ...]
    parameters: NamedParameters | None
    bounds: Bounds | None
    keys: Keys
    n_arrays: int
    device: bool = False

    @property
    def dim(self) -> int:
        return len(self.names)

    @property
    def places(self) -> list[tuple[str, slice, Shape]]:
        return self.parameters.places if self.parameters else []

    def named(self, x: Any, split: Splitter | None = None) -> Any:
        """A vector as the functions take it: as it is, or as the named parameters."""
        return self.parameters.unpack(x, split) if self.parameters else x

    def point(self, x: Array) -> Any:
        if not self.device:
            return self.named(x.astype(float))
        return self.named(to_device(x, float), _split_aligned)

    def on_batch(self, function: Function) -> Function:
        """The function as one of a point and a list of arrays."""
        # Not a closure, which would keep a Model from being pickled.
        packed = self.keys or (self.n_arrays > 1 and _required_arguments(function) == 2)
        return partial(_call_on_batch, function, self.keys if packed else None)

    def numbers(self, name: str, result: object, lead: Shape, shape: Shape) -> Array:
        """A result shaped lead + shape, as lead + (size,). An axis of one may be added or lost."""
        array, size = real_numbers(name, result, device=self.device), math.prod(shape)
        if array.shape != lead + shape and not (size == 1 and array.shape in (lead, (*lead, 1))):
            raise ValueError(shape_message(name, array.shape, lead, shape))
        return array.reshape(*lead, size)

    def gradients(self, name: str, result: object, lead: Shape) -> list[tuple[slice, Array]]:
        """The coordinates of each part of a gradient, with its numbers."""
        if not self.parameters:
            return [(slice(None), self.numbers(name, result, lead, (self.dim,)))]
        shapes, tree = self.parameters.shapes, self.parameters.tree
        if tree and tree.takes(result):
            # Only a zero can stand for a whole subtree.
            given = tree.by_leaf(f"The result of {name}", result).items()
            result = {leaf: part for leaf, (path, part) in given if path == leaf or _is_zero(part)}
        if not isinstance(result, Mapping):
            raise TypeError(
                f"With named parameters, {name} must return a dict with an entry for each, not a "
                f"{type(result).__name__}. An entry that is always zero may be a plain 0."
            )
        if result.keys() != shapes.keys():
            check_keys(f"The result of {name}", result, shapes, complete=True)
        return [
            (at, self.numbers(f"{name}, for {key!r},", result[key], lead, shape))
            for key, at, shape in self.places
            if not _is_zero(result[key])
        ]


def _split_aligned(x: DeviceArray, sizes: list[int]) -> list[DeviceArray]:
    """The functions may hand a parameter on to JAX."""
    return [aligned(x[start:stop]) for start, stop in pairwise(accumulate(sizes, initial=0))]


def _is_zero(part: object) -> bool:
    return type(part) in (int, float) and part == 0


def _call_on_batch(function: Function, keys: Keys, point: object, arrays: Batch) -> object:
    if keys is None:
        return function(point, *arrays)
    return function(point, dict(zip(keys, arrays, strict=True)) if keys else tuple(arrays))


def _required_arguments(function: Function) -> int:
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return 0
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in found)


def check_functions(**functions: object) -> None:
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, not {function!r}.")


def pair(result: object) -> Sequence[Any]:
    """The two parts of a result of BOTH."""
    if isinstance(result, tuple | list) and len(result) == 2:
        return result
    found = f"{len(result)} results" if isinstance(result, tuple | list) else f"{result!r:.200}"
    raise TypeError(f"{BOTH} must return a pair, (log density, gradient), but returned {found}.")


def real_numbers(name: str, result: Any, *, device: bool = False) -> Any:
    """As a NumPy array or, from a function that was given arrays on the `device`, a CuPy one."""
    if device and not on_device(result):
        raise TypeError(
            f"With backend='cuda' or data on the GPU, {name} is given CuPy arrays and must return "
            "an array on the GPU (CuPy, PyTorch, JAX or any other with DLPack), not a "
            f"{type(result).__name__}. Use backend='cpu' for functions that run on the host."
        )
    if device:
        result = as_cupy(result)
        require_current(f"The result of {name}", result)
    with suppress(ValueError):  # parts of unequal shapes, such as a value and its gradient
        array = result if device else np.asarray(dense(to_host(result)))
        if array.dtype.kind in "fiu":
            return array
    raise TypeError(f"{name} must return real numbers in one array, but returned {result!r:.200}.")


def shape_message(name: str, got: Shape, lead: Shape, shape: Shape = (), remedy: str = "") -> str:
    """`lead` is (rows,) for a function of a batch, and only then is the `remedy` given."""
    message = f"{name} returned shape {tuple(got)}, where {lead + shape} was expected"
    if not lead:
        return f"{message}."
    hint = "Give each row's own result along the first axis: sgmc adds them up, and applies N/n."
    if tuple(got[:2]) == lead * 2:
        hint = "A column shaped (n, 1) has probably met one shaped (n,). Flatten it in data."
    return f"{message} for a batch of {lead[0]:,} rows. {hint} {remedy}".rstrip()


def differences(function: Function, x: Array, bounds: Bounds | None = None) -> Array:
    """Central differences within any bounds, which stand in for a gradient that is not given.

    Coordinates lie along the last axis, in and out.
    """
    x = x.astype(float)
    steps = 1e-6 * (1e-2 + np.abs(x))
    if bounds:
        steps = np.minimum(steps, 1e-4 * np.minimum(x - bounds.low, bounds.high - x))
    derivatives = []
    for j in range(x.shape[-1]):
        up, down = x.copy(), x.copy()
        up[..., j] += steps[..., j]
        down[..., j] -= steps[..., j]
        derivatives.append((function(up) - function(down)) / (up[..., j] - down[..., j]))
    return np.stack(derivatives, axis=-1)
