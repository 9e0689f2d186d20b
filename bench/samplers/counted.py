"""A PyMC model as one compiled function of one vector, which counts the points that it is asked."""

import numpy as np
import pymc as pm
import pytensor


class CountedDensity:
    """The log density in unconstrained coordinates, moved so that zero is the initial point.

    The last point is remembered, so that its density and its gradient together count once.
    """

    def __init__(self, model: pm.Model) -> None:
        start = model.initial_point(random_seed=0)
        (log_density,), vector = pm.pytensorf.join_nonshared_inputs(
            start, [model.logp()], model.value_vars
        )
        log_density = pm.pytensorf.rewrite_pregrad(log_density)
        outputs = [log_density, pytensor.grad(log_density, vector)]
        self.compiled = pm.compile([vector], outputs, mode="NUMBA").vm.jit_fn
        self.origin = np.concatenate([start[value.name].ravel() for value in model.value_vars])
        self.dim = len(self.origin)
        self.reset()

    def reset(self) -> None:
        self.calls, self.last_point = 0, b""

    def both(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        point = x.tobytes()
        if point != self.last_point:
            value, gradient = self.compiled(self.origin + x)
            self.calls, self.last_point = self.calls + 1, point
            self.last_result = float(value), gradient
        return self.last_result

    def log_density(self, x: np.ndarray) -> float:
        return self.both(x)[0]

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return self.both(x)[1]
