"""Each row's remainder after the second-order expansion, and a bound on how it can change."""

from itertools import combinations

import numpy as np

from sgmc._core import Array, Mapper, Weighting
from sgmc._data.design import Rows
from sgmc._engine.metropolis import RowBounds

from .derivatives import lower_root
from .regression import Regression
from .third_derivatives import BOUNDS, Neighbourhood

# A bound this large sends every step to all the rows, and still leaves the sum of bounds finite.
ENDLESS = 1e100


def row_bounds(
    model: Regression, weighting: Weighting, mapper: Mapper, every: int = 1
) -> RowBounds:
    """From the sds of each row's predictors under the Laplace approximation."""
    family, metric, radius = model.family, weighting.metric, weighting.radius
    forward = metric.forward(np.eye(model.dim))
    own = np.hsplit(forward[:, model.coefficients], family.predictors)
    roots = [lower_root(later - first) for first, later in combinations([0 * own[0], *own], 2)]
    scale_sd, sigma = float(np.linalg.norm(forward[:, model.log_scale])), model.sigma(metric.centre)
    rows = model.rows if every == 1 else model.rows.take(np.arange(0, model.n_rows, every))
    beta = metric.centre[model.coefficients]
    per_row = max(model.dim, len(roots))
    is_one_read = rows.design.is_compiled and family.predictors == 1
    size = rows.design.pass_rows() if is_one_read else rows.design.block_rows(per_row)
    found = RowBounds(np.empty(len(rows.y)), np.empty(len(rows.y), np.float32))

    def eta_and_variances(block: Rows) -> tuple[Array, Array]:
        if family.predictors > 1:
            variances = np.stack([block.design.squared_norms(root) for root in roots])
            return model.eta(block, metric.centre[None]), variances
        linear, variance = block.design.project(beta, roots[0])
        eta = model.with_offset_and_scale(linear[None, None], block.offset, metric.centre[None])
        return eta, variance[None]

    @np.errstate(over="ignore", invalid="ignore")
    def bound_block(first: int) -> None:
        span = slice(first, first + size)
        block = rows.take(span)
        (eta, variances), y = eta_and_variances(block), block.y.astype(float, copy=False)
        sd = np.sqrt(variances.max(axis=0))
        if radius is None:
            assert family.third_derivative
            bounds = family.third_derivative * variances[0] * sd
        else:
            near = Neighbourhood(y, eta[:, 0], variances, sd, scale_sd, radius)
            bounds = np.fmin(BOUNDS[type(family)](family, near), ENDLESS)
        found.each[span] = block.weighted(bounds)
        np.maximum(sd / sigma, scale_sd, out=found.sds[span])

    list(mapper(bound_block, range(0, len(rows.y), size)))
    return found


def remainder_changes(model: Regression, centre: Array, ends: Array, rows: Array) -> Array:
    block = model.rows.take(rows)
    family, y, eta = model.family, block.y, model.eta(block, np.vstack([centre, ends]))
    anchor, moves = eta[:, 0], eta[:, 1:] - eta[:, :1]
    slopes = np.einsum("jki,kei->jei", family.curvature(y, anchor), moves) / 2
    expansion = ((family.scores(y, anchor)[:, None] + slopes) * moves).sum(axis=0)
    before, after = family.log_likelihood(y, eta[:, 1:]) - expansion
    return block.weighted(before - after)
