"""A plan and its state as the structs of arguments.cuh, with their arrays on the device."""

from typing import Any, NamedTuple

import numpy as np

from sgmc._core import Array, Batches, DeviceArray, LinearMap, Metric
from sgmc._core.device import to_device

from ...plan import Chunk, Outcome, Plan, State, Status

Struct = dict[str, Any]

# Kernels report trouble by lowering a word from this, so that the earliest report remains.
NO_TROUBLE = 2**64 - 1


class Request(NamedTuple):
    """Gradients at `points`, of which point i is chain i at gradient `number`.

    In a `series`, point i is instead chain 0 at gradient number + i.
    """

    points: DeviceArray
    key: int = 0
    number: int = 0
    with_density: bool = False
    series: bool = False

    def struct(self, gradient: DeviceArray, density: DeviceArray | None) -> Struct:
        """With the arrays that the kernel writes to."""
        streams = {"key": self.key, "index": self.number, "series": self.series}
        return {**streams, "points": self.points, "gradient": gradient, "density": density}


def move_linear(host: LinearMap, dtype: type) -> LinearMap:
    parts = host.diagonal, host.left, host.right
    return LinearMap(host.dim, *(to_device(part, dtype) for part in parts))


def linear(host: LinearMap | None, dtype: type) -> Struct | None:
    if host is None:
        return None
    moved, rank = move_linear(host, dtype), 0 if host.right is None else len(host.right)
    assert rank <= host.dim
    return {"rank": rank, "diagonal": moved.diagonal, "left": moved.left, "right": moved.right}


def metric(host: Metric | None, dtype: type) -> Struct | None:
    if host is None:
        return None
    forward, backward = linear(host.forward, dtype), linear(host.forward.transposed(), dtype)
    return {"centre": to_device(host.centre, dtype), "forward": forward, "backward": backward}


def run(plan: Plan, dtype: type) -> Struct:
    dynamics = plan.dynamics
    return {
        "key": plan.key,
        **{name: getattr(dynamics, name) for name in ("n_steps", "refresh", "metropolis")},
        **{name: getattr(dynamics, name, 0) for name in ("moves", "kicked", "thermostat")},
        "memory": len(plan.memory),
        "epsilon": dynamics.rmsprop.epsilon if dynamics.rmsprop else 0,
        "limit": to_device(plan.limit, dtype),
    }


def chunk(host: Chunk, rows: Array) -> Struct:
    count, coefficients, width = rows.shape
    table = {"rows": to_device(rows), "row_stride": coefficients * width if count > 1 else 0}
    return {"first": host.first, "end": host.end, **table, "width": width}


def minibatch(batches: Batches, alias: DeviceArray | None, dtype: type) -> Struct:
    """The fields that turn a sum over all the rows into its minibatch estimate."""
    height, width = batches.grid
    scheme = {"size": batches.size, "scheme": batches.code, "height": height, "width": width}
    expansion = batches.expansion and {
        "order": batches.expansion.order,
        "centre": to_device(batches.expansion.centre, dtype),
        "gradient": to_device(batches.expansion.gradient, dtype),
        "hessian": linear(batches.expansion.hessian, dtype),
    }
    return {"batches": {**scheme, "alias": alias}, "expansion": expansion}


def _changing(plan: Plan, host: State) -> dict[str, Array | None]:
    """Only what the loop changes need travel. For a million chains that matters."""
    return {
        "position": host.position,
        "momentum": host.momentum if plan.dynamics.loop == "friction" else None,
        "memory": host.memory if host.memory.size else None,
        "tallies": host.tallies if plan.dynamics.metropolis else None,
    }


def state(plan: Plan, host: State) -> Struct:
    arrays = {name: to_device(array) for name, array in _changing(plan, host).items()}
    return {**arrays, "trouble": to_device(np.array([NO_TROUBLE], np.uint64))}


def fetch_state(plan: Plan, host: State, moved: Struct) -> None:
    for name, array in _changing(plan, host).items():
        if array is not None:
            moved[name].get(out=array)


def divergence(state: Struct, first: int) -> Outcome | None:
    """The earliest in a chunk that began at iteration `first`. This waits for the kernels."""
    trouble = int(state["trouble"].get()[0])
    if trouble == NO_TROUBLE:
        return None
    iteration, chain = divmod(trouble, 2**32)
    return Outcome(first + iteration, chain, Status.DIVERGED)
