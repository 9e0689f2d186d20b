"""A Model as the samplers see it: a prior times the likelihood of each row."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, Protocol, Self

import numpy as np

from sgmc._core import Array, Density, Expansion, Kernel, KernelFactory
from sgmc._core.device import on_device, require_current, to_host
from sgmc._core.parameters import check_dim, check_keys, check_names, read_bounds
from sgmc._core.priors import Prior, PriorDensity, prior_density
from sgmc._core.trees import Given
from sgmc._core.validation import listing, whole
from sgmc._data.chunked import fold, keep_freed_blocks
from sgmc._results.prediction import HasRowValues
from sgmc._results.result import Result

from . import records
from .convention import Convention, Function, Names, differences
from .likelihood import Likelihood, finite_points
from .named import read_named, start_from
from .records import Batch

# A row's curvature is the change in its score over this share of the way from the centre.
NUDGE = 1e-3


class Differentiable(Protocol):
    """A log density at a flat point, whose gradient a library has derived."""

    def value(self, x: Array, /) -> object: ...
    def gradient(self, x: Array, /) -> object: ...
    def value_and_gradient(self, x: Array, /) -> tuple[object, object]: ...


class ModelPrior(Density):
    """sgmc's prior objects, times any density of the caller's own, and the Jacobian of the bounds.

    It is a density in its own right, so that it is checked and probed as any other.
    """

    # Whether a Laplace prior's kink is smoothed, for finding the mode.
    rounded = False
    # As in Likelihood.
    needs_check = True
    # What gives `log_prior` and `prior_gradient` in one call, if a library has derived the latter.
    own_value_and_gradient: Function | None = None

    def __init__(
        self,
        convention: Convention,
        prior: object = None,
        log_prior: Function | None = None,
        prior_gradient: Function | None = None,
    ) -> None:
        self.dim, self.names = convention.dim, convention.names
        if named := convention.parameters:
            self.shapes, self.tree = named.shapes, named.tree
        self.convention, self.bounds = convention, convention.bounds
        self.log_prior, self.prior_gradient = log_prior, prior_gradient
        self.has_log_density = bool(log_prior or not prior_gradient)
        self.has_own, texts = bool(log_prior or prior_gradient), []
        self.terms: list[tuple[slice, PriorDensity]] = []
        # The coordinates known to have no proper prior. Two bounds make a flat one proper.
        self.flat = np.full(self.dim, not self.has_own)
        if self.bounds:
            self.flat &= ~self.bounds.boxed()
        for label, name, at, given in self._assign(prior):
            if not isinstance(given, Prior):
                raise TypeError(
                    f"{label} must be a prior such as sgmc.Normal(0, 1), not {given!r}. Give "
                    "functions of your own as log_prior= and prior_gradient=."
                )
            density = prior_density(given, label, at.stop - at.start)
            if not density.is_flat:
                self.terms.append((at, density))
                self.flat[at] = False
            texts.append(f"{name} ~ {density.text}" if name else density.text)
        texts = list(dict.fromkeys(texts))  # a subtree's prior is shown once
        self.text = ", ".join([*texts, "your own function"] if self.has_own else texts) or "Flat()"

    def _assign(self, prior: object) -> list[tuple[str, str | None, slice, object]]:
        """Each prior, after its label for messages, the name it came under, and its coordinates."""
        if self.tree and self.tree.takes(prior):
            given = self.tree.by_leaf("prior", prior)
        elif isinstance(prior, Mapping):
            given = {name: Given(name, own) for name, own in prior.items()}
        else:
            return [] if prior is None else [("prior", None, slice(0, self.dim), prior)]
        shapes, span = self.parameters.shapes, self.parameters.span
        check_keys("prior", given, shapes, complete=False)
        if not self.has_own and (absent := [name for name in shapes if name not in given]):
            raise ValueError(
                f"prior lacks the parameter {listing(absent)}. Give sgmc.Flat() if none is meant."
            )
        return [(f"prior[{name!r}]", path, span(name), own) for name, (path, own) in given.items()]

    def independent(self, *, with_own: bool) -> tuple[Array, Function | None]:
        """Each coordinate's kind, loc, inverse scale and df, and what adds any other gradient.

        If asked, that also returns the log density of the same terms. The caller's own prior is
        among them only `with_own`.
        """
        table = np.zeros((self.dim, 4))
        for at, density in self.terms:
            parts = density.kind, density.loc, density.inverse_scale, density.df
            table[at] = np.stack(np.broadcast_arrays(*parts), axis=1)
        coupled = [term for term in self.terms if term[1].root is not None]
        with_own = with_own and self.has_own

        def add_rest(x: Array, total: Array, with_value: bool) -> float:
            value = self._add_own(x, total, with_value=with_value) if with_own else 0.0
            for at, density in coupled:
                term, gradient, _ = density.expand(x[at])
                value += float(term)
                total[at] += gradient
            return value

        return table, add_rest if coupled or with_own else None

    def log_density(self, u: Array) -> Array:
        x = self.constrain(u)
        total = self.bounds.log_jacobian(u) if self.bounds else np.zeros(len(u))
        for at, density in self.terms:
            total += density.expand(x[:, at], rounded=self.rounded)[0]
        if self.log_prior:
            for i in finite_points(x):
                total[i] += self._own_value(x[i])
        return total

    def log_density_and_gradient(self, u: Array) -> tuple[Array, Array]:
        return self.times_likelihood(u, self.constrain(u), np.zeros(len(u)), np.zeros(u.shape))

    def times_likelihood(
        self, u: Array, x: Array, values: Array, gradients: Array
    ) -> tuple[Array, Array]:
        """The log density and gradient at u, given a likelihood's at the constrained points x."""
        values, gradients = values.copy(), gradients.copy()
        for at, density in self.terms:
            value, gradient, _ = density.expand(x[:, at], rounded=self.rounded)
            values += value
            gradients[:, at] += gradient
        if self.has_own:
            for i in finite_points(x):
                values[i] += self._add_own(x[i], gradients[i], with_value=True)
        if bounds := self.bounds:
            return values + bounds.log_jacobian(u), bounds.unconstrained_gradient(u, gradients)
        return values, gradients

    def gradient(self, u: Array) -> Array:
        total = self.constrained_gradient(self.constrain(u))
        return self.bounds.unconstrained_gradient(u, total) if self.bounds else total

    def constrained_gradient(self, x: Array) -> Array:
        """In the constrained parameters, and so with no Jacobian."""
        total = np.zeros(x.shape)
        for at, density in self.terms:
            if self.rounded:
                total[:, at] += density.expand(x[:, at], rounded=True)[1]
            else:
                total[:, at] += density.gradient(x[:, at])
        if self.has_own:
            for i in finite_points(x):
                self._add_own(x[i], total[i], with_value=False)
        return total

    def _own_value(self, x: Array) -> float:
        assert self.log_prior
        return self._number(self.log_prior(self.convention.point(x)))

    def _number(self, result: object) -> float:
        return float(to_host(self.convention.numbers("log_prior", result, (), ()))[0])

    def _add_own(self, x: Array, total: Array, *, with_value: bool) -> float:
        """Add the gradient of the caller's own prior, and return its log density, or else 0."""
        if with_value and self.own_value_and_gradient:
            value, gradient = self.own_value_and_gradient(self.convention.point(x))
            self._add_parts(gradient, total)
            return self._number(value)
        if self.prior_gradient:
            self._add_parts(self.prior_gradient(self.convention.point(x)), total)
        else:
            total += differences(self._own_value, x, self.bounds)
        return self._own_value(x) if with_value else 0.0

    def _add_parts(self, gradient: object, total: Array) -> None:
        for at, part in self.convention.gradients("prior_gradient", gradient, ()):
            total[at] += to_host(part)


class Posterior(HasRowValues):
    """It is of use once `assemble` has given it a likelihood and a prior."""

    likelihood: Likelihood
    calls_python = True

    def __init__(
        self, data: object, dim: object, parameters: object, bounds: object, names: Names
    ) -> None:
        named, initial = read_named("Model", dim, parameters, names)
        if named:
            self.shapes, self.tree, names = named.shapes, named.tree, named.names()
            dim, bounds = len(names), named.bounds_by_coordinate(bounds)
        self.dim = check_dim(whole("dim", dim))
        self.names = check_names(names, self.dim)
        self.bounds = read_bounds(bounds, self.names)
        start_from(self, initial, "parameters")
        keep_freed_blocks()
        self.data, keys = records.read_data(data)
        self.n_rows, self.on_device = self.data[0].shape[0], any(map(on_device, self.data))
        self.convention = Convention(self.names, named, self.bounds, keys, len(self.data))

    def assemble(self, likelihood: Likelihood, prior: ModelPrior) -> None:
        self.likelihood, self.prior = likelihood, prior
        self.has_log_density = likelihood.has_values and prior.has_log_density
        self.vectorized = likelihood.shares_calls

    def assemble_derived(
        self, likelihood: Likelihood, prior: object, own: Differentiable | None
    ) -> None:
        """For functions that one library differentiates, whose gradients are trusted alike."""
        functions = (own.value, own.gradient) if own else ()
        joint = ModelPrior(self.convention, prior, *functions)
        joint.convention = replace(self.convention, parameters=None)  # they take flat points
        joint.needs_check = likelihood.needs_check
        joint.own_value_and_gradient = own.value_and_gradient if own else None
        self.assemble(likelihood, joint)

    def row_arrays(self) -> tuple[Any, ...]:
        return self.data

    def with_rows(self, arrays: Batch) -> Self:
        other = copy(self)
        other.data, other.n_rows = tuple(arrays), arrays[0].shape[0]
        return other

    def fold(self, function: Callable[[Batch], Any]) -> Any:
        """The sum of a function over blocks of all the rows."""
        if self.on_device:
            require_current("The data", *self.data)
        return fold(lambda block, _: function(block), self.data, self._block_rows())

    def _block_rows(self) -> int:
        if not self.likelihood.forms_scores:
            return records.block_rows(self.data)
        rows = records.block_rows(self.data, self.dim)
        # Each row's score is written and then read, which is slow once they leave the cache.
        return rows if self.on_device else min(rows, max(1, 2**18 // self.dim))

    def _require_log_density(self) -> None:
        if not self.has_log_density:
            raise ValueError("This Model was given no log_likelihood, or no log_prior.")

    def log_density_and_gradient(self, u: Array) -> tuple[Array, Array]:
        self._require_log_density()
        x = self.constrain(u)
        of_rows = self.fold(partial(self.likelihood.values_and_gradients, x))
        return self.prior.times_likelihood(u, x, *of_rows)

    def log_density(self, u: Array) -> Array:
        self._require_log_density()
        x = self.constrain(u)

        def block(batch: Batch) -> Array:
            totals = np.full(len(x), np.nan)
            for i in finite_points(x):
                totals[i] = self.likelihood.values(x[i], batch).sum()
            return totals

        return self.fold(block) + self.prior.log_density(u)

    def gradient(self, u: Array) -> Array:
        x = self.constrain(u)
        total = self.constrained_data_gradient(x) + self.prior.constrained_gradient(x)
        return self.bounds.unconstrained_gradient(u, total) if self.bounds else total

    def data_gradient(self, u: Array) -> Array:
        total = self.constrained_data_gradient(self.constrain(u))
        return total * self.bounds.jacobian(u) if self.bounds else total

    def control_variate(self, centre: Array) -> Expansion:
        return Expansion(centre, self.data_gradient(centre[None])[0])

    def constrained_data_gradient(self, x: Array) -> Array:
        def block(batch: Batch) -> Array:
            return self.likelihood.gradients(x[None], [batch], np.ones((1, batch[0].shape[0])))[0]

        return self.fold(block)

    def scores(self, u: Array, batch: Batch) -> Array:
        """Each row's gradient at one unconstrained point."""
        scores = self.likelihood.scores(self.constrain(u), batch)
        return scores * self.bounds.jacobian(u) if self.bounds else scores

    def batch_gradient(
        self, u: Array, rows: Array, scale: Array, expansion: Expansion | None
    ) -> Array:
        """A control variate costs one more call on the same rows for each order."""
        total, points, factors = self.prior.gradient(u), [u], [1.0]
        if expansion:
            gap = u - expansion.centre
            points, factors = [u, expansion.centre + 0 * gap], [1.0, -1.0]
            total += expansion.gradient
            if expansion.hessian:
                points, factors = [*points, points[1] + NUDGE * gap], [1, 1 / NUDGE - 1, -1 / NUDGE]
                total += expansion.hessian(gap)
        stacked, batches = np.stack(points, axis=1), (records.take(self.data, own) for own in rows)
        sums = self.likelihood.gradients(self.constrain(stacked), batches, scale)
        if self.bounds:
            sums *= self.bounds.jacobian(stacked)
        return total + (np.array(factors)[:, None] * sums).sum(axis=1)

    def kernel(self, kernels: ModuleType, dtype: type) -> KernelFactory:
        def compiled(expansion: Expansion | None) -> Kernel:
            estimate = partial(self.batch_gradient, expansion=expansion)
            # The caller's functions and a control variate's differences need float64 points.
            if dtype is not np.float64:
                return kernels.RowCallback(self, estimate)
            few = self.n_rows <= self._block_rows()
            kind = kernels.StagedRows if self.likelihood.shares_calls else kernels.DirectRows
            return kind(self, estimate, few, records.cut, expansion, NUDGE)

        return compiled

    def arviz_groups(self, result: Result, wanted: list[str], seed: object) -> dict[str, Array]:
        if "posterior_predictive" in wanted or not self.likelihood.has_values:
            raise ValueError(
                "A Model cannot simulate responses, and has a log_likelihood only if given one."
            )
        points = result.draws.reshape(-1, self.dim).astype(float)
        # A sum of lists joins them.
        blocks = self.fold(
            lambda batch: [np.stack([self.likelihood.values(x, batch) for x in points])]
        )
        return {"log_likelihood": np.concatenate(blocks, axis=1)}

    def work(self, batch: int | None) -> float:
        calls, rows = (3, batch) if batch else (1, self.n_rows)
        return calls * (2e4 + rows * (15 + records.row_width(self.data) + 2 * self.dim))

    def least_batch(self) -> int:
        # Each call from Python has a fixed cost, so fewer rows would save little.
        return 256 if self.calls_python else super().least_batch()

    def describe(self) -> list[str]:
        size = f"{self.dim:,} parameters" if self.dim > 1 else "1 parameter"
        return [
            f"Model: your own likelihood, with {size}, on {self.n_rows:,} rows",
            f"Prior: {self.prior.text}{', within the bounds' if self.bounds else ''}",
        ]
