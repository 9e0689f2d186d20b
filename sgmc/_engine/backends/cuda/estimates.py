"""Gradients at points on the device, for the staged loops and for `Backend.gradients`."""

from copy import copy
from typing import Any

import numpy as np

from sgmc._core.density import Density
from sgmc._core.device import to_device
from sgmc._models.analytic.mixture import GaussianMixtureDensity
from sgmc._models.analytic.simple import GaussianDensity
from sgmc._models.custom.cuda import estimate_model
from sgmc._models.custom.model_density import ModelDensity
from sgmc._models.glm.density import GLMDensity
from sgmc._models.mlp.cuda import DeviceMLP

from ...plan import Plan
from . import arguments
from .arguments import Struct
from .launch import launch, launch_gradients
from .layout import Planner
from .source import Variant


class Estimator:
    """`model` is the target's struct. Points are rows in the plan's metric."""

    def __init__(
        self, target: Density, model: Struct, plan: Plan, dtype: type, planner: Planner
    ) -> None:
        self.target, self.model, self.dtype, self.planner = target, model, dtype, planner
        self.plan, self.key, self.centre = plan, plan.key, None
        if plan.metric:
            self.centre = to_device(plan.metric.centre, dtype)
            self.forward = arguments.moved(plan.metric.forward, dtype)
        if isinstance(target, GaussianDensity):
            self.target = _moved(target, dtype)
        elif isinstance(target, GaussianMixtureDensity):
            self.target = mixture = copy(target)
            mixture.means, mixture.log_heights = map(to_device, (target.means, target.log_heights))
            mixture.components = [_moved(component, dtype) for component in target.components]

    def mapped(self, u: Any) -> Any:
        return u if self.centre is None else self.centre + self.forward(u)

    def __call__(
        self, u: Any, index: int, with_density: bool = False, series: bool = False
    ) -> tuple[Any, Any]:
        """Gradient number `index` of each chain, and the log density or None.

        In a `series`, point i is instead chain 0 at gradient number index + i.
        """
        g, density = self.at(to_device(self.mapped(u)), index, with_density, series)
        return self.pulled(g), density

    def pulled(self, g: Any) -> Any:
        return g if self.centre is None else to_device(self.forward.transposed()(g))

    def at(
        self, x: Any, index: int, with_density: bool = False, series: bool = False
    ) -> tuple[Any, Any]:
        """The same, in the target's coordinates."""
        request = {"key": self.key, "index": index, "series": series, "points": x, "density": None}
        if isinstance(self.target, GLMDensity) or self.planner.written:
            kernel = "points" if self.planner.written else "gradients"
            variant = Variant(kernel, self.dtype, target=self.planner.written)
            layout = self.planner.gradients(len(x))
            g, density = launch_gradients(variant, layout, request, self.model, with_density)
        elif isinstance(self.target, ModelDensity):
            g, density = estimate_model(self.target, self.plan, x, index, with_density, series)
        elif isinstance(self.target, DeviceMLP):
            g, density = self.target.estimate(self.plan, x, index, with_density, series)
        else:
            density = self.target.log_density(x) if with_density else None
            g = self.target.gradient(x)
        g = to_device(g, self.dtype)
        if self.target.gradient_noise:
            variant = Variant("gradient_noise", self.dtype)
            layout = self.planner.elementwise(len(x))
            launch(variant, layout, request={**request, "gradient": g}, model=self.model)
        return g, to_device(density, np.float64)


def _moved(normal: GaussianDensity, dtype: type) -> GaussianDensity:
    there = copy(normal)
    there.mean = to_device(normal.mean, dtype)
    there.precision = arguments.moved(normal.precision, dtype)
    return there
