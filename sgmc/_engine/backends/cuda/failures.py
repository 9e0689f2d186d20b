"""The arguments, and the failures, of targets whose code is compiled into the kernels."""

from typing import Any

import numpy as np

from sgmc._core.device import to_device

from ...plan import Outcome, Plan, Status
from .arguments import NO_TROUBLE, Struct

FAILED = (
    "A CUDA device function returned 0, which means failure, for chain {}. Both gradient and "
    "log_density must return 1 on success."
)


def model(target: Any, dtype: type) -> Struct:
    """The arguments of a target that HasCode."""
    data, bounds = target.device_inputs(dtype)
    if not target.n_rows:
        return point_data(dtype, data, bounds)
    sizes = {"n_rows": target.n_rows, "columns": data.shape[1]}
    return {**sizes, "table": to_device(data), "batches": None, "expansion": None}


def point_data(dtype: type, data: Any = None, bounds: Any = None) -> Struct:
    """The struct of written.cuh."""
    return {
        "data": to_device(data, dtype),
        "low": bounds and to_device(bounds.low, dtype),
        "high": bounds and to_device(bounds.high, dtype),
        "failure": to_device(np.array([NO_TROUBLE], np.uint64)),
    }


def _first_failure(model: Struct) -> tuple[int, int] | None:
    """The number of the gradient, and the chain."""
    word = int(model["failure"].get()[0]) if "failure" in model else NO_TROUBLE
    return None if word == NO_TROUBLE else divmod(word, 2**24)


def raise_failure(model: Struct) -> None:
    if found := _first_failure(model):
        raise RuntimeError(FAILED.format(found[1]))


def failure(model: Struct, plan: Plan, outcome: Outcome) -> Outcome:
    """A failed call gives NaN, which the loops took for a divergence or a rejection."""
    if not (found := _first_failure(model)):
        return outcome
    model["failure"][...] = NO_TROUBLE
    iteration = found[0] // plan.dynamics.gradients
    if iteration > outcome.iteration:
        return outcome
    return Outcome(iteration, found[1], Status.FAILED, RuntimeError(FAILED.format(found[1])))
