"""The mode and the Laplace approximation, as a baseline for the samplers."""

from dataclasses import dataclass

import numpy as np

from sgmc._adapt.curvature import DENSE_LIMIT
from sgmc._adapt.mode import find_mode
from sgmc._adapt.newton import EXACT
from sgmc._core.errors import warn
from sgmc._core.priors import Kind
from sgmc._core.target import BaseTarget
from sgmc._core.validation import Array
from sgmc._models.custom.model_density import ModelDensity
from sgmc._models.glm.density import GLMDensity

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
    if density.dim > DENSE_LIMIT:
        raise ValueError(
            f"laplace forms a dense covariance, and is offered up to {DENSE_LIMIT:,} parameters. "
            f"This target has {density.dim:,}. Use sample instead."
        )
    priors = [density.prior] if isinstance(density, GLMDensity) else []
    priors += (
        [prior for _, prior in density.prior.terms] if isinstance(density, ModelDensity) else []
    )
    if any(prior.kind == Kind.LAPLACE for prior in priors):
        raise ValueError("A Laplace prior has a kink, so there is no curvature at the mode to use.")
    with np.errstate(all="ignore"):
        density.check_start(density.start()[None], thorough=True)
        fit = find_mode(density, map, EXACT)
    if fit is None:
        raise ValueError("Newton's method found no mode. The density may have none; try sample.")
    for message in fit.warnings:
        warn(message)
    mode, factor = fit.metric.centre, fit.metric.forward(np.eye(density.dim))
    if density.bounds:
        mode, factor = density.bounds.constrain(mode), factor * density.bounds.slope(mode)
    return LaplaceApproximation(density.names, mode, factor.T @ factor)
