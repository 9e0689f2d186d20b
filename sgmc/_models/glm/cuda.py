"""A regression with its data on the device, where the tuner's passes then run too."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from sgmc._core.device import DeviceArray, cupy, on_device, to_device, to_host
from sgmc._core.priors import PriorDensity
from sgmc._core.validation import Array
from sgmc._data.design import is_sparse
from sgmc._engine.backends.cuda.arguments import Request, Struct, linear
from sgmc._engine.backends.cuda.binding import KernelBinding, overridden
from sgmc._engine.backends.cuda.kernels import Estimates, TargetType
from sgmc._engine.backends.cuda.layout import WARP
from sgmc._engine.dynamics import Langevin
from sgmc._engine.plan import Plan

from .regression import Regression

REGRESSION = TargetType("Glm", "Regression")


class RegressionBinding(KernelBinding):
    """The kernels' side is in glm.cuh."""

    density: Regression
    gradient_kernel, resident_vectors = "gradients", 12

    def upload(self) -> None:
        X, *columns = self.density.rows
        if sparse := is_sparse(X):
            X = DeviceCsr(X)
        X = X if on_device(X) else to_device(X)
        model = self.density = self.density.with_rows([X, *map(to_device, columns)])
        scores = 3 * model.family.predictors * WARP * np.dtype(self.dtype).itemsize
        self.warp_bytes = 8 * model.family.predictors * X.shape[1] + 2 * WARP * 8 + scores
        if sparse:
            in_float64 = RegressionBinding(model, np.float64, self.multiprocessors)
            self.density = passes = overridden(model, SparsePasses)
            passes.estimate = in_float64.estimator(Plan(Langevin(1.0, 1.0), 0, model.limit()))

    def target_type(self, plan: Plan) -> TargetType:
        return REGRESSION

    @cached_property
    def struct(self) -> Struct:
        model, dtype = self.density, self.dtype
        X, y, offset, weights = model.rows
        sparse = isinstance(X, DeviceCsr)
        return {
            "X": {
                "n_rows": X.shape[0],
                "columns": X.shape[1],
                "values": to_device(X.data if sparse else X, dtype),
                "indptr": X.indptr if sparse else None,
                "indices": X.indices if sparse else None,
            },
            "y": to_device(y, dtype),
            "offset": to_device(offset, dtype),
            "weights": to_device(weights, dtype),
            "family": model.family.code,
            "predictors": model.family.predictors,
            "df": model.family.df,
            "prior": _prior(model.prior, dtype),
            "scale_prior": model.scale_prior and _prior(model.scale_prior, dtype),
            "batches": None,
            "expansion": None,
        }


def _prior(density: PriorDensity, dtype: type) -> Struct:
    parts = ("loc", "inverse_scale", "df")
    arrays = {name: to_device(getattr(density, name), dtype) for name in parts}
    return {"kind": density.kind, **arrays, "coupling": linear(density.coupling, dtype)}


class DeviceCsr:
    """Kernels read its parts. The tuner's passes take blocks of rows, which come out dense."""

    def __init__(self, matrix: Any) -> None:
        self.shape, self.nnz, self._host_indptr = matrix.shape, matrix.nnz, matrix.indptr
        self.data, self.indices = to_device(matrix.data), to_device(matrix.indices, np.int32)
        self.indptr = to_device(matrix.indptr, np.int64)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.data.__dlpack_device__()

    def __getitem__(self, rows: slice) -> DeviceArray:
        first, end, _ = rows.indices(self.shape[0])
        low, high = int(self._host_indptr[first]), int(self._host_indptr[end])
        row = np.searchsorted(self.indptr[first + 1 : end + 1], cupy().arange(low, high), "right")
        block = cupy().zeros((end - first, self.shape[1]), self.data.dtype)
        block[row, self.indices[low:high]] = self.data[low:high]
        return block


class SparsePasses(Regression):
    """The search for the mode repeats these passes hundreds of times, so they come from the
    kernel, which reads only the stored entries."""

    estimate: Callable[[Request], Estimates]

    def log_density(self, x: Array, rounded: bool = False) -> Array:
        return self._evaluate(x, rounded)[0] + self._constant

    def gradient(self, x: Array, rounded: bool = False) -> Array:
        return self._evaluate(x, rounded)[1]

    @cached_property
    def _constant(self) -> float:
        """The kernel drops constants, and its values must compare with the other passes'."""
        start = self.start()[None]
        return (super().log_density(start) - self._evaluate(start, rounded=False)[0])[0]

    def _evaluate(self, x: Array, rounded: bool) -> tuple[Array, Array]:
        request = Request(to_device(x, np.float64), with_density=True)
        gradient, value = map(to_host, self.estimate(request))
        if not rounded:
            return value, gradient
        smooth, exact = (
            self.parameters.expand_prior(x, rounded=True),
            self.parameters.expand_prior(x),
        )
        return value + (smooth[0] - exact[0]), gradient + (smooth[1] - exact[1])
