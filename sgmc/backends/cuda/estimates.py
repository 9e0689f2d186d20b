"""Gradients at points on the device, for the staged loops and for `Backend.gradients`."""

from typing import Any

import numpy as np

from ...device import to_device
from ...plan import Plan
from ...targets.analytic import Gaussian
from ...targets.base import BaseTarget
from ...targets.glm import GLM
from ...targets.model import Model
from . import arguments
from .arguments import Struct
from .callbacks import estimate_model
from .launch import launch, launch_gradients
from .layout import Planner
from .network import DeviceMLP
from .source import Variant


class Estimator:
    """`model` is the target's struct. Points are rows in the plan's basis."""

    def __init__(
        self, target: BaseTarget, model: Struct, plan: Plan, dtype: type, planner: Planner
    ) -> None:
        self.target, self.model, self.dtype, self.planner = target, model, dtype, planner
        self.plan, self.key, self.centre = plan, plan.key, None
        if plan.basis:
            self.centre = to_device(plan.basis.centre, dtype)
            self.forward = arguments.moved(plan.basis.forward, dtype)
        if isinstance(target, Gaussian):
            self.mean = to_device(target.mean, dtype)
            self.precision = arguments.moved(target._precision, dtype)

    def mapped(self, u: Any) -> Any:
        return u if self.centre is None else self.centre + self.forward(u)

    def __call__(
        self, u: Any, index: int, with_density: bool = False, series: bool = False
    ) -> tuple[Any, Any]:
        """Gradient number `index` of each chain, and the log density or None.

        In a `series`, point i is instead chain 0 at gradient number index + i.
        """
        x = to_device(self.mapped(u))
        request = {"key": self.key, "index": index, "series": series, "points": x, "density": None}
        if isinstance(self.target, GLM) or self.planner.written:
            kernel = "points" if self.planner.written else "gradients"
            variant = Variant(kernel, self.dtype, target=self.planner.written)
            layout = self.planner.gradients(len(x))
            g, density = launch_gradients(variant, layout, request, self.model, with_density)
        elif isinstance(self.target, Model):
            g, density = estimate_model(self.target, self.plan, x, index, with_density, series)
        elif isinstance(self.target, DeviceMLP):
            g, density = self.target.estimate(self.plan, x, index, with_density, series)
        elif isinstance(self.target, Gaussian):
            gap = self.mean - x
            g = self.precision(gap)
            density = (gap * g).sum(axis=1, dtype=float) / -2 if with_density else None
        else:
            density = self.target._log_density(x) if with_density else None
            g = self.target._gradient(x)
        g = to_device(g, self.dtype)
        if self.target.gradient_noise:
            variant, layout = (
                Variant("gradient_noise", self.dtype),
                self.planner.elementwise(len(x)),
            )
            launch(variant, layout, request={**request, "gradient": g}, model=self.model)
        if self.centre is not None:
            g = to_device(self.forward.transposed()(g))
        return g, to_device(density, np.float64)
