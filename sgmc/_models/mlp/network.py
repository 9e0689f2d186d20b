"""The posterior of a network: its data, read and standardised, under its layers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from copy import copy
from types import ModuleType
from typing import Any, Self

import numpy as np

from sgmc._core import Array, Density, Expansion, KernelFactory
from sgmc._core.device import beside, on_device, to_host
from sgmc._core.machine import one_blas_thread
from sgmc._core.parameters import check_names
from sgmc._core.validation import listing, one_of, positive, require_memory, whole
from sgmc._data.chunked import fold
from sgmc._data.design import Rows, design_of, is_sparse
from sgmc._data.families import Family, GaussianFamily, SoftmaxFamily
from sgmc._data.matrices import read_design
from sgmc._data.response import LongColumn, moments, read_beside
from sgmc._data.summaries import Columns
from sgmc._data.tables import Column, check_aligned

from .layers import Layers

TASKS = ("classification", "regression")
# Whole numbers with no more values than this are taken for classes.
FEW_VALUES = 20


class Network(Density):
    n_rows: int
    family: Family
    special = ("summary",)
    dtype = np.float32

    def __init__(
        self, X: object, y: object, hidden: Any, task: str | None, activation: str, prior_scale: Any
    ) -> None:
        one_of("activation", activation, ("relu", "tanh"))
        hidden = hidden if np.ndim(hidden) else [hidden]
        hidden = [whole("Each width in hidden", width) for width in hidden]
        self.scales = scales = _check_scales(prior_scale, len(hidden) + 1)
        matrix, self.column_names = read_design(X, "X")
        column = read_beside(matrix, "y", y).complete()
        check_aligned(matrix.shape[0], X=X, y=y)
        if 0 in matrix.shape:
            raise ValueError(f"X has no {'columns' if matrix.shape[0] else 'rows'}.")
        self.n_rows, self.on_device = matrix.shape[0], on_device(matrix)
        self.labels = list(check_names(self.column_names, matrix.shape[1]))

        self.task = _choose_task(column, task)
        regression = self.task == "regression"
        self.family = (GaussianFamily if regression else SoftmaxFamily).for_response(column)
        self.classes, codes = self.family.classes, self.family.read(column)
        self.rows = Rows(matrix, beside(matrix, codes), None, None)

        widths = (matrix.shape[1], *hidden, len(self.classes) if self.classes else 1)
        gains = tuple(s / (n + 1) ** 0.5 for s, n in zip(scales, widths, strict=False))
        self.layers = Layers(
            widths,
            gains,
            activation,
            *_standardise(matrix, self.column_names),
            *(moments(codes) if regression else ()),
            learned=prior_scale is None,
            regression=regression,
        )
        self.dim = self.layers.dim
        require_memory(200.0 * self.dim, f"A network of {self.dim:,} weights", "Make it narrower.")
        self.parameters = self.layers.parameters()
        self.shapes, self.names = self.parameters.shapes, self.parameters.names()
        self.bounds = self.parameters.bounds(self.names)
        # Draws lie up to two epochs apart, and a thousand of those could take hours.
        affordable = 1e10 / self.work(min(2 * self.n_rows, 2**17))
        self.default_draws = int(np.clip(round(affordable, -2), 100, 1000))

    def row_arrays(self) -> tuple[Any, ...]:
        return self.rows

    def with_rows(self, arrays: Sequence[Any]) -> Self:
        twin = copy(self)
        twin.rows, twin.n_rows = Rows(*arrays), arrays[0].shape[0]
        return twin

    def unconstrain_draws(self, draws: Array) -> Array:
        """In place, and so in their own precision."""
        if self.layers.regression:
            draws[:, self.layers.sigma] = np.log(draws[:, self.layers.sigma])
        return draws

    def predictors(self, X: Any, offset: Array | None, x: Array) -> Array:
        """The family's eta, shaped (predictors, points, rows)."""
        layers = self.layers
        inputs = layers.inputs(X, x.dtype)
        size = max(1, 2**18 // (len(inputs) * max(layers.widths[1:])))
        groups = (x[at : at + size] for at in range(0, len(x), size))
        out = np.concatenate([layers.forward(inputs, group)[-1] for group in groups], dtype=float)
        if layers.regression:
            mean = layers.level + layers.unit * out[..., 0]
            return np.stack([mean, np.broadcast_to(x[:, layers.sigma, None], mean.shape)])
        return np.moveaxis(out[..., 1:] - out[..., :1], -1, 0)

    def _total(self, term: Callable[[Array, Array, Array], Array], x: Array, start: Array) -> Array:
        """Add to `start` a term of the likelihood for each block of rows, in float64."""

        def of_block(block: Rows, _: int) -> Array:
            inputs = self.layers.inputs(to_host(block.X), x.dtype)
            return term(inputs, to_host(block.y), x).astype(float)

        return start + self.rows.fold(of_block, len(x) * sum(self.layers.widths))

    def log_density(self, x: Array) -> Array:
        return self._total(self.layers.log_likelihood, x, self.layers.log_prior(x))

    def gradient(self, x: Array) -> Array:
        return self._total(self.layers.likelihood_gradient, x, self.layers.prior_gradient(x))

    def batch_gradient(
        self, x: Array, rows: Array, scale: Array, expansion: Expansion | None
    ) -> Array:
        X, y, *_ = self.rows.take(rows.ravel())
        inputs = self.layers.inputs(X, x.dtype).reshape(*rows.shape, -1)
        likelihood = self.layers.likelihood_gradient(inputs, y.reshape(rows.shape), x, scale)
        return self.layers.prior_gradient(x) + likelihood

    def kernel(self, kernels: ModuleType, dtype: type) -> KernelFactory:
        return lambda _: kernels.MLP(self.rows.X, self.rows.y, self.layers)

    def inner_threads(self, kernel: Any = None, threads: int = 1) -> AbstractContextManager[Any]:
        """BLAS is kept to one thread, so that it neither changes the bits nor crowds the cores."""
        import scipy.linalg.cython_blas  # noqa: F401 (it must be loaded to be found)

        if kernel:
            kernel.use_threads(threads)
        return one_blas_thread()

    def start(self) -> Array:
        # At zero all units are alike and have no gradient, so an optimiser would never leave.
        return self.layers.start(np.random.default_rng(0), 1)[0]

    def limit(self) -> Array:
        limit = np.full(self.dim, 1e4)
        limit[self.layers.n_weights :] = 25
        if self.layers.regression:
            limit[self.layers.sigma] += abs(np.log(self.layers.unit))
        return limit

    def work(self, batch: int | None) -> float:
        row = 10 + self.dim / 20 + 1.5 * sum(self.layers.widths[1:])
        return 1000 + 3 * self.dim + (batch or self.n_rows) * row

    def describe(self) -> list[str]:
        layers = self.layers
        lines = [
            f"Model: {'-'.join(map(str, layers.widths))} {layers.activation} network for "
            f"{self.task} on {self.n_rows:,} rows, with {layers.n_weights:,} weights"
        ]
        if self.classes:
            lines.append(f"Classes: {listing(self.classes, 12)}")
        stated = "of " + ", ".join(f"{scale:.3g}" for scale in self.scales)
        how = "learned for each layer" if layers.learned else stated
        return [*lines, f"Prior: normal weights of sd scale / sqrt(inputs + 1), with scales {how}"]


def _check_scales(prior_scale: Any, layers: int) -> list[float]:
    if np.ndim(prior_scale) == 0:
        return [1.0 if prior_scale is None else positive("prior_scale", prior_scale)] * layers
    if len(prior_scale) != layers:
        raise ValueError(
            f"prior_scale has {len(prior_scale)} entries, but the network has {layers} layers, "
            "counting the output layer."
        )
    return [positive("prior_scale", scale) for scale in prior_scale]


def _choose_task(y: Column | LongColumn, task: str | None) -> str:
    if task is not None:
        one_of("task", task, TASKS)
    levels = y.levels()
    if len(levels) == 1:
        raise ValueError(
            f"y has only one class or value, {listing(levels)}, so there is nothing to learn. A "
            "network needs at least two."
        )
    if task or not y.is_numeric or y.order is not None or len(levels) == 2:
        return task or "classification"
    if (np.array(levels) % 1).any():
        return "regression"
    if len(levels) <= FEW_VALUES:
        return "classification"
    numbered = levels[0] in (0, 1) and levels[-1] - levels[0] == len(levels) - 1
    if numbered and len(y.values) >= 2 * len(levels):
        raise ValueError(
            f"y holds each whole number from {levels[0]:g} to {levels[-1]:g}, which may be classes "
            "or amounts. Say which, with task='classification' or task='regression'."
        )
    return "regression"


def _standardise(X: Any, names: list[str] | None) -> tuple[Array, Array]:
    """Each column's centre, and the inverse of its scale.

    The sd of a column that mostly has one value, such as a rare dummy or a pixel at the edge
    of an image, would make its other values huge. So only the other rows count towards the scale.
    A constant column says nothing of what its changes mean, and is ignored.
    """
    columns = Columns.of(X, "X", names)
    candidates = [beside(X, value) for value in (columns.low, columns.high, 0 * columns.low)]

    def count_common(parts: list[Any], _: int) -> Array:
        block = parts[0].toarray() if is_sparse(parts[0]) else parts[0]
        return np.stack([to_host((block == value).sum(axis=0)) for value in candidates])

    common = fold(count_common, [X], design_of(X).block_rows(X.shape[1]))
    varies = columns.low < columns.high
    correction = np.sqrt(1 - np.max(common, axis=0) / X.shape[0])
    inverse = np.divide(correction, columns.sd, np.zeros(X.shape[1]), where=varies)
    return columns.mean.astype(X.dtype), inverse.astype(X.dtype)
