"""A Model as the samplers see it: a prior times the likelihood of each row."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from sgmc._core.density import Density
from sgmc._core.minibatch import Expansion
from sgmc._core.validation import Array
from sgmc._data.chunked import fold

from . import records
from .likelihood import Likelihood, finite_points
from .model_prior import ModelPrior
from .records import Batch

# A row's curvature is the change in its score over this share of the way from the centre.
NUDGE = 1e-3


class Posterior(Density):
    n_rows: int
    data: Batch
    likelihood: Likelihood
    calls_python = True
    initial: Array | None = None

    def assemble(self, likelihood: Likelihood, prior: ModelPrior) -> None:
        self.likelihood, self.prior = likelihood, prior
        self.has_log_density = likelihood.has_values and prior.has_log_density

    @property
    def vectorized(self) -> bool:  # type: ignore[override]
        return self.calls_python and self.likelihood.shares_calls

    def row_arrays(self) -> Batch:
        return self.data

    def with_rows(self, arrays: Batch) -> Self:
        twin = copy(self)
        twin.data, twin.n_rows = tuple(arrays), arrays[0].shape[0]
        return twin

    def fold(self, function: Callable[[Batch], Any]) -> Any:
        """The sum of a function over blocks of all the rows."""
        return fold(lambda block, _: function(tuple(block)), self.data, self._block_rows())

    def _block_rows(self) -> int:
        return records.block_rows(self.data, self.dim * self.likelihood.forms_scores)

    def log_density(self, u: Array) -> Array:
        if not self.has_log_density:
            raise ValueError("This Model was given no log_likelihood, or no log_prior.")
        x = self.constrain(u)

        def block(batch: Batch) -> Array:
            totals = np.full(len(x), np.nan)
            for i in finite_points(x):
                totals[i] = self.likelihood.values(x[i], batch).sum()
            return totals

        return self.fold(block) + self.prior.log_density(u)

    def gradient(self, u: Array) -> Array:
        x = self.constrain(u)
        total = self._plain_data_gradient(x) + self.prior.plain_gradient(x)
        return self.bounds.pull(u, total) if self.bounds else total

    def data_gradient(self, u: Array) -> Array:
        total = self._plain_data_gradient(self.constrain(u))
        return total * self.bounds.slope(u) if self.bounds else total

    def _plain_data_gradient(self, x: Array) -> Array:
        def block(batch: Batch) -> Array:
            return self.likelihood.gradients(x[None], [batch], np.ones((1, batch[0].shape[0])))[0]

        return self.fold(block)

    def scores(self, u: Array, batch: Batch) -> Array:
        """Each row's gradient at one free point."""
        scores = self.likelihood.scores(self.constrain(u), batch)
        return scores * self.bounds.slope(u) if self.bounds else scores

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
        free, batches = np.stack(points, axis=1), (records.take(self.data, own) for own in rows)
        sums = self.likelihood.gradients(self.constrain(free), batches, scale)
        if self.bounds:
            sums *= self.bounds.slope(free)
        return total + (np.array(factors)[:, None] * sums).sum(axis=1)

    def kernel(self, kernels: Any, dtype: type) -> Callable[[Expansion | None], Any]:
        def twin(expansion: Expansion | None) -> Any:
            estimate = partial(self.batch_gradient, expansion=expansion)
            whole = self.gradient, estimate, self.log_density, self.dim
            # The caller's functions and a control variate's differences need float64 points.
            if dtype is not np.float64 or self.likelihood.shares_calls:
                return kernels.RowCallback(*whole)
            rows = self.likelihood, self.data, self.n_rows <= self._block_rows(), records.cut
            return kernels.DirectRows(whole, *rows, self.prior, self.bounds, expansion, NUDGE)

        return twin

    def start(self) -> Array:
        return super().start() if self.initial is None else self.initial.copy()

    def work(self, batch: int | None) -> float:
        calls, rows = (3, batch) if batch else (1, self.n_rows)
        return calls * (2e4 + rows * (15 + records.row_width(self.data) + 2 * self.dim))

    def least_batch(self) -> int:
        return 256 if self.calls_python else super().least_batch()

    def describe(self) -> list[str]:
        size = f"{self.dim:,} parameter{'s' * (self.dim > 1)}"
        return [
            f"Model: your own likelihood, with {size}, on {self.n_rows:,} rows",
            f"Prior: {self.prior.text}{', within the bounds' * bool(self.bounds)}",
        ]
