"""A caller's own functions, which under this backend take and return arrays on the device."""

from copy import copy
from functools import partial
from typing import Any

import numpy as np

from ...device import as_cupy, on_device, to_device
from ...targets.callback import Function, Target


def _call(name: str, function: Function, x: Any) -> Any:
    result = function(x)
    if not on_device(result):
        raise TypeError(
            f"With backend='cuda', {name} is given a CuPy array and must return an array on the "
            f"GPU (CuPy, PyTorch, JAX or any other with DLPack), not a {type(result).__name__}. "
            "Use backend='cpu' for functions that run on the host."
        )
    return as_cupy(result)


def _call_from_host(name: str, function: Function, x: Any) -> Any:
    return _call(name, function, to_device(x)).get()


def _arguments(target: Target, call: Any) -> dict[str, Any]:
    given, bounds = target._given, target._bounds
    return {
        **{name: function and partial(call, name, function) for name, function in given.items()},
        "dim": target.dim,
        "vectorized": target.vectorized,
        "bounds": bounds and list(zip(bounds.low, bounds.high, strict=True)),
        "names": target.names,
    }


def for_host_points(target: Target) -> Target:
    """What the tuner probes, at a few points of its own."""
    return Target(**_arguments(target, _call_from_host))


class DeviceTarget(Target):
    """What the loops call. No value is read on the host, so the GPU is never waited for."""

    def __init__(self, target: Target) -> None:
        super().__init__(**_arguments(target, _call))
        if self._bounds:
            self._bounds = copy(self._bounds)
            for name, value in vars(self._bounds).items():
                if isinstance(value, np.ndarray):
                    setattr(self._bounds, name, to_device(value))

    def _conform(self, name: str, result: Any, count: int) -> Any:
        shape = (count,) * self.vectorized + (self.dim,) * (name == "gradient")
        if result.shape != shape or result.dtype.kind != "f":
            # A stand-in gets the same verdict on its shape and type.
            super()._conform(name, np.zeros(result.shape, result.dtype), count)
            return result.astype(float).reshape(shape)
        return result

    def _at_points(self, name: str, function: Function, x: Any) -> Any:
        if self.vectorized:
            return self._ask(name, function, x)
        # A function may answer each time in the same buffer.
        return np.stack([self._ask(name, function, point).copy() for point in x])

    def _ask(self, name: str, function: Function, x: Any) -> Any:
        answer = super()._ask(name, function, x)
        return answer.copy() if name == "log_density" else answer
