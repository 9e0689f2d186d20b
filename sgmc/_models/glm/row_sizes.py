"""How much each row of a regression matters to a minibatch, and to a test on a few rows."""

from functools import partial
from typing import Any

import numpy as np

from sgmc._adapt.row_weights import weigh_rows
from sgmc._core.device import to_host
from sgmc._core.metric import Metric
from sgmc._core.minibatch import Weighting
from sgmc._core.validation import Array, Mapper
from sgmc._data.design import Rows
from sgmc._data.families import LOG_SCALE

from .derivatives import predictor_variances
from .regression import Regression


def row_probabilities(
    model: Regression, weighting: Weighting, mapper: Mapper
) -> tuple[Array, Array | None]:
    """Measured two posterior sds either side of the mode, in each predictor.

    For a logistic row and order 2 that is close to curvature times leverage to the power 1.5, but
    it stays right for a row that is flat at the mode, and for every family.
    """
    family, metric, order = model.family, weighting.metric, weighting.order or 0
    variances = predictor_variances(model, metric)

    def size_block(arrays: list[Any]) -> Array:
        block = Rows(*arrays).in_float64()
        y, spread = block.y, np.sqrt(variances(block.design))
        if family.scale_name:
            spread = np.stack([spread[0], np.full_like(spread[0], metric.sds[model.log_scale][0])])
        eta = model.eta(block, metric.centre[None])[:, 0]
        _, scores, curvature = family.terms(y, eta)
        total = np.zeros_like(y, float)
        for k in range(len(eta)):
            bend = partial(_bend_along, curvature, k)
            reach = 2 * spread[k]
            if weighting.walled and not family.is_continuous and k < family.predictors:
                # A loose predictor meets an exponential wall first. This is how far it then goes.
                reach = np.log1p(reach + reach * reach / 2)
            for side in (1, -1):
                move = np.zeros_like(eta)
                move[k] = side * reach
                left = family.quick_scores(y, eta + move)
                if order:
                    left -= family.taylor(scores, bend, move, LOG_SCALE) if order > 1 else scores
                left *= spread
                total += np.einsum("ij,ij->j", left, left)
        return to_host(block.weighted(np.sqrt(total)))

    per_row = family.predictors**2 + (model.dim if metric.forward.is_dense else 0)
    size = model.rows.design.block_rows(per_row)
    return weigh_rows(size_block, model.rows, size, mapper, weighting.most_heavy)


def _bend_along(curvature: Array, k: int, move: Array) -> Array:
    """Each row's curvature times a move that is in predictor k alone."""
    return curvature[:, k] * move[k]


def row_bounds(model: Regression, metric: Metric, mapper: Mapper, every: int) -> Array:
    """From the sd of each row's predictor under the Laplace approximation."""
    variances = predictor_variances(model, metric)
    rows = model.rows if every == 1 else model.rows.take(np.arange(0, model.n_rows, every))

    def bound_block(block: Rows, _: int) -> list[Array]:
        variance = variances(block.design)[0]
        bounds = model.family.third_derivative * variance * np.sqrt(variance)
        return [block.weighted(bounds)]

    return np.concatenate(rows.fold(bound_block, model.dim, mapper))


def remainder_changes(model: Regression, centre: Array, ends: Array, rows: Array) -> Array:
    block = model.rows.take(rows)
    family, y, eta = model.family, block.y, model.eta(block, np.vstack([centre, ends]))
    anchor, move = eta[:, :1], eta[0, 1:] - eta[0, 0]
    slope, bend = family.scores(y, anchor)[0], family.curvature(y, anchor)[0, 0]
    before, after = family.log_likelihood(y, eta[:, 1:]) - (slope + bend * move / 2) * move
    return block.weighted(before - after)
