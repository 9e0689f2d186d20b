"""Plans and targets as the structs of arguments.cuh, with their arrays on the device."""

from typing import Any

import numpy as np

from sgmc._core.density import Density
from sgmc._core.device import to_device
from sgmc._core.metric import LinearMap, Metric
from sgmc._core.minibatch import Batches
from sgmc._core.priors import PriorDensity
from sgmc._core.validation import Array
from sgmc._models.analytic.simple import GaussianDensity
from sgmc._models.glm.cuda import DeviceCsr
from sgmc._models.glm.density import GLMDensity

from ...plan import Outcome, Plan, State, Status
from .signature import ALIAS_WORD

Struct = dict[str, Any]

NO_TROUBLE = 2**64 - 1


def moved(linear: LinearMap, dtype: type) -> LinearMap:
    parts = linear.diagonal, linear.left, linear.right
    return LinearMap(linear.dim, *(to_device(part, dtype) for part in parts))


def linear(host: LinearMap | None, dtype: type) -> Struct | None:
    if host is None:
        return None
    there, rank = moved(host, dtype), 0 if host.right is None else len(host.right)
    assert rank <= host.dim
    return {"rank": rank, "diagonal": there.diagonal, "left": there.left, "right": there.right}


def metric(host: Metric | None, dtype: type) -> Struct | None:
    if host is None:
        return None
    return {
        "centre": to_device(host.centre, dtype),
        "forward": linear(host.forward, dtype),
        "backward": linear(host.forward.transposed(), dtype),
    }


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


def chunk(first: int, end: int, rows: Any) -> Struct:
    """`rows` are on the device, and begin with those of iteration `first`."""
    count, coefficients, width = rows.shape
    stride = coefficients * width if count > 1 else 0
    return {"first": first, "end": end, "rows": rows, "row_stride": stride, "width": width}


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


def fetch_state(plan: Plan, host: State, there: Struct) -> None:
    for name, array in _changing(plan, host).items():
        if array is not None:
            there[name].get(out=array)


def divergence(there: Struct, first: int) -> Outcome | None:
    """Waits for the kernels."""
    trouble = int(there["trouble"].get()[0])
    if trouble == NO_TROUBLE:
        return None
    return Outcome(first + (trouble >> 32), trouble % 2**32, Status.DIVERGED)


def analytic(target: Density, dtype: type) -> Struct:
    model: Struct = {"noise": target.gradient_noise, "mean": None, "precision": None}
    if isinstance(target, GaussianDensity):
        model.update(mean=to_device(target.mean, dtype), precision=linear(target.precision, dtype))
    return model


def regression(model: GLMDensity, dtype: type) -> Struct:
    """On all the data, which is already on the device."""
    X, y, offset, weights = model.rows
    sparse = isinstance(X, DeviceCsr)
    return {
        "X": {
            "n_rows": X.shape[0],
            "columns": X.shape[1],
            "values": to_device(X.data if sparse else X, dtype),
            "indptr": X.indptr if sparse else None,
            "indices": X.indices if sparse else None,
        },
        "y": to_device(y, dtype),
        "offset": to_device(offset, dtype),
        "weights": to_device(weights, dtype),
        "family": model.family.code,
        "predictors": model.family.predictors,
        "df": model.family.df,
        "prior": _prior(model.prior, dtype),
        "scale_prior": model.scale_prior and _prior(model.scale_prior, dtype),
        "batches": None,
        "expansion": None,
    }


def _prior(density: PriorDensity, dtype: type) -> Struct:
    parts = {name: getattr(density, name) for name in ("loc", "inverse_scale", "df")}
    arrays = {name: to_device(part, dtype) for name, part in parts.items()}
    return {"kind": density.kind, **arrays, "coupling": linear(density.coupling, dtype)}


def alias(table: Array) -> Any:
    return to_device(table.view(ALIAS_WORD))


def minibatch(batches: Batches, alias: Any, dtype: type) -> Struct:
    """The fields that turn a `regression` into its minibatch estimate."""
    height, width = batches.grid
    grid = {"height": height, "width": width}
    expansion = batches.expansion and {
        "order": batches.expansion.order,
        "centre": to_device(batches.expansion.centre, dtype),
        "gradient": to_device(batches.expansion.gradient, dtype),
        "hessian": linear(batches.expansion.hessian, dtype),
    }
    return {
        "batches": {"size": batches.size, "scheme": batches.code, **grid, "alias": alias},
        "expansion": expansion,
    }
