"""A network's passes in CuPy, which feed the staged kernels without a wait for the device."""

from dataclasses import replace
from typing import Any

import numpy as np

from sgmc._core.device import cupy, to_device
from sgmc._core.validation import Array
from sgmc._data.design import Rows, blocks, is_sparse
from sgmc._engine.plan import Plan

from .density import MLPDensity

# Shuffled rows are drawn on the host, about this many at a time.
ROWS_AHEAD = 2**16


class DeviceMLP(MLPDensity):
    """A copy whose rows are on the device. The tuner's points are on the host."""

    def __init__(self, model: MLPDensity) -> None:
        vars(self).update(vars(model))
        X, y, *_ = model.rows
        self.rows = Rows(_dense(X) if is_sparse(X) else to_device(X), to_device(y), None, None)
        self.layers = model.layers.beside(self.rows.X)
        self._ahead: tuple[tuple[Any, ...], Any] = (), None

    def log_density(self, x: Array) -> Array:
        return super().log_density(to_device(x)).get()  # type: ignore[attr-defined]

    def gradient(self, x: Array) -> Array:
        return super().gradient(to_device(x)).get()  # type: ignore[attr-defined]

    def estimate(
        self, plan: Plan, x: Any, index: int, with_density: bool, series: bool
    ) -> tuple[Any, Any]:
        """As Estimator's call, at points of the target's own coordinates."""
        density = MLPDensity.log_density(self, x) if with_density else None
        if plan.batches is None:
            return MLPDensity.gradient(self, x), density
        if series:
            rows = np.concatenate([self._drawn(plan, 1, index + i) for i in range(len(x))])
        else:
            rows = self._drawn(plan, len(x), index)
        scale = cupy().zeros(rows.shape, x.dtype) + plan.batches.n_rows / plan.batches.size
        return self.batch_gradient(x, rows, scale, None), density

    def _drawn(self, plan: Plan, chains: int, index: int) -> Any:
        batches = plan.batches
        assert batches
        # Consecutive shuffled batches are the pieces of one long one.
        steps = max(1, ROWS_AHEAD // (chains * batches.size)) if batches.scheme == "shuffle" else 1
        steps = min(steps, 1 + index)
        steps = 1 << steps.bit_length() - 1
        stretch, step = divmod(index, steps)
        if self._ahead[0] != (wanted := (plan, chains, steps, stretch)):
            rows, _ = replace(batches, size=steps * batches.size).draw(plan.key, chains, stretch)
            self._ahead = wanted, to_device(rows.reshape(chains, steps, -1))
        return self._ahead[1][:, step]


def _dense(X: Any) -> Any:
    there = cupy().empty(X.shape, X.dtype)
    for rows in blocks(X, X.shape[1]):
        there[rows] = to_device(X[rows].toarray())
    return there
