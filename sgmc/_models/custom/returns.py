"""Reading what a caller's function returns, and standing in for a gradient that is not given."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from sgmc._core.bounds import Bounds
from sgmc._core.device import as_cupy, on_device
from sgmc._core.validation import Array

from .records import dense


def real_numbers(name: str, result: Any, device: bool = False) -> Any:
    """As a NumPy array or, from a function that was given arrays on the `device`, a CuPy one."""
    if device and not on_device(result):
        raise TypeError(
            f"With backend='cuda', {name} is given CuPy arrays and must return an array on the "
            f"GPU (CuPy, PyTorch, JAX or any other with DLPack), not a {type(result).__name__}. "
            "Use backend='cpu' for functions that run on the host."
        )
    array = None
    with suppress(ValueError):  # parts of unequal shapes, such as a value and its gradient
        array = as_cupy(result) if device else np.asarray(dense(result))
    if array is None or array.dtype.kind not in "fiu":
        raise TypeError(
            f"{name} must return real numbers in one array, but returned {result!r:.200}."
        )
    return array


def shape_message(name: str, got: Any, lead: tuple[int, ...], shape: tuple[int, ...]) -> str:
    message = f"{name} returned shape {tuple(got)}, where {lead + shape} was expected"
    if not lead:
        return f"{message}."
    hint = "Give each row's own result along the first axis: sgmc adds them up, and applies N/n."
    if tuple(got[:2]) == lead * 2:
        hint = "A column shaped (n, 1) has probably met one shaped (n,). Flatten it in data."
    return f"{message} for a batch of {lead[0]:,} rows. {hint}"


def differences(function: Callable[[Array], Any], x: Array, bounds: Bounds | None = None) -> Array:
    """Central differences within any bounds. Coordinates lie along the last axis, in and out."""
    x = x.astype(float)
    steps = 1e-6 * (1e-2 + np.abs(x))
    if bounds:
        steps = np.minimum(steps, 1e-4 * np.minimum(x - bounds.low, bounds.high - x))
    slopes = []
    for j in range(x.shape[-1]):
        up, down = x.copy(), x.copy()
        up[..., j] += steps[..., j]
        down[..., j] -= steps[..., j]
        slopes.append((function(up) - function(down)) / (up[..., j] - down[..., j]))
    return np.stack(slopes, axis=-1)
