"""Finding the mode, and the metric that whitens the density there."""

from functools import partial

from sgmc._core.density import Density
from sgmc._core.metric import Metric
from sgmc._core.minibatch import Minibatch, needs_mode
from sgmc._core.validation import Array
from sgmc._models.custom.mode import check_proper, search
from sgmc._models.custom.model_density import ModelDensity
from sgmc._models.glm.density import GLMDensity
from sgmc._models.glm.mode import regression_mode

from .curvature import LaplaceFit, Mapper, expand_by_differences, probe_scales
from .newton import NEAR, newton

# A full gradient of less work than this makes exact HMC quick, so nothing else is tried.
SMALL_WORK = 2e5


def fit_for_tuning(
    target: Density, mapper: Mapper, minibatch: Minibatch | int | None, starts: Array | None
) -> LaplaceFit | None:
    """The mode, where it is worth finding and a fair summary of the posterior."""
    if isinstance(target, ModelDensity):
        # The caller's likelihood may have any shape. Where all the data is cheap, assume none.
        if minibatch is None and target.work(None) <= SMALL_WORK:
            check_proper(target, starts)
            return None
        fit, shared = search(target, starts, NEAR)
        return None if shared and not needs_mode(minibatch) else fit
    return find_mode(target, mapper) if isinstance(target, GLMDensity) else None


def find_mode(target: Density, mapper: Mapper, tolerance: float = NEAR) -> LaplaceFit | None:
    """None if there is no mode to be found. Raises if a flat prior leaves no posterior."""
    if isinstance(target, ModelDensity):
        return search(target, None, tolerance).fit
    if not isinstance(target, GLMDensity):
        start = target.start()
        metric = Metric.scaled(start, probe_scales(target, start))
        expand = partial(expand_by_differences, target)
        return newton(metric, expand, lambda x: target.log_density(x[None])[0], tolerance)
    return regression_mode(target, mapper, tolerance)
