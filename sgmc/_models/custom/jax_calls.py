"""Calls of a jitted function that cost as little as JAX allows.

On a small batch the arithmetic takes a few microseconds. Handing over each NumPy array takes one
more, and JAX's passing of the work to another thread and back takes eight.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import jax
import numpy as np

from sgmc._core import Array

from .convention import Function, Shape

# XLA copies an array that does not start at a multiple of this.
ALIGNMENT = 64


def shareable(shape: Shape, dtype: np.dtype) -> Array:
    """Zeros that JAX can read where they stand."""
    size = math.prod(shape) * dtype.itemsize
    space = np.zeros(size + ALIGNMENT, np.uint8)
    skip = -space.ctypes.data % ALIGNMENT
    return space[skip : skip + size].view(dtype).reshape(shape)


def bound_call(function: Function, changing: Sequence[Array], fixed: Sequence[Array]) -> Function:
    """function(*changing, *fixed), jitted in float64, on what those arrays hold at each call.

    Those that are `changing` may be written again once the result has been read.
    """
    jitted = jax.jit(function)  # JAX keeps what it compiles for as long as the function lasts
    with jax.enable_x64(True):
        arguments = _inline_arguments(jitted, changing, fixed) or [*changing, *fixed]

    def call() -> Any:
        with jax.enable_x64(True):
            return jitted(*arguments)

    return call


def _inline_arguments(
    jitted: Any, changing: Sequence[Array], fixed: Sequence[Array]
) -> list[jax.Array] | None:
    """As arrays of the inline device, if it can stand in for JAX's own and shares their memory."""
    if jax.device_put(0).device.platform != "cpu" or not (device := _inline_device()):
        return None
    arguments = jax.device_put([*changing, *fixed], device, may_alias=True)
    for array, view in zip(changing, arguments, strict=False):
        if array.size and view.unsafe_buffer_pointer() != array.ctypes.data:
            return None
    try:
        jitted.lower(*arguments)
    except ValueError:
        return None  # the function names a device of its own, and a real error is raised again
    return arguments


@cache
def _inline_device() -> Any:
    """A CPU that computes on the calling thread, or None.

    JAX's own setting for that is global, and is read only once. jaxlib promises no interface, so
    this is allowed to fail.
    """
    with suppress(ImportError, AttributeError, TypeError):
        from jaxlib.xla_client import make_cpu_client

        client: Any = make_cpu_client(asynchronous=False)
        return client.local_devices()[0]
    return None
