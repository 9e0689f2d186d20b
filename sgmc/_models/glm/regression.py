"""A regression's density and gradients in NumPy, once its data and priors have been read."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from sgmc._core.density import BaseTarget
from sgmc._core.device import beside, to_host
from sgmc._core.families import Family
from sgmc._core.minibatch import Expansion
from sgmc._core.priors import PriorDensity
from sgmc._core.validation import Array
from sgmc._data.design import Rows
from sgmc._data.summaries import Columns


class Regression(BaseTarget):
    """The parameters are each predictor's coefficients, and then the log of any scale."""

    n_rows: int
    _rows: Rows
    _columns: Columns
    _family: Family
    _n_coefficients: int
    _prior: PriorDensity
    _scale_prior: PriorDensity | None
    # A typical value of the linear predictor, less any offset, and its unit.
    _level: float
    _unit: float

    def _row_arrays(self) -> Rows:
        return self._rows

    def _with_rows(self, arrays: Sequence[Any]) -> Self:
        twin = copy(self)
        twin._rows, twin.n_rows = Rows(*arrays), arrays[0].shape[0]
        return twin

    def _predictors(self, X: Any, offset: Array | None, x: Array) -> Array:
        """A family's eta, shaped (predictors, points, rows)."""
        x = beside(X, x)
        beta = x[:, : self._n_coefficients].reshape(-1, X.shape[1]).astype(float)
        eta = (beta @ X.T).reshape(len(x), -1, X.shape[0]).swapaxes(0, 1)
        if offset is not None:
            eta += offset
        if self._scale_prior:
            eta = np.stack([eta[0], np.broadcast_to(x[:, -1:], eta[0].shape)])
        return eta

    def _gather(self, X: Any, scores: Array) -> Array:
        """The gradient at each point, from scores shaped as `_predictors` gives."""
        linear = scores[: self._family.predictors].swapaxes(0, 1)
        gradient = to_host(linear.reshape(-1, X.shape[0]) @ X).reshape(len(linear), -1)
        return np.c_[gradient, to_host(scores[-1].sum(axis=1))] if self._scale_prior else gradient

    def _expand_prior(self, x: Array, rounded: bool = False) -> tuple[Array, Array, Array]:
        """As PriorDensity.expand, for all the parameters."""
        value, gradient, curvature = self._prior.expand(x[:, : self._n_coefficients], rounded)
        if self._scale_prior:
            scale = np.exp(x[:, -1:])
            own, slope, bend = self._scale_prior.expand(scale, rounded)
            value = value + own + x[:, -1]
            gradient = np.c_[gradient, slope * scale + 1]
            curvature = np.c_[curvature, bend * scale**2 + slope * scale]
        return value, gradient, curvature

    def _log_density(self, x: Array, rounded: bool = False) -> Array:
        def of_block(block: Rows, _: int) -> Array:
            X, y, offset, weights = block
            terms = self._family.log_likelihood(y, self._predictors(X, offset, x))
            return to_host(weighted(terms, weights).sum(axis=1))

        total = self._rows.fold(of_block, len(x) * self._family.predictors)
        return total + self._expand_prior(x, rounded)[0]

    def _gradient(self, x: Array, rounded: bool = False) -> Array:
        def of_block(block: Rows, _: int) -> Array:
            X, y, offset, weights = block
            scores = self._family.scores(y, self._predictors(X, offset, x))
            return self._gather(X, weighted(scores, weights))

        total = self._rows.fold(of_block, len(x) * self._family.predictors)
        return total + self._expand_prior(x, rounded)[1]

    def _batch_gradient(
        self, x: Array, rows: Array, scale: Array, expansion: Expansion | None
    ) -> Array:
        total, family = self._expand_prior(x)[1], self._family
        for chain, point in enumerate(x):
            X, y, offset, weights = self._rows.take(rows[chain])
            eta = self._predictors(X, offset, point[None])
            scores = family.scores(y, eta)
            if expansion:
                anchor = self._predictors(X, offset, expansion.centre[None])
                expanded, whole = family.scores(y, anchor), expansion.gradient
                if expansion.hessian:
                    bend = partial(np.einsum, "ij...,j...->i...", family.curvature(y, anchor))
                    expanded = family.taylor(expanded, bend, eta - anchor)
                    whole = family.taylor(whole, expansion.hessian, point - expansion.centre)
                scores = scores - expanded
                total[chain] += whole
            total[chain] += self._gather(X, weighted(scores * scale[chain], weights))[0]
        return total

    def _compiled(self, kernels: Any, dtype: type) -> Callable[[Expansion | None], Any]:
        data: list[Any] = [
            part if part is None else part.astype(dtype, copy=False) for part in self._rows
        ]
        return partial(kernels.GLM, *data, self._family, self._prior, self._scale_prior)

    def _start(self) -> Array:
        start = np.zeros(self.dim)
        if self._family.response == "real":
            start[-1] = np.log(np.hypot(self._level, self._unit))
        return start

    def _limit(self) -> Array:
        """Where a column would add a million units to the linear predictor, against its prior."""
        size = np.hypot(self._level, self._unit) / self._columns.typical_change()
        limit = np.maximum(1e6 * np.tile(size, self._family.predictors), self._prior.reach())
        return np.append(limit, [300.0] * (self.dim - len(limit)))

    def _work(self, batch: int | None) -> float:
        X = self._rows.X
        width = 2 * X.nnz / self.n_rows if hasattr(X, "nnz") else X.shape[1] / 2
        return self.dim + (batch or self.n_rows) * self._family.predictors * (5 + width)


def weighted(terms: Array, weights: Array | None) -> Array:
    return terms if weights is None else terms * weights
