"""A caller's own functions, which under this backend take and return arrays on the device."""

from functools import partial
from typing import Any

import numpy as np

from sgmc._core.device import on_device, to_device
from sgmc._engine.plan import Plan

from .convention import real_numbers
from .model_density import ModelDensity
from .target_density import Function, TargetDensity


def _call(name: str, function: Function, x: Any) -> Any:
    return real_numbers(name, function(x), device=True)


def _call_from_host(name: str, function: Function, x: Any) -> Any:
    return _call(name, function, to_device(x)).get()


def _arguments(target: TargetDensity, call: Any) -> dict[str, Any]:
    given, bounds = target.given, target.bounds
    return {
        **{name: function and partial(call, name, function) for name, function in given.items()},
        "dim": target.dim,
        "vectorized": target.vectorized,
        "bounds": bounds and list(zip(bounds.low, bounds.high, strict=True)),
        "names": target.names,
    }


def for_host_points(target: TargetDensity) -> TargetDensity:
    """What the tuner probes, at a few points of its own."""
    return TargetDensity(**_arguments(target, _call_from_host))


class DeviceTarget(TargetDensity):
    """What the loops call. No value is read on the host, so the GPU is never waited for."""

    def __init__(self, target: TargetDensity) -> None:
        super().__init__(**_arguments(target, _call))
        if self.bounds:
            self.bounds = self.bounds.moved(to_device)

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


def move_model(model: ModelDensity) -> ModelDensity:
    """A copy whose rows are on the device. Its points, and the sums that it makes, are not."""
    if not all(isinstance(part, np.ndarray) or on_device(part) for part in model.data):
        raise TypeError(
            "With backend='cuda', a Model's data must be dense arrays in memory. Use backend='cpu'."
        )
    moved = model.with_rows(tuple(to_device(p, p.dtype.newbyteorder("=")) for p in model.data))
    moved.assemble(model.likelihood.for_device(), model.prior.for_device())
    return moved


def estimate_model(
    model: ModelDensity, plan: Plan, points: Any, index: int, with_density: bool, series: bool
) -> tuple[Any, Any]:
    """As Estimator's call. The host waits for each gradient, and draws the rows as NumPy does."""
    x, batches = points.get().astype(float), plan.batches
    density = model.log_density(x) if with_density else None
    if batches is None:
        return model.gradient(x), density
    if series:
        drawn = [batches.draw(plan.key, 1, index + i) for i in range(len(x))]
        rows, scale = map(np.concatenate, zip(*drawn, strict=True))
    else:
        rows, scale = batches.draw(plan.key, len(x), index)
    return model.batch_gradient(x, rows, scale, batches.expansion), density
