"""Evaluating a Model's rows. Points are single, on the host, and in the caller's units."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sgmc import _native
from sgmc._core import Array
from sgmc._core.device import to_device, to_host

from .convention import Convention, Function, check_functions, differences
from .low_level import LowLevel, is_low_level
from .records import Batch, dense, widened


def finite_points(x: Array) -> Iterable[int]:
    """The places of the finite points. The caller's functions are never given any other."""
    if math.isfinite(x.sum()):
        return range(len(x))
    return np.flatnonzero(np.isfinite(x).all(axis=1))


class Stage(NamedTuple):
    """Arrays that the compiled loops fill, chain by chain, and a call that reads them.

    It returns the weighted sum of the scores at each of the `points`, which are shaped (chains,
    points, dim). The first of a chain's sums includes the caller's own prior. A stage for all the
    rows has no `weights` or `rows`, and there each gradient may be followed by its log density.
    """

    points: Array
    weights: Array | None
    rows: Sequence[Array]
    call: Callable[[], object]


class Likelihood:
    """All that a Model asks of its rows. Answers are float64, and a batch is never changed."""

    convention: Convention
    has_values = True
    # The caller's own function for `scores`, which the compiled loops then call themselves.
    row_gradients: Function | None = None
    # Whether a call costs so much that all chains should share one, to `gradients` or a `stage`.
    shares_calls = False
    # Whether `gradient` holds every row's score at once, which limits the rows of a block.
    forms_scores = True
    # Whether a mistake of the caller's could make the gradient disagree with the values.
    needs_check = False
    # For a library that raises no IndexError: a message if a batch indexes past an array's end.
    index_faults: Callable[[Array, Batch], list[str]] | None = None

    def values(self, x: Array, batch: Batch) -> Array:
        """Each row's log likelihood."""
        raise NotImplementedError

    def scores(self, x: Array, batch: Batch) -> Array:
        """Each row's gradient, shaped (rows, dim). By differences, where there is no better."""
        return differences(lambda near: self.values(near, batch), x, self.convention.bounds)

    def gradient(self, x: Array, batch: Batch, weights: Array) -> Array:
        """The weighted sum of the scores, which is all that a step needs."""
        return weights @ self.scores(x, batch)

    def gradients(self, x: Array, batches: Iterable[Batch], weights: Array) -> Array:
        """The same at points shaped (batches, points, dim), each with its batch and its weights."""
        out = np.full(x.shape, np.nan)
        for points, batch, factors, sums in zip(x, batches, weights, out, strict=True):
            for i in finite_points(points):
                sums[i] = self.gradient(points[i], batch, factors)
        return out

    def value_and_gradient(self, x: Array, batch: Batch) -> tuple[float, Array]:
        """Each summed over the rows. A library that differentiates finds both at once."""
        return self.values(x, batch).sum(), self.gradient(x, batch, np.ones(batch[0].shape[0]))

    def values_and_gradients(self, x: Array, batch: Batch) -> tuple[Array, Array]:
        """The same at points shaped (points, dim)."""
        values, gradients = np.full(len(x), np.nan), np.full(x.shape, np.nan)
        for i in finite_points(x):
            values[i], gradients[i] = self.value_and_gradient(x[i], batch)
        return values, gradients

    def stage(self, data: Batch, chains: int, points: int, batch: int, with_value: bool) -> Stage:
        """For one that `shares_calls`. A `batch` of 0 is all the rows."""
        raise NotImplementedError


class PythonLikelihood(Likelihood):
    """The caller's functions of a point and a batch. Each call gets its own copies."""

    def __init__(self, convention: Convention, gradient: Any, log_likelihood: Any) -> None:
        check_functions(gradient=gradient, log_likelihood=log_likelihood)
        self.convention = convention
        self.row_gradients = gradient and convention.on_batch(gradient)
        self.row_values = log_likelihood and convention.on_batch(log_likelihood)
        self.needs_check, self.has_values = gradient is not None, log_likelihood is not None

    def values(self, x: Array, batch: Batch) -> Array:
        result = self.row_values(self.convention.point(x), map(widened, batch))
        values = self.convention.numbers("log_likelihood", result, batch[0].shape[:1], ())
        return to_host(values)[:, 0].astype(float)

    def scores(self, x: Array, batch: Batch) -> Array:
        if self.row_gradients is None:
            return super().scores(x, batch)
        scores = np.zeros((batch[0].shape[0], len(x)))
        for at, part in self._parts(x, batch):
            scores[:, at] = to_host(part)
        return scores

    def gradient(self, x: Array, batch: Batch, weights: Array) -> Array:
        if self.row_gradients is None:
            return super().gradient(x, batch, weights)
        total, device = np.zeros(len(x)), self.convention.device
        for at, part in self._parts(x, batch):
            total[at] = to_host(to_device(weights) @ part) if device else weights.dot(part)
        return total

    def _parts(self, x: Array, batch: Batch) -> list[tuple[slice, Array]]:
        assert self.row_gradients
        result = self.row_gradients(self.convention.point(x), map(widened, batch))
        return self.convention.gradients("gradient", result, batch[0].shape[:1])


class CompiledLikelihood(Likelihood):
    """The caller's compiled functions of one row. The loop over a batch is compiled too."""

    def __init__(self, convention: Convention, gradient: object, log_likelihood: object) -> None:
        if not all(f is None or is_low_level(f) for f in (gradient, log_likelihood)):
            raise TypeError("gradient and log_likelihood must be both compiled, or both Python.")
        self.convention, self._checked = convention, set[str]()
        self.needs_check, self.has_values = gradient is not None, log_likelihood is not None
        if self.needs_check:
            self._gradient = LowLevel("gradient", gradient, convention.dim, ("x", "row"))
        if self.has_values:
            self._log_likelihood = LowLevel("log_likelihood", log_likelihood, 1, ("x", "row"))

    def values(self, x: Array, batch: Batch) -> Array:
        return self._each(self._log_likelihood, x, batch)[:, 0]

    def scores(self, x: Array, batch: Batch) -> Array:
        if not self.needs_check:
            return super().scores(x, batch)
        return self._each(self._gradient, x, batch)

    def _each(self, function: LowLevel, x: Array, batch: Batch) -> Array:
        parts = [dense(part) for part in batch]
        table = np.hstack([part.reshape(len(part), -1) for part in parts], dtype=float)
        if function.name not in self._checked:
            function(x, table[0])  # a call from Python checks what it writes
            self._checked.add(function.name)
        out = np.full((len(table), function.size), np.nan)
        point, table = np.ascontiguousarray(x, float), np.ascontiguousarray(table)
        if not _native.kernels().call_on_rows(function, point, table, out):
            raise function.failure(x)
        return out
