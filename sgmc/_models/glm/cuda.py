"""A regression with its data on the device, where the tuner's passes then run too."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from sgmc._core import Array
from sgmc._core.device import on_device, to_device, to_host
from sgmc._core.priors import PriorDensity
from sgmc._data.design import DeviceCsr, is_sparse
from sgmc._engine import Langevin, Plan
from sgmc._engine.backends.cuda.arguments import Request, Struct, linear
from sgmc._engine.backends.cuda.binding import KernelBinding, overridden
from sgmc._engine.backends.cuda.kernels import Estimator, TargetType
from sgmc._engine.backends.cuda.layout import WARP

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
            on_all_data = Plan(Langevin(1.0, 1.0), 0, model.limit())
            passes.estimator = partial(in_float64.estimator, on_all_data)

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


class SparsePasses(Regression):
    """The search for the mode repeats these passes hundreds of times, so they come from the
    kernel, which reads only the stored entries."""

    estimator: Callable[[Request], Estimator]

    def log_density(self, x: Array, *, rounded: bool = False) -> Array:
        return self._evaluate(x, rounded=rounded)[0] + self._constant

    def gradient(self, x: Array, *, rounded: bool = False) -> Array:
        return self._evaluate(x, rounded=rounded)[1]

    @cached_property
    def _constant(self) -> float:
        """The kernel drops constants, and its values must compare with the other passes'."""
        start = self.start()[None]
        return (super().log_density(start) - self._evaluate(start, rounded=False)[0])[0]

    def _evaluate(self, x: Array, *, rounded: bool) -> tuple[Array, Array]:
        request = Request(to_device(x, np.float64), with_density=True)
        gradient, value = map(to_host, self.estimator(request)(0).totals())
        if not rounded:
            return value, gradient
        smooth, exact = (
            self.parameters.expand_prior(x, rounded=True),
            self.parameters.expand_prior(x),
        )
        return value + (smooth[0] - exact[0]), gradient + (smooth[1] - exact[1])
