"""A regression with its data on the device, where the tuner's passes then run too."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from sgmc._core import Array, DeviceArray
from sgmc._core.device import on_device, to_device, to_host
from sgmc._core.priors import PriorDensity
from sgmc._data.design import DeviceCsr, is_sparse
from sgmc._engine import Langevin, Plan
from sgmc._engine.backends.cuda.arguments import Request, Struct, linear
from sgmc._engine.backends.cuda.binding import KernelBinding, overridden
from sgmc._engine.backends.cuda.kernels import Estimator, TargetType
from sgmc._engine.backends.cuda.layout import LARGE_DIM, WARP, Layout

from .cuda_products import Products, products_pay
from .cuda_scatter import Scatter, column_factors
from .regression import Regression

REGRESSION = TargetType("Glm", "Regression")
# Beyond this, no chain is resident, and totals for each warp would crowd a block's shared memory.
WIDE = LARGE_DIM


class RegressionBinding(KernelBinding):
    """A gradient takes one of three routes, chosen by the shapes of the work and the GPU alone.

    They are `Scatter` for a wide, sparse X, `Products` for all the rows of a dense one where those
    pay, and otherwise the blocks of glm.cuh, which may be resident.
    """

    density: Regression
    gradient_kernel, resident_vectors = "gradients", 12

    def upload(self) -> None:
        X, *columns = self.density.rows
        if sparse := is_sparse(X):
            X = DeviceCsr(X)
        X = X if on_device(X) else to_device(X)
        model = self.density = self.density.with_rows([X, *map(to_device, columns)])
        self.scatters = isinstance(X, DeviceCsr) and model.dim > WIDE
        predictors, tile = model.family.predictors, 2 * WARP * 8
        self.score_bytes = 3 * predictors * WARP * np.dtype(self.dtype).itemsize
        totals = 0 if self.scatters else 8 * predictors * X.shape[1]
        self.warp_bytes = totals + tile + self.score_bytes
        if sparse:
            in_float64 = RegressionBinding(model, np.float64, self.multiprocessors)
            self.density = passes = overridden(model, SparsePasses)
            on_all_data = Plan(Langevin(1.0, 1.0), 0, model.limit())
            passes.estimator = partial(in_float64.estimator, on_all_data)

    def target_type(self, plan: Plan) -> TargetType:
        return REGRESSION

    def estimator(self, plan: Plan, request: Request) -> Estimator:
        planner = self.planner(plan)
        if self.scatters:
            return Scatter(self._struct_for(plan.batches), planner, request, self._factors)
        if self._multiplies(plan, len(request.points)):
            return Products(self.struct, replace(planner, warp_bytes=self.score_bytes), request)
        return super().estimator(plan, request)

    def resident(self, plan: Plan, chains: int) -> tuple[TargetType, Layout, Struct] | None:
        if self.scatters or self._multiplies(plan, chains):
            return None
        return super().resident(plan, chains)

    def _multiplies(self, plan: Plan, points: int) -> bool:
        if plan.batches or isinstance(self.density.rows.X, DeviceCsr):
            return False
        return products_pay(self.struct, self.planner(plan), points)

    @cached_property
    def _factors(self) -> DeviceArray:
        return to_device(column_factors(self.density.rows.X))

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
