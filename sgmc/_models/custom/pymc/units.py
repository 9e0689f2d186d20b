"""Between the model's own units and the coordinates that are sampled."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from pytensor.compile import Function
from pytensor.graph.traversal import ancestors

from sgmc._core import Array
from sgmc._core.bounds import Bounds
from sgmc._core.parameters import Block, Parameters, Shapes, check_keys
from sgmc._core.validation import listing

from .bambi import Centring
from .reading import FrozenModel
from .values import interpreted

# An exp or a logistic function of this is at its limit.
FAR = 800.0


@np.errstate(all="ignore")
def plain_bounds(model: FrozenModel, shapes: Shapes) -> dict[str, Array]:
    """The (low, high) pairs of the variables whose transforms are those that sgmc gives bounds.

    Their draws need no graph, and the tuner and the checks then know them for what they are. They
    are found by their values, since any transform may be the caller's own.
    """
    found = {
        name: np.tile([-np.inf, np.inf], (int(np.prod(shapes[name])), 1))
        for name in model.coordinates
        if name not in model.given
    }
    names = [n for n in model.given if shapes[n] == model.shapes[n] and _stands_alone(model, n)]
    function = interpreted([model.x], model.of_point([model.values[name] for name in names]))
    trials = np.random.default_rng(0).normal(size=(2, model.dim))
    points = [np.full(model.dim, -FAR), np.full(model.dim, FAR), *trials]
    for name, *results in zip(names, *(function(point) for point in points), strict=True):
        values = np.reshape(results, (len(points), -1)).astype(float)
        ends = np.sort(np.where(abs(values[:2]) == FAR, values[:2] * np.inf, values[:2]), axis=0)
        # Bounds that differ by element may be rows of the data, and bounds are stored.
        if not (ends[0] < ends[1]).all() or len(np.unique(ends[np.isfinite(ends)])) > 2:
            continue
        bounds = Bounds(ends.T, [name] * len(ends.T)) if ends.size else None
        expected = bounds.constrain(trials[:, model.spans[name]]) if bounds else values[2:]
        if np.allclose(values[2:], expected, rtol=1e-12, atol=1e-12):
            found[name] = ends.T
    return found


def _stands_alone(model: FrozenModel, name: str) -> bool:
    others = {v for own, v in model.coordinates.items() if own != name}
    return others.isdisjoint(ancestors([model.values[name]]))


class Starts:
    """Reads values by name. `shapes` are those of the free variables, in the model's units."""

    def __init__(self, model: FrozenModel, shapes: Shapes, centred: dict[str, Centring]) -> None:
        self._model, self._shapes, self._centred = model, shapes, centred
        # PyMC's own points, such as initial_point(), name the coordinates, as in tau_log__.
        self._coordinates = {model.coordinates[name].name: name for name in model.given}

    def __reduce__(self) -> tuple[object, ...]:
        return Starts, (self._model, self._shapes, self._centred)

    def points(self, label: str, values: Mapping[str, object], rest: Array) -> Array:
        """Unconstrained, and shaped (..., dim). A variable that is left out keeps its `rest`."""
        model = self._model
        shapes = self._shapes | {own: model.shapes[n] for own, n in self._coordinates.items()}
        derived = [name for name in values if name in model.values and name not in shapes]
        named = {self._coordinates.get(name, name) for name in values}
        if derived and not named >= self._shapes.keys():
            raise ValueError(
                f"{label} has {listing(derived)}, which the model computes. Give values of the "
                f"free variables: {listing(self._shapes)}."
            )
        given = [name for name in values if name not in derived]
        check_keys(label, [n for n in given if n not in shapes], self._shapes, complete=False)
        if not given:
            return rest
        blocks = Parameters({name: Block(shapes[name]) for name in given})
        flat = blocks.join(label, {name: values[name] for name in given}, np.zeros(blocks.dim))
        rows = flat.reshape(-1, blocks.dim)
        points = [self._point(label, blocks.split(row), rest) for row in rows]
        return np.reshape(points, (*flat.shape[:-1], -1))

    @np.errstate(all="ignore")
    def _point(self, label: str, values: dict[str, Array], rest: Array) -> Array:
        u = self._placed(label, values, rest)
        if intercepts := self._centred.keys() & values.keys():
            now = dict(zip(self._shapes, self._backward(u), strict=True))
            for name in intercepts:
                values[name] = values[name] + self._centred[name].shift(now, self._shapes[name])
            u = self._placed(label, values, rest)
        return u

    def _placed(self, label: str, values: dict[str, Array], rest: Array) -> Array:
        model, u = self._model, rest.copy()
        # A variable's bounds may depend on those before it.
        for k, (name, coordinates) in enumerate(model.coordinates.items()):
            span = model.spans[name]
            if name in values and name in model.given:
                value = values[name].astype(model.given[name].dtype)
                u[span] = self._forward[name](u, value)[0].ravel()
                is_inside = np.isfinite(u[span]).all()
                if not (is_inside and np.allclose(self._backward(u)[k], value, 1e-5, 1e-6)):
                    raise ValueError(
                        f"{label}[{name!r}] is {np.array2string(value, threshold=8)}, which is not "
                        "strictly within that variable's support. Give it in the model's own "
                        "units, with any bounds, order or sum that it must have."
                    )
            elif coordinates.name in values:
                u[span] = values[coordinates.name].ravel()
        return u

    @cached_property
    def _forward(self) -> dict[str, Function]:
        model = self._model
        return {
            name: interpreted([model.x, model.given[name]], model.of_point([graph]))
            for name, graph in model.forward.items()
        }

    @cached_property
    def _backward(self) -> Function:
        model = self._model
        return interpreted([model.x], model.of_point([model.values[n] for n in self._shapes]))
