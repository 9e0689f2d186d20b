"""A density's parameters: named blocks, laid end to end in one vector, each in C order."""

import math
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .bounds import Bounds
from .device import host_values
from .priors import PriorDensity
from .validation import Array, at_most, finite_array, listing, require_memory, whole

Shapes = dict[str, tuple[int, ...]]

MOST_PARAMETERS = 500_000_000
# A coordinate's name, and what it takes to check that no name is repeated.
NAME_BYTES = 200


class Block(NamedTuple):
    """A `positive` block moves as its log, and its prior is on the positive values.

    With `labels`, callers know each of its coordinates as a parameter in its own right.
    """

    shape: tuple[int, ...] = ()
    positive: bool = False
    prior: PriorDensity | None = None
    labels: Sequence[str] = ()


class Parameters:
    """The table of blocks. Only it knows their order, so other code finds a block by its name."""

    def __init__(self, blocks: Mapping[str, Block]) -> None:
        self.blocks = dict(blocks)
        self._spans = spans({name: block.shape for name, block in blocks.items()})
        self.dim = sum(math.prod(block.shape) for block in blocks.values())

    def span(self, name: str) -> slice:
        """A block's coordinates, which are none if there is no such block."""
        return self._spans.get(name, slice(0, 0))

    @cached_property
    def shapes(self) -> Shapes:
        """Of the parameters as callers know them."""
        shapes: Shapes = {}
        for name, block in self.blocks.items():
            shapes |= dict.fromkeys(block.labels, ()) if block.labels else {name: block.shape}
        return shapes

    def names(self) -> tuple[str, ...]:
        """Of the coordinates."""
        each = (b.labels or coordinate_names({name: b.shape}) for name, b in self.blocks.items())
        return tuple(chain.from_iterable(each))

    def bounds(self, names: Sequence[str]) -> Bounds | None:
        pairs: list[tuple[float | None, None]] = []
        for block in self.blocks.values():
            pairs += [(0 if block.positive else None, None)] * math.prod(block.shape)
        return Bounds(pairs, names) if (0, None) in pairs else None

    def with_priors(self, **priors: PriorDensity | None) -> "Parameters":
        changed = {name: self.blocks[name]._replace(prior=priors[name]) for name in priors}
        return Parameters(self.blocks | changed)

    def expand_prior(self, u: Array, *, rounded: bool = False) -> tuple[Array, Array, Array]:
        """As PriorDensity.expand, at unconstrained points. Every block must have a prior."""
        values, gradients, curvatures = np.zeros(len(u)), [], []
        for name, block in self.blocks.items():
            assert block.prior
            own = u[:, self._spans[name]]
            x = np.exp(own) if block.positive else own
            value, gradient, curvature = block.prior.expand(x, rounded=rounded)
            values = values + value
            if block.positive:
                values = values + own.sum(axis=1)  # the log Jacobian
                gradient, curvature = gradient * x + 1, curvature * x**2 + gradient * x
            gradients.append(gradient)
            curvatures.append(curvature)
        return values, np.concatenate(gradients, axis=1), np.concatenate(curvatures, axis=1)

    def pack(self, **values: Array | float) -> Array:
        """Points from each block's coordinates, or one point, where a number may fill a block."""
        parts = ((values[name], at.stop - at.start) for name, at in self._spans.items())
        return np.hstack([part if np.ndim(part) else np.full(size, part) for part, size in parts])

    def split(self, x: Array) -> dict[str, Array]:
        """Views of each of the `shapes`, from the last axis."""
        lead, shapes = x.shape[:-1], self.shapes
        return {name: x[..., at].reshape(lead + shapes[name]) for name, at in spans(shapes).items()}

    def join(self, label: str, values: Mapping[str, object], rest: Array) -> Array:
        """Points from a caller's values, which may share leading axes. `rest` fills any gaps."""
        shapes, parts = self.shapes, self.split(rest)
        check_keys(label, values, shapes, complete=False)
        for name, value in values.items():
            array, shape = read_values(f"{label}[{name!r}]", value), shapes[name]
            if array.ndim and array.shape[max(0, array.ndim - len(shape)) :] != shape:
                raise ValueError(f"{label}[{name!r}] has shape {array.shape}, but needs {shape}.")
            parts[name] = array if array.ndim else np.broadcast_to(array, shape)
        leads = {name: part.shape[: part.ndim - len(shapes[name])] for name, part in parts.items()}
        if len(set(leads.values()) - {()}) > 1:
            raise ValueError(
                f"{label} holds different numbers of points for its parameters: {leads}."
            )
        x = np.empty((*max(leads.values()), self.dim))
        for name, at in spans(shapes).items():
            x[..., at] = parts[name].reshape(*leads[name], -1)
        return x


def check_dim(dim: int) -> int:
    remedy = "Check the sizes, or use fewer parameters."
    at_most("The number of parameters", dim, MOST_PARAMETERS, remedy)
    require_memory(NAME_BYTES * dim, f"A target of {dim:,} parameters", remedy)
    return dim


def read_shape(name: str, shape: object) -> tuple[int, ...]:
    sides = shape if isinstance(shape, tuple | list) else (shape,)
    return tuple(whole(f"Each side of the shape of {name!r}", n) for n in sides)


def read_values(label: str, values: Any) -> Array:
    """As `finite_array`, and also from a network's own weights, on any device and in any graph."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and isinstance(values, torch.Tensor) and not values.is_complex():
        values = values.detach().cpu().to_dense().double().numpy()
    elif jax and isinstance(values, jax.Array):
        values = jax.device_get(values)
    return finite_array(label, values)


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


def check_keys(
    label: str, given: Iterable[object], known: Collection[str], *, complete: bool
) -> None:
    if unknown := [name for name in given if name not in known]:
        raise ValueError(
            f"{label} has {listing(unknown)}, but the parameters are {listing(known)}."
        )
    if complete and (absent := [name for name in known if name not in given]):
        raise ValueError(f"{label} lacks the parameter {listing(absent)}.")


def check_names(names: Sequence[object] | None, dim: int) -> tuple[str, ...]:
    if names is None:
        check_dim(dim)
        return ("x",) if dim == 1 else tuple(f"x{j}" for j in range(dim))
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise TypeError(f"names must list a name for each coordinate in order, not {names!r:.200}.")
    checked = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(checked) != dim:
        raise ValueError(f"names has {len(checked)} entries for {dim} coordinates.")
    if repeated := [name for name, count in Counter(checked).items() if count > 1]:
        raise ValueError(f"Names must be distinct, but {listing(repeated)} is repeated.")
    return checked


def by_coordinate(bounds: Mapping[str, Any], shapes: Shapes) -> list[tuple[Any, Any]]:
    """Pairs by name as a pair for each coordinate. A side may be an array of the name's shape."""
    check_keys("bounds", bounds, shapes, complete=False)
    pairs: list[tuple[Any, Any]] = []
    for name, shape in shapes.items():
        try:
            sides: Any = (None, None) if bounds.get(name) is None else bounds[name]
            low, high = (np.broadcast_to(side, shape).ravel().tolist() for side in sides)
        except (TypeError, ValueError):
            raise ValueError(
                f"bounds[{name!r}] must be a (low, high) pair, with None for an open side. A side "
                f"is one number, or an array shaped {shape}."
            ) from None
        pairs += zip(low, high, strict=True)
    return pairs


def read_bounds(bounds: Any, names: Sequence[str]) -> Bounds | None:
    bounds = host_values(bounds)
    if isinstance(bounds, Mapping):
        bounds = by_coordinate(bounds, dict.fromkeys(names, ()))
    return None if bounds is None else Bounds(bounds, names)
