"""Posteriors from the caller's own likelihood, prior and data."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from ...chunked import fold
from ...device import on_device
from ...minibatch import Expansion
from ...validation import Array, whole
from ..base import BaseTarget, check_names
from ..bounds import read_bounds
from ..parameters import coordinate_names, read_shapes
from . import records
from .likelihood import Convention, Function, Functions, Likelihood, check_functions, finite_points
from .low_level import is_low_level
from .low_level_rows import CompiledRows
from .model_prior import ModelPrior
from .records import Batch
from .start_checks import check_model

# A row's curvature is the change in its score over this share of the way from the centre.
NUDGE = 1e-3


class Model(BaseTarget):
    """A posterior from your own likelihood. sgmc draws the batches, and applies N/n itself.

    gradient, log_likelihood
        Functions of one point and a batch of n rows: f(theta, rows) if `data` is an array,
        f(theta, X, y) if it is the tuple (X, y), and f(theta, batch) with a dict of arrays if it is
        a dict or a frame. They return a result FOR EACH ROW, never a sum: n log likelihoods, and
        their gradients shaped (n, dim). Give either, or best both. The Metropolis test needs
        `log_likelihood`. With no `gradient`, central differences stand in, at 2 dim calls each.
        They may instead be compiled functions of ONE row, as for Target, with the signature
        int (int64_t dim, double *x, double *row, double *out, void *user_data).
    data
        An array, a tuple or dict of arrays with the same number of rows, or a frame. The functions
        get copies of its rows, in float64, int64 or bool.
    dim, names
        The length of theta, and a name for each coordinate.
    parameters
        In place of those, names with shapes, such as {"mu": (), "theta": (8,)}. The point is then
        a dict of those, and so is a gradient, with entries shaped (n, *shape) or else a plain 0.
    prior
        A prior such as Normal(0, 10) for all coordinates, or a dict of them by name. It is cut to
        the bounds. None is flat.
    log_prior, prior_gradient
        A prior of your own, as functions of the point, which multiplies any `prior`.
    bounds
        A (low, high) pair for each coordinate, or a dict of pairs by name, with None for an open
        side. The functions and the draws stay in your units.
    """

    n_rows: int
    _likelihood: Likelihood
    _calls_python = True
    _initial: Array | None = None

    def __init__(
        self,
        gradient: Function | None = None,
        log_likelihood: Function | None = None,
        *,
        data: Any,
        dim: int | None = None,
        parameters: Mapping[str, Any] | None = None,
        prior: Any = None,
        log_prior: Function | None = None,
        prior_gradient: Function | None = None,
        bounds: Any = None,
        names: Sequence[str] | None = None,
    ) -> None:
        if gradient is None and log_likelihood is None:
            raise ValueError("Model needs a gradient, a log_likelihood, or both.")
        check_functions(log_prior=log_prior, prior_gradient=prior_gradient)
        convention = self._read(data, dim, parameters, bounds, names)
        likelihood: Likelihood
        if any(map(is_low_level, given := (gradient, log_likelihood))):
            likelihood = CompiledRows(convention, *given)
        else:
            check_functions(gradient=gradient, log_likelihood=log_likelihood)
            batched = (f and convention.on_batch(f, len(self._data)) for f in given)
            likelihood = Functions(convention, *batched)
        self._assemble(
            likelihood, ModelPrior(convention, self.names, prior, log_prior, prior_gradient)
        )

    @classmethod
    def from_jax(
        cls,
        log_likelihood: Function,
        *,
        data: Any,
        dim: int | None = None,
        parameters: Mapping[str, Any] | None = None,
        prior: Any = None,
        log_prior: Function | None = None,
        bounds: Any = None,
        names: Sequence[str] | None = None,
    ) -> "Model":
        """From a JAX function that gives each row's log likelihood. It is run in float64.

        The other arguments are those of Model, but for the two gradients. `log_prior` is a JAX
        function too.
        """
        from ...adapters import jax

        model = cls.__new__(cls)
        convention = model._read(data, dim, parameters, bounds, names)
        jax.complete(model, convention, log_likelihood, prior, log_prior)
        return model

    @classmethod
    def from_torch(
        cls,
        log_likelihood: Any,
        *,
        data: Any,
        module: Any = None,
        dim: int | None = None,
        parameters: Mapping[str, Any] | None = None,
        prior: Any = None,
        log_prior: Function | None = None,
        bounds: Any = None,
        names: Sequence[str] | None = None,
        dtype: Any = "float64",
    ) -> "Model":
        """From a PyTorch function that gives each row's log likelihood.

        With `module=net`, it is called as f(net, X, y), and the module's parameters are sampled, by
        name, from their present values. A module whose forward(X, y) gives the log likelihoods may
        be passed as the function. sgmc works on a copy, in eval mode.

        Tensors are float64, or float32 with dtype="float32". The other arguments are those of
        Model, but for the two gradients. `log_prior` is a PyTorch function too.
        """
        from ...adapters import torch

        model, dtype = cls.__new__(cls), torch.read_dtype(dtype)
        if network := torch.find_network(log_likelihood, module, dtype):
            parameters = network.shapes(dim, parameters, names)
        convention = model._read(data, dim, parameters, bounds, names)
        torch.complete(model, convention, network or log_likelihood, prior, log_prior, dtype)
        return model

    @staticmethod
    def from_sympy(
        log_likelihood: Any,
        symbols: Any,
        *,
        data: Any,
        prior: Any = None,
        log_prior: Any = None,
        bounds: Any = None,
    ) -> "Model":
        """A posterior from one row's log likelihood in SymPy, which sgmc compiles to machine code.

        `symbols` lists the parameters. Every other symbol is a column of `data`, which is a frame
        with columns of those names, or a dict of arrays by symbol. A matrix goes under a tuple of
        symbols, or under an IndexedBase X whose X[j] is column j. `prior` is a prior such as
        Normal(0, 10), or a dict of them by symbol, and `log_prior` an expression that multiplies
        it. Bounds and backends are as for Target.from_sympy.
        """
        from ...symbolic.model import ExpressionModel

        return ExpressionModel(log_likelihood, symbols, data, prior, log_prior, bounds)

    def _read(self, data: Any, dim: Any, parameters: Any, bounds: Any, names: Any) -> Convention:
        """The first half of any constructor."""
        if (dim is None) == (parameters is None) or (parameters is not None and names is not None):
            raise ValueError(
                "Model needs either dim, with any names, or parameters, such as "
                "{'mu': (), 'theta': (8,)}."
            )
        if parameters is not None:
            self._shapes = read_shapes(parameters)
            names = coordinate_names(self._shapes)
        self.dim = len(names) if dim is None else whole("dim", dim)
        self.names = check_names(names, self.dim)
        self._bounds = read_bounds(bounds, self.names, self._shapes)
        self._data, keys = records.read_data(data)
        self.n_rows, self._on_device = self._data[0].shape[0], any(map(on_device, self._data))
        return Convention(self.dim, self._shapes, keys, self._bounds)

    def _assemble(self, likelihood: Likelihood, prior: ModelPrior) -> None:
        """The second half."""
        self._likelihood, self._prior = likelihood, prior
        self._has_log_density = likelihood.has_values and prior._has_log_density

    def _row_arrays(self) -> Batch:
        return self._data

    def _with_rows(self, arrays: Batch) -> Self:
        twin = copy(self)
        twin._data, twin.n_rows = tuple(arrays), arrays[0].shape[0]
        return twin

    def _fold(self, function: Callable[[Batch], Any]) -> Any:
        """The sum of a function over blocks of all the rows."""
        size = records.block_rows(self._data, self.dim * self._likelihood.forms_scores)
        return fold(lambda block, _: function(tuple(block)), self._data, size)

    def _plain(self, u: Array) -> Array:
        return self._bounds.constrain(u) if self._bounds else u

    def _log_density(self, u: Array) -> Array:
        if not self._has_log_density:
            raise ValueError("This Model was given no log_likelihood, or no log_prior.")
        x = self._plain(u)

        def block(batch: Batch) -> Array:
            totals = np.full(len(x), np.nan)
            for i in finite_points(x):
                totals[i] = self._likelihood.values(x[i], batch).sum()
            return totals

        return self._fold(block) + self._prior._log_density(u)

    def _gradient(self, u: Array) -> Array:
        x = self._plain(u)
        total = self._plain_data_gradient(x) + self._prior.plain_gradient(x)
        return self._bounds.pull(u, total) if self._bounds else total

    def _data_gradient(self, u: Array) -> Array:
        total = self._plain_data_gradient(self._plain(u))
        return total * self._bounds.slope(u) if self._bounds else total

    def _plain_data_gradient(self, x: Array) -> Array:
        def block(batch: Batch) -> Array:
            totals, ones = np.full(x.shape, np.nan), np.ones(batch[0].shape[0])
            for i in finite_points(x):
                totals[i] = self._likelihood.gradient(x[i], batch, ones)
            return totals

        return self._fold(block)

    def _scores(self, u: Array, batch: Batch) -> Array:
        """Each row's gradient at one free point."""
        scores = self._likelihood.scores(self._plain(u), batch)
        return scores * self._bounds.slope(u) if self._bounds else scores

    def _batch_gradient(
        self, u: Array, rows: Array, scale: Array, expansion: Expansion | None
    ) -> Array:
        """A control variate costs one more call on the same rows for each order."""
        total, points, factors = self._prior._gradient(u), [u], [1.0]
        if expansion:
            gap = u - expansion.centre
            points, factors = [u, expansion.centre + 0 * gap], [1.0, -1.0]
            total += expansion.gradient
            if expansion.hessian:
                points, factors = [*points, points[1] + NUDGE * gap], [1, 1 / NUDGE - 1, -1 / NUDGE]
                total += expansion.hessian(gap)
        free = np.array(points)
        x, sums = self._plain(free), np.full(free.shape, np.nan)
        for chain in finite_points(x[0]):
            batch = records.take(self._data, rows[chain])
            for k in range(len(points)):
                sums[k, chain] = self._likelihood.gradient(x[k, chain], batch, scale[chain])
        if self._bounds:
            sums *= self._bounds.slope(free)
        return total + np.dot(factors, sums.reshape(len(points), -1)).reshape(u.shape)

    def _compiled(self, kernels: Any, dtype: type) -> Callable[[Expansion | None], Any]:
        def twin(expansion: Expansion | None) -> Any:
            estimate = partial(self._batch_gradient, expansion=expansion)
            return kernels.RowCallback(self._gradient, estimate, self._log_density, self.dim)

        return twin

    def _start(self) -> Array:
        return super()._start() if self._initial is None else self._initial.copy()

    def _check_start(self, start: Array, thorough: bool) -> None:
        check_model(self, start, thorough)

    def _work(self, batch: int | None) -> float:
        calls, rows = (3, batch) if batch else (1, self.n_rows)
        return calls * (2e4 + rows * (15 + records.row_width(self._data) + 2 * self.dim))

    def _least_batch(self) -> int:
        return 256 if self._calls_python else super()._least_batch()

    def _describe(self) -> list[str]:
        size = f"{self.dim:,} parameter{'s' * (self.dim > 1)}"
        return [
            f"Model: your own likelihood, with {size}, on {self.n_rows:,} rows",
            f"Prior: {self._prior.text}{', within the bounds' * bool(self._bounds)}",
        ]
