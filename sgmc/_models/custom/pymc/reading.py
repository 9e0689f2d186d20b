"""A PyMC model as graphs of one unconstrained vector, which no later change to it can reach."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable as Graph
from pytensor.graph.replace import clone_replace

from sgmc._core import Array
from sgmc._core.parameters import check_dim, spans
from sgmc._core.report import Variable
from sgmc._core.validation import listing

from . import graphs
from .values import first_line, interpreted

RANDOM = (
    "This model's log density is random, as it is with pm.Minibatch, pm.Simulator, or a .dist() "
    "or another model's variable used as a value. Give the whole data in place of a Minibatch, and "
    "leave out total_size. For minibatches, use sgmc.GLM or sgmc.Model."
)


class FrozenModel:
    """Each dict is by PyMC's name, and holds graphs of `coordinates`, PyMC's value variables.

    `values` are the free variables and the deterministics, in the model's units. `terms` add up to
    the log density. `forward` gives a transformed variable's coordinates from its `given` value,
    and from the coordinates of the variables before it. `observed` and `data` hold arrays.
    """

    def __init__(self, model: pm.Model, left_out: Sequence[str]) -> None:
        _check_variables(model)
        free = model.free_RVs
        derived = [v for v in model.deterministics if v.name not in left_out]
        self.coordinates = {v.name: model.rvs_to_values[v] for v in free}
        self.given = {v.name: v.type() for v in free if model.rvs_to_transforms[v] is not None}
        self.by_row = {v.name for v in derived if graphs.reads_rows(v, free, model.observed_RVs)}
        forward = [
            model.rvs_to_transforms[v].forward(self.given[v.name], *v.owner.inputs)
            for v in free
            if v.name in self.given
        ]
        parts = [
            (free + derived, model.replace_rvs_by_values(free + derived)),
            (model.basic_RVs + model.potentials, model.logp(sum=False)),
            ([v for v in free if v.name in self.given], model.replace_rvs_by_values(forward)),
            (model.observed_RVs, [model.rvs_to_values[v] for v in model.observed_RVs]),
            (model.data_vars, model.data_vars),
        ]
        live = [graphs.as_tensor(graph) for _, part in parts[:4] for graph in part]
        live += model.data_vars
        self.containers = graphs.containers(live)
        try:
            frozen = iter(graphs.freeze(live))
        except ValueError as error:
            raise ValueError(
                f"The shapes of this model's data do not fit together: {error}. After predicting "
                "with pm.set_data, set the fitted data again."
            ) from error
        self.values, self.terms, self.forward, observed, data = (
            {v.name: graph for v, graph in zip(own, islice(frozen, len(own)), strict=True)}
            for own, _ in parts
        )
        self.data = {name: constant.data for name, constant in data.items()}
        arrays = interpreted([], list(observed.values()))()
        self.observed: dict[str, Array] = dict(zip(observed, arrays, strict=True))

        point = model.initial_point(random_seed=0)
        self.shapes = {name: point[v.name].shape for name, v in self.coordinates.items()}
        self.spans = spans(self.shapes)
        self.dim = check_dim(sum(map(math.prod, self.shapes.values())))
        pieces = [point[v.name].ravel() for v in self.coordinates.values()]
        self.initial = np.concatenate(pieces, dtype=float)
        self.x = pt.tensor("x", shape=(self.dim,), dtype="float64")
        self.labels = {axis: _labels(own) for axis, own in model.coords.items() if own is not None}
        self._axes = {name: tuple(own) for name, own in model.named_vars_to_dims.items()}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"containers": []}

    def of_point(self, outputs: Sequence[Graph]) -> list[Graph]:
        """The same graphs, of the vector `x`."""
        pieces = {}
        for name, v in self.coordinates.items():
            shape, span = self.shapes[name], self.spans[name]
            piece = self.x[span].reshape(shape) if shape else self.x[span.start]
            pieces[v] = v.type.filter_variable(piece.astype(v.dtype))
        return clone_replace(list(outputs), pieces)

    def log_density_and_gradient(self) -> list[Graph]:
        total = rewrite_pregrad(pt.add(*(term.sum() for term in self.terms.values())))
        self._check_indices(total)
        try:
            gradients = self._gradients(total)
        except (NullTypeGradError, NotImplementedError) as error:
            names = [name for name, term in self.terms.items() if not self._has_gradient(term)]
            raise ValueError(
                f"The log density of {listing(names)} has an op with no gradient, and sgmc follows "
                "gradients. Write that part with pytensor.tensor's own functions, or give the op "
                "a gradient."
            ) from error
        return self.of_point([total.astype("float64"), graphs.joined(gradients)])

    def _check_indices(self, total: Graph) -> None:
        """Compiled code may not check an array of indices, and would then read any memory."""
        if fault := self._index_fault([total, *self.values.values()]):
            named = {name: rewrite_pregrad(term.sum()) for name, term in self.terms.items()}
            pairs = *self.values.items(), *named.items()
            names = dict.fromkeys(name for name, graph in pairs if self._index_fault([graph]))
            raise ValueError(
                f"In {listing(names)}, {fault}. The codes of groups must count from 0, as those "
                "from pandas.factorize do."
            )

    @np.errstate(all="ignore")
    def _index_fault(self, outputs: Sequence[Graph]) -> str | None:
        # Any other fault may be that of this one point, and is left to the check of the start.
        with suppress(ArithmeticError, AssertionError, ValueError):
            try:
                interpreted([self.x], self.of_point(graphs.lookups(outputs)))(self.initial)
            except IndexError as error:
                return first_line(error)
        return None

    def _gradients(self, total: Graph) -> list[Graph]:
        # A flat prior leaves a variable out of the graph.
        return pt.grad(total, list(self.coordinates.values()), disconnected_inputs="ignore")

    def _has_gradient(self, term: Graph) -> bool:
        try:
            self._gradients(rewrite_pregrad(term.sum()))
        except (NullTypeGradError, NotImplementedError):
            return False
        return True

    def described(self, named: dict[str, Graph], point: Array) -> dict[str, Variable]:
        """Their shapes, which may take running the graphs at a point."""
        shapes = {name: graph.type.shape for name, graph in named.items()}
        if unknown := [name for name in shapes if None in shapes[name]]:
            function = interpreted([self.x], self.of_point([named[n].shape for n in unknown]))
            with np.errstate(all="ignore"):
                found = function(point)
            shapes |= {n: tuple(shape.tolist()) for n, shape in zip(unknown, found, strict=True)}
        return {name: self.variable(name, shapes[name], named[name].dtype) for name in named}

    def variable(self, name: str, shape: tuple[int, ...], dtype: str) -> Variable:
        """PyMC lets a variable name an axis of another length, or one axis twice. ArviZ cannot."""
        named, axes = self._axes.get(name, ()), [None] * len(shape)
        for k, axis in enumerate(named if len(named) == len(shape) else ()):
            fits = axis not in self.labels or len(self.labels[axis]) == shape[k]
            axes[k] = axis if fits and axis not in axes else None
        return Variable(shape, dtype, tuple(axes))


def _check_variables(model: pm.Model) -> None:
    if not model.free_RVs:
        raise ValueError(
            "This model has no free variables, so there is nothing to sample. Give a parameter a "
            "prior, as in pm.Normal('mu', 0, 1), with no observed=."
        )
    discrete = set(model.discrete_value_vars)
    if names := [v.name for v in model.free_RVs if model.rvs_to_values[v] in discrete]:
        message = (
            f"This model has discrete free variables: {listing(names)}. sgmc follows gradients, "
            "and so samples only continuous ones. Sum them out, with pm.Mixture, a Potential or "
            "pymc_extras.marginalize, or use pm.sample."
        )
        if any(name.endswith("_unobserved") for name in names):
            message += " Missing counts or labels are such variables: drop those rows."
        raise ValueError(message)


def _labels(values: Sequence[object]) -> Array:
    """Numbers, dates and text get their own dtypes."""
    index = pd.Index(list(values), tupleize_cols=False)
    return np.array(list(index), str) if index.inferred_type == "string" else index.to_numpy()
