"""A metric from differences of the gradient about one point, for a density with no known mode."""

import numpy as np

from sgmc._core import Array, Density, Metric, machine

from .curvature import expand_by_differences, lanczos, probe_scales
from .metric_choice import OVERHEAD, cheapest
from .metric_fit import MOST_DIRECTIONS, SINGULAR, metric_of_precision

# Up to this dimension the Hessian takes no more gradients than it does to ask if it is needed.
FEW = 100
# Above this one, its eigenvectors take over two seconds, for which Ctrl-C would have to wait.
MOST_DIM = 2200
# As many matrices of its size are held at once.
MATRICES = 12
# Of a difference, in sds.
WIDTH = 0.1
# The iterations of a default run, over all its chains.
RUN = 4400


def probe_metric(target: Density, x: Array, work: float, guess: Array | float = 0.1) -> Metric:
    """`work` is that of a gradient, and `guess` is at the scales of the coordinates."""
    scaled = Metric.scaled(x, probe_scales(target, x, guess))
    return _curved_metric(target, scaled, work) or scaled


def _curved_metric(target: Density, scaled: Metric, work: float) -> Metric | None:
    """From the Hessian at the centre of a diagonal metric. None unless it is positive definite."""
    dim, x, scale = target.dim, scaled.centre, scaled.sds
    if dim == 1:
        return None
    if dim > FEW:
        ritz = lanczos(target.gradient, x, scale, WIDTH)
        if not ritz.values[0] > SINGULAR * abs(ritz.median):
            return None
        sds = (ritz.values / ritz.median) ** -0.5
        if not _hessian_pays(sds, dim * ritz.shares, work):
            # One that is mostly a single coordinate is a fault of that scale, which draws mend.
            kept = ritz.outlying(ritz.median) & ((ritz.directions**2).max(axis=1) < 0.6)
            return cheapest(x, scale, ritz.directions[kept], sds[kept], work)
    precision = expand_by_differences(target, scaled, WIDTH).precision
    return metric_of_precision(x, precision / scale / scale[:, None], work)


def _hessian_pays(sds: Array, counts: Array, work: float) -> bool:
    """For a density with about `counts` directions of each of these falling sds, of median 1."""
    dim = round(counts.sum())
    if dim > MOST_DIM or MATRICES * 8 * dim**2 > machine.allowance():
        return False
    if counts[np.abs(np.log(sds)) > 0.4].sum() < MOST_DIRECTIONS / 2:
        return False  # the pilot's draws will find so few
    steps = sds[0] * (counts @ sds**-4) ** 0.25
    return bool(2 * dim * work + dim**3 / 3 < RUN * steps * (work + OVERHEAD) / 2)
