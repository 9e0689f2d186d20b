"""A Model as the samplers see it: a prior times the likelihood of each row."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from sgmc._core.density import BaseTarget
from sgmc._core.minibatch import Expansion
from sgmc._core.validation import Array
from sgmc._data.chunked import fold

from . import records
from .likelihood import Likelihood, finite_points
from .model_prior import ModelPrior
from .records import Batch

# A row's curvature is the change in its score over this share of the way from the centre.
NUDGE = 1e-3


class Posterior(BaseTarget):
    n_rows: int
    _data: Batch
    _likelihood: Likelihood
    _calls_python = True
    _initial: Array | None = None

    def _assemble(self, likelihood: Likelihood, prior: ModelPrior) -> None:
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
        return fold(lambda block, _: function(tuple(block)), self._data, self._block_rows())

    def _block_rows(self) -> int:
        return records.block_rows(self._data, self.dim * self._likelihood.forms_scores)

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
            return self._likelihood.gradients(x[None], [batch], np.ones((1, batch[0].shape[0])))[0]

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
        free, batches = np.stack(points, axis=1), (records.take(self._data, own) for own in rows)
        sums = self._likelihood.gradients(self._plain(free), batches, scale)
        if self._bounds:
            sums *= self._bounds.slope(free)
        return total + (np.array(factors)[:, None] * sums).sum(axis=1)

    def _compiled(self, kernels: Any, dtype: type) -> Callable[[Expansion | None], Any]:
        def twin(expansion: Expansion | None) -> Any:
            estimate = partial(self._batch_gradient, expansion=expansion)
            whole = self._gradient, estimate, self._log_density, self.dim
            # The caller's functions and a control variate's differences need float64 points.
            if dtype is not np.float64 or self._likelihood.shares_calls:
                return kernels.RowCallback(*whole)
            rows = self._likelihood, self._data, self.n_rows <= self._block_rows(), records.cut
            return kernels.DirectRows(whole, *rows, self._prior, self._bounds, expansion, NUDGE)

        return twin

    def _start(self) -> Array:
        return super()._start() if self._initial is None else self._initial.copy()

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
