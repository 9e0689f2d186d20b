"""Handing a trace to ArviZ."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .validation import optional

if TYPE_CHECKING:
    from .trace import Trace


def to_arviz(trace: "Trace") -> Any:
    arviz, xarray = optional("arviz", "arviz"), optional("xarray", "arviz")
    shape, axes = trace.draws.shape[:2], ("chain", "draw")
    coords = {axis: np.arange(size) for axis, size in zip(axes, shape, strict=True)}
    # A tree reads "/" in a name as a path, so it becomes the division slash, which looks the same.
    names = [name.replace("/", "\u2215") + "_" * (name in axes) for name in trace.names]
    groups = {
        "posterior": {name: (axes, trace.draws[..., j]) for j, name in enumerate(names)},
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
