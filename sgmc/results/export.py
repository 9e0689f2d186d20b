"""Handing a trace to ArviZ."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..targets.parameters import split
from ..validation import optional

if TYPE_CHECKING:
    from .trace import Trace


def to_arviz(trace: "Trace") -> Any:
    arviz, xarray = optional("arviz", "arviz"), optional("xarray", "arviz")
    shape, axes = trace.draws.shape[:2], ("chain", "draw")
    coords = {axis: np.arange(size) for axis, size in zip(axes, shape, strict=True)}
    posterior = {}
    for name, values in split(trace._shapes or dict.fromkeys(trace.names, ()), trace.draws).items():
        # A tree reads "/" as a path, so it becomes the division slash, which looks the same.
        label = name.replace("/", "\u2215") + "_" * (name in axes)
        own = [f"{label}_dim_{k}" for k in range(values.ndim - 2)]
        posterior[label] = xarray.DataArray(
            values, dict(zip(own, map(np.arange, values.shape[2:]), strict=True)), (*axes, *own)
        )
    groups = {
        "posterior": posterior,
        "sample_stats": {
            name: (axes, np.broadcast_to(trace.stats[name], shape))
            for name in ("step_size", "temperature")
        },
    }
    attrs = {"inference_library": "sgmc", "sampler": trace.settings["sampler"]}
    tree = xarray.DataTree.from_dict(
        {group: xarray.Dataset(data, coords, attrs) for group, data in groups.items()}
    )
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree
