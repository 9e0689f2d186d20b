"""The density behind Target.from_pymc."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from itertools import islice
from types import ModuleType

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph import Variable as Graph
from scipy import sparse

from sgmc import _native
from sgmc._core import Array, Kernel, KernelFactory
from sgmc._core.bounds import Bounds
from sgmc._core.errors import warn
from sgmc._core.machine import one_blas_thread
from sgmc._core.parameters import coordinate_names
from sgmc._core.report import Report, Variable
from sgmc._core.validation import listing
from sgmc._results import reported
from sgmc._results.diagnostics.checks import check_tails
from sgmc._results.result import Result
from sgmc._run.reports import Group, Reports

from ..checks import HasUnknownSupport
from . import graphs
from .bambi import Source, read_source
from .compiled import LogDensity, quietly
from .reading import RANDOM, FrozenModel
from .units import Starts, plain_bounds
from .values import Values, first_line, interpreted

# The deterministics that are kept have up to so many values, or so many for each coordinate.
MOST_KEPT, MOST_KEPT_A_COORDINATE = 1000, 4
JITTERED_STARTS = 20
# The nanoseconds of an op in Python, which may cost anything.
PYTHON_WORK = 2e4


class PyMCDensity(Reports, HasUnknownSupport):
    """Its coordinates are PyMC's, and have PyMC's Jacobians. Those that are only a log or a logit
    have `bounds` and their variable's name. The rest are named as in p_simplex__[0]."""

    no_predictions = (
        "A PyMC model predicts with its own tools: give trace.to_arviz() to "
        "pm.sample_posterior_predictive or to Bambi's predict, and "
        "trace.to_arviz(log_likelihood=True) to arviz.loo."
    )
    initial: Array

    def __init__(self, given: object) -> None:
        source, self.kind = read_source(given), "PyMC model"
        # PyMC's compile looks to the model at hand for whether to check parameters.
        with source.model, quietly():
            self._model = model = FrozenModel(source.model, source.left_out)
            outputs = model.log_density_and_gradient()
            self._function = function = LogDensity(model.x, outputs)
        if graphs.is_random(function.outputs):
            raise ValueError(RANDOM)
        self.dim, self.calls_python, self._notes = model.dim, function.calls_python, source.notes
        self._work = graphs.work(function.outputs) + PYTHON_WORK * self.calls_python
        self._then = [container.get_value() for container in model.containers]
        self.initial = self._sound_start(model.initial)
        self._lay_out(source)

    def _sound_start(self, initial: Array) -> Array:
        """PyMC jitters its starts, and so its users never meet a kink at the initial point."""
        rng = np.random.default_rng(0)
        for k in range(1 + JITTERED_STARTS):
            point = initial + rng.uniform(-1, 1, self.dim) if k else initial
            with np.errstate(all="ignore"):
                if np.isfinite(np.c_[self.log_density_and_gradient(point[None])]).all():
                    return point
        return initial

    def _lay_out(self, source: Source) -> None:
        model = self._model
        variables = model.described(model.values, np.nan_to_num(self.initial))
        free = {name: variables[name].shape for name in model.coordinates}
        self._starts = Starts(model, free, source.centred)
        self._shown = model.values | {
            name: model.values[name] - centring.shift(model.values, free[name])
            for name, centring in source.centred.items()
        }
        pairs = {n: own for n, own in plain_bounds(model, free).items() if n not in source.centred}
        kept, room = {}, max(MOST_KEPT, MOST_KEPT_A_COORDINATE * self.dim)
        for name, variable in variables.items():
            if name in free or (variable.size <= room and self._may_be_stored(name)):
                kept[name] = variable
                room -= 0 if name in free else variable.size
        others = {name: variable for name, variable in variables.items() if name not in kept}
        self.report = Report(kept, others, model.labels, is_plain=kept.keys() == pairs.keys())

        self.shapes, names, sides = {}, [], np.tile([-np.inf, np.inf], (self.dim, 1))
        for name, shape in model.shapes.items():
            if name in pairs:
                self.shapes[name], sides[model.spans[name]] = shape, pairs[name]
                names += self.report.names_of(name)
            else:
                own = (
                    f"{name}_centred__" if name in source.centred else model.coordinates[name].name
                )
                self.shapes[own] = shape
                names += coordinate_names({own: shape})
        self.names = tuple(names)
        self.bounds = Bounds(sides, self.names) if np.isfinite(sides).any() else None
        self._plain = {name: model.spans[name] for name in pairs}
        self._computed = [name for name in kept if name not in pairs]
        self._kept = self._values_of(self._computed) if self._computed else None
        self._others: dict[str, Values] = {}
        if self._kept:
            self._kept(self.initial[None])  # so that all compiling is done here

    def _may_be_stored(self, name: str) -> bool:
        """One that draws random numbers would come out otherwise in a run that was resumed."""
        return name not in self._model.by_row and not graphs.is_random([self._shown[name]])

    def _values_of(self, names: list[str]) -> Values:
        size = sum(self.report.variables[name].size for name in names)
        return self._values(graphs.joined(self._shown[name] for name in names), size)

    def _values(self, graph: Graph, size: int) -> Values:
        return Values(self._model.x, self._model.of_point([graph])[0], size)

    def log_density_and_gradient(self, x: Array) -> tuple[Array, Array]:
        if self.calls_python:
            pairs = [self._function.at(point) for point in x]
            gradients = np.array([gradient for _, gradient in pairs])
            return np.array([value for value, _ in pairs]), gradients.reshape(x.shape)
        kernel = _native.kernels(np.float64).CTarget(self._function.capsule())
        gradients, values = kernel.at_points(x, with_density=True)
        return values, gradients

    def log_density(self, x: Array) -> Array:
        return self.log_density_and_gradient(x)[0]

    def gradient(self, x: Array) -> Array:
        return self.log_density_and_gradient(x)[1]

    def kernel(self, kernels: ModuleType, dtype: type) -> KernelFactory:
        if not self.calls_python and dtype is np.float64:
            return lambda _: kernels.CTarget(self._function.capsule())

        def both(x: Array) -> tuple[float, Array]:
            """In the very form that the loop reads, so that it has nothing to conform."""
            value, gradient = self._function.at(x)
            return value, np.ascontiguousarray(gradient, dtype)

        return lambda _: kernels.Callback(None, None, None, self.dim, False, both=both)

    def check_backend(self, name: str) -> None:
        if name == "cuda":
            raise ValueError("A PyMC model is compiled for the CPU. Leave out backend='cuda'.")

    def inner_threads(
        self, kernel: Kernel | None = None, threads: int = 1
    ) -> AbstractContextManager[None]:
        """BLAS is kept to one thread, so that it neither changes the bits nor crowds the cores."""
        # Numba's linear algebra is SciPy's, which PyMC has loaded by now.
        return one_blas_thread()

    def work(self, batch: int | None) -> float:
        return 5.0 * self.dim + self._work

    def describe(self) -> list[str]:
        lines = [*super().describe(), *self._notes]
        if self.calls_python:
            lines.append("An op in this model needs Python, so its chains share one thread.")
        return lines

    def joined(self, x: object, name: str) -> object:
        if isinstance(x, list | tuple) and x and all(isinstance(own, Mapping) for own in x):
            return np.array([self.joined(own, name) for own in x])
        if not isinstance(x, Mapping):
            return x
        # PyMC's initvals may have the variables themselves as keys.
        values = {str(getattr(key, "name", key)): value for key, value in x.items()}
        return self.constrain(self._starts.points(name, values, self.initial))

    def check_start(self, start: Array, thorough: bool) -> None:
        model = self._model
        pairs = zip(model.containers, self._then, strict=False)  # a pickle has no containers
        if changed := [v.name for v, then in pairs if v.name and _has_changed(v, then)]:
            warn(
                f"{listing(changed)} changed after Target.from_pymc was called, and this run uses "
                "the earlier values. To fit the new ones, call Target.from_pymc(model) again."
            )
        is_sound = np.isfinite(np.c_[self.log_density_and_gradient(start)]).all(axis=1)
        for chain in np.flatnonzero(~is_sound)[:1]:
            raise ValueError(
                f"At the starting point of chain {chain}, {self._fault_at(start[chain])}. Check "
                "that the data lie within their distribution's support, with no NaN among the "
                "predictors, or give other values by name, as in init={'sigma': 1.0}."
            )

    def _fault_at(self, u: Array) -> str:
        model = self._model
        if lost := [name for name, span in model.spans.items() if not np.isfinite(u[span]).all()]:
            return f"{listing(lost)} lies outside its support"
        terms = model.of_point([term.sum() for term in model.terms.values()])
        for name, term in zip(model.terms, terms, strict=True):
            try:
                with np.errstate(all="ignore"):
                    (value,) = interpreted([model.x], [term])(u)
            except (ArithmeticError, AssertionError, IndexError, ValueError) as error:
                return f"the log density of {name!r} fails with {first_line(error)!r}"
            if not np.isfinite(value):
                return f"the log density of {name!r} is {value}"
        # This raises anything else that the compiled call had to keep quiet.
        _, gradient = self._function.at(u)
        names = [
            name for name, span in model.spans.items() if not np.isfinite(gradient[span]).all()
        ]
        return f"the gradient for {listing(names)} is not finite"

    def diagnose(self, result: Result) -> list[str]:
        """The general check of tails reaches only the variables that are coordinates."""
        names = (n for n in self._computed if n in self._model.spans and self.report.kept[n].size)
        found = (check_tails(reported.alone(result, name)) for name in names)
        return list(islice(filter(None, found), 1))

    def _unconstrained(self, draws: Array) -> Array:
        draws = np.asarray(draws, float)
        return self.bounds.unconstrain(draws) if self.bounds else draws

    def kept_values(self, draws: Array) -> Array:
        spans, out = self.report.spans, np.empty((len(draws), len(self.report.names)))
        for name, span in self._plain.items():
            out[:, spans[name]] = draws[:, span]
        if self._kept:
            columns = np.r_[tuple(spans[name] for name in self._computed)]
            out[:, columns] = self._kept(self._unconstrained(draws))
        return out

    def other_values(self, name: str, draws: Array) -> Array:
        if name not in self._others:
            self._others[name] = self._values_of([name])
        return self._others[name](self._unconstrained(draws))

    def free_values(self, kept: Array) -> dict[str, Array]:
        lead, report = kept.shape[:-1], self.report
        return {
            name: kept[..., report.spans[name]].reshape(*lead, *report.kept[name].shape)
            for name in self._model.coordinates
        }

    def data_groups(self) -> dict[str, Group]:
        """PyMC's predictions keep the draws of a variable only if these show its data unchanged."""
        model = self._model
        groups = {"observed_data": model.observed, "constant_data": model.data}
        return {
            group: {
                name: (model.variable(name, array.shape, array.dtype.name), array.copy())
                for name, array in arrays.items()
                if not sparse.issparse(array)
            }
            for group, arrays in groups.items()
        }

    def likelihood_terms(self) -> dict[str, Variable]:
        model = self._model
        if not model.observed:
            raise ValueError("This model has no observed variable, and so no log likelihood.")
        terms = {name: model.terms[name] for name in model.observed}
        return model.described(terms, self.initial)

    def log_likelihood(self, name: str, term: Variable, draws: Array) -> Array:
        values = self._values(graphs.joined([self._model.terms[name]]), term.size)
        return values(self._unconstrained(draws))


def _has_changed(container: SharedVariable, then: Array) -> bool:
    now = container.get_value(borrow=True)
    if sparse.issparse(now):
        return now.shape != then.shape or (now != then).nnz > 0
    return not np.array_equal(now, then, equal_nan=True)
