"""Named parameters with shapes, laid end to end in one vector, each in C order."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .validation import Array, at_most, finite_array, listing, require_memory, whole

Shapes = dict[str, tuple[int, ...]]

MOST_PARAMETERS = 500_000_000
# A coordinate's name, and what it takes to check that no name is repeated.
NAME_BYTES = 200


def check_dim(dim: int) -> int:
    remedy = "Check the sizes, or use fewer parameters."
    at_most("The number of parameters", dim, MOST_PARAMETERS, remedy)
    require_memory(NAME_BYTES * dim, f"A target of {dim:,} parameters", remedy)
    return dim


def read_shapes(parameters: Any) -> Shapes:
    if not (isinstance(parameters, Mapping) and parameters):
        raise TypeError(
            "parameters must be a dict of names and shapes, such as {'mu': (), 'theta': (8,)}."
        )
    shapes = {}
    for name, shape in parameters.items():
        if not isinstance(name, str):
            raise TypeError(f"A parameter's name must be text, not {name!r}.")
        sides = shape if isinstance(shape, tuple | list) else (shape,)
        shapes[name] = tuple(whole(f"Each side of the shape of {name!r}", n) for n in sides)
    return shapes


def spans(shapes: Shapes) -> dict[str, slice]:
    found, first = {}, 0
    for name, shape in shapes.items():
        found[name] = slice(first, first := first + math.prod(shape))
    return found


def coordinate_names(shapes: Shapes) -> list[str]:
    """Such as mu, theta[0] and W[1,2]."""
    check_dim(sum(map(math.prod, shapes.values())))
    return [
        f"{name}[{','.join(map(str, at))}]" if at else name
        for name, shape in shapes.items()
        for at in np.ndindex(shape)
    ]


def split(shapes: Shapes, x: Any) -> dict[str, Any]:
    """Views of each parameter in the last axis of an array from any library."""
    lead = tuple(x.shape[:-1])
    return {name: x[..., at].reshape(lead + shapes[name]) for name, at in spans(shapes).items()}


def check_keys(label: str, given: Iterable[Any], known: Iterable[str], complete: bool) -> None:
    if unknown := [name for name in given if name not in known]:
        raise ValueError(
            f"{label} has {listing(unknown)}, but the parameters are {listing(known)}."
        )
    if complete and (absent := [name for name in known if name not in given]):
        raise ValueError(f"{label} lacks the parameter {listing(absent)}.")


def join(label: str, shapes: Shapes, values: Mapping[str, Any], rest: Array) -> Array:
    """Points from values by name, which may share leading axes. `rest` fills in for the absent."""
    check_keys(label, values, shapes, complete=False)
    parts = split(shapes, rest)
    for name, value in values.items():
        array, shape = finite_array(f"{label}[{name!r}]", value), shapes[name]
        if array.ndim and array.shape[max(0, array.ndim - len(shape)) :] != shape:
            raise ValueError(f"{label}[{name!r}] has shape {array.shape}, but needs {shape}.")
        parts[name] = array if array.ndim else np.broadcast_to(array, shape)
    leads = {name: part.shape[: part.ndim - len(shapes[name])] for name, part in parts.items()}
    if len(set(leads.values()) - {()}) > 1:
        raise ValueError(f"{label} holds different numbers of points for its parameters: {leads}.")
    x = np.empty((*max(leads.values()), len(rest)))
    for name, at in spans(shapes).items():
        x[..., at] = parts[name].reshape(*leads[name], -1)
    return x
