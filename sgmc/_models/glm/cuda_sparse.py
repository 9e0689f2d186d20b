"""The passes that a sparse regression's search for its mode repeats hundreds of times."""

import numpy as np

from sgmc._core.device import to_device
from sgmc._core.validation import Array
from sgmc._engine.backends.cuda import arguments
from sgmc._engine.backends.cuda.estimates import Estimator
from sgmc._engine.backends.cuda.layout import Planner
from sgmc._engine.dynamics import Langevin
from sgmc._engine.plan import Plan

from .density import GLMDensity


class SparseGLM(GLMDensity):
    """Takes densities and gradients from the kernel, which reads only the stored entries."""

    def __init__(self, moved: GLMDensity, multiprocessors: int) -> None:
        vars(self).update(vars(moved))
        plan = Plan(Langevin(1.0, 1.0), 0, moved.limit())
        planner = Planner(moved, np.float64, plan, multiprocessors)
        model = arguments.regression(moved, np.float64)
        self._estimator = Estimator(moved, model, plan, np.float64, planner)
        self._constant: float | None = None

    def log_density(self, x: Array, rounded: bool = False) -> Array:
        if self._constant is None:
            # The kernel drops constants, and its values must compare with the other passes'.
            start = self.start()[None]
            self._constant = (super().log_density(start) - self._evaluate(start, False)[0])[0]
        return self._evaluate(x, rounded)[0] + self._constant

    def gradient(self, x: Array, rounded: bool = False) -> Array:
        return self._evaluate(x, rounded)[1]

    def _evaluate(self, x: Array, rounded: bool) -> tuple[Array, Array]:
        gradient, value = (a.get() for a in self._estimator(to_device(x, np.float64), 0, True))
        if not rounded:
            return value, gradient
        smooth, exact = self.expand_prior(x, True), self.expand_prior(x)
        return value + (smooth[0] - exact[0]), gradient + (smooth[1] - exact[1])
