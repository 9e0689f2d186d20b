"""The mode and the Laplace approximation, as a baseline for the samplers."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sgmc._adapt.abilities import HasLaplace
from sgmc._adapt.curvature import DENSE_LIMIT, expand_by_differences, probe_scales
from sgmc._adapt.optimisation import EXACT, newton
from sgmc._core import Array, BaseTarget, Metric
from sgmc._core.device import require_current
from sgmc._core.errors import warn

from .c_target import check_target


@dataclass(frozen=True, eq=False)
class LaplaceApproximation:
    """The normal density with the posterior's mode and its curvature there."""

    names: tuple[str, ...]
    mode: Array
    cov: Array

    @property
    def sd(self) -> Array:
        return np.sqrt(np.diag(self.cov))


def laplace(target: BaseTarget) -> LaplaceApproximation:
    """Find the mode by Newton's method. It is fast, and wrong wherever the posterior is skewed.

    A bounded parameter, such as a scale, is fitted as its log or logit, and its mode and
    covariance are carried back to first order.
    """
    density = check_target(target)
    require_current("The data", *density.row_arrays())
    if density.dim > DENSE_LIMIT:
        raise ValueError(
            f"laplace forms a dense covariance, and is offered up to {DENSE_LIMIT:,} parameters. "
            f"This target has {density.dim:,}. Use sample instead."
        )
    if isinstance(density, HasLaplace) and density.has_kinked_prior:
        raise ValueError("A Laplace prior has a kink, so there is no curvature at the mode to use.")
    with np.errstate(all="ignore"):
        start = density.start()
        density.check_start(start[None], thorough=True)
        if isinstance(density, HasLaplace):
            fit = density.laplace(map, EXACT)
        else:
            metric = Metric.scaled(start, probe_scales(density, start))
            expand = partial(expand_by_differences, density)
            fit = newton(metric, expand, lambda x: density.log_density(x[None])[0], EXACT)
    if fit is None:
        raise ValueError("Newton's method found no mode. The density may have none; try sample.")
    for message in fit.warnings:
        warn(message)
    mode, factor = fit.metric.centre, fit.metric.forward(np.eye(density.dim))
    if density.bounds:
        mode, factor = density.bounds.constrain(mode), factor * density.bounds.jacobian(mode)
    return LaplaceApproximation(density.names, mode, factor.T @ factor)
