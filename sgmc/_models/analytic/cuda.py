"""Targets with known answers on the GPU. The kernels' side is in analytic.cuh."""

from copy import copy
from typing import Any

from sgmc._core import Density
from sgmc._core.device import cupy, to_device
from sgmc._engine import Plan
from sgmc._engine.backends.cuda.arguments import Request, Struct, linear, move_linear
from sgmc._engine.backends.cuda.binding import ArrayBinding
from sgmc._engine.backends.cuda.kernels import Estimates, Estimator, Launch, TargetType, Variant
from sgmc._engine.backends.cuda.layout import Layout

# The most coordinates that a thread keeps in registers.
SMALL_DIM = 4
DOUBLE_WELL = TargetType("DoubleWell", "Analytic")
GAUSSIAN = TargetType("Gaussian<Block>", "Analytic")
SMALL_GAUSSIANS = {
    dim: TargetType(f"Gaussian<Thread<{dim}>>", "Analytic") for dim in range(1, SMALL_DIM + 1)
}


class AnalyticBinding(ArrayBinding):
    twin: Any  # a copy of the density, whose class imports this module

    def upload(self) -> None:
        self.twin = copy(self.density)
        self.struct: Struct = {"noise": self.twin.gradient_noise, "mean": None, "precision": None}

    def estimator(self, plan: Plan, request: Request) -> Estimator:
        exact = super().estimator(plan, request)
        if not self.density.gradient_noise:
            return exact
        chains, dim = request.points.shape
        noisy = cupy().empty((chains, 1, dim), self.dtype)
        variant = Variant("gradient_noise", self.dtype)
        layout = self.planner(plan).elementwise(chains)
        add_noise = Launch(variant, layout, request=request.struct(noisy, None), model=self.struct)

        def with_noise(index: int) -> Estimates:
            gradient, density = exact(index)
            add_noise(index, gradient)
            return Estimates(noisy, density)

        return with_noise

    def _move_normal(self, normal: Any) -> Density:
        moved = copy(normal)
        moved.mean = to_device(normal.mean, self.dtype)
        moved.precision = move_linear(normal.precision, self.dtype)
        return moved


class DoubleWellBinding(AnalyticBinding):
    def resident(self, plan: Plan, chains: int) -> tuple[TargetType, Layout, Struct]:
        return DOUBLE_WELL, Layout(chains, dim=1), self.struct


class GaussianBinding(AnalyticBinding):
    def upload(self) -> None:
        super().upload()
        self.twin = self._move_normal(self.density)
        self.struct.update(mean=self.twin.mean, precision=linear(self.twin.precision, self.dtype))

    def resident(self, plan: Plan, chains: int) -> tuple[TargetType, Layout, Struct] | None:
        if (dim := self.density.dim) <= SMALL_DIM:
            return SMALL_GAUSSIANS[dim], Layout(chains, dim), self.struct
        layout = self.planner(plan).resident(chains, vectors=10)
        return (GAUSSIAN, layout, self.struct) if layout else None


class MixtureBinding(AnalyticBinding):
    def upload(self) -> None:
        super().upload()
        twin = self.twin
        twin.means, twin.log_heights = to_device(twin.means), to_device(twin.log_heights)
        twin.components = [self._move_normal(component) for component in twin.components]
