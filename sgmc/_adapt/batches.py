"""Making a Minibatch ready for a target: its control variate, and its rows' probabilities."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sgmc._core.density import Density
from sgmc._core.device import to_host
from sgmc._core.minibatch import Batches, Minibatch, Weighting, alias_table, needs_mode
from sgmc._core.validation import Array
from sgmc._data.design import block_rows
from sgmc._models.custom import records
from sgmc._models.custom.model_density import ModelDensity
from sgmc._models.custom.posterior import NUDGE
from sgmc._models.glm.density import GLMDensity
from sgmc._models.glm.derivatives import predictor_variances
from sgmc._models.glm.regression import weighted

from .curvature import DENSE_LIMIT, LaplaceFit, Mapper
from .row_weights import most_heavy, weigh_rows

# Enough that a row's own direction is seldom missed by all.
DIRECTIONS = 8


def prepare_batches(
    model: Density, minibatch: Minibatch, fit: LaplaceFit | None, mapper: Mapper
) -> Batches:
    assert model.n_rows
    batches = Batches(minibatch.size, minibatch.scheme, model.n_rows, recentre=minibatch.recentre)
    if not needs_mode(minibatch):
        return batches
    if fit is None or fit.expansion is None:
        raise ValueError(
            "Weighted rows and control variates need the posterior's mode, and none was found. "
            "Use a plain Minibatch, or all the data."
        )
    order = minibatch.control_variate
    if order > fit.expansion.order and model.dim <= DENSE_LIMIT:
        raise ValueError(
            "control_variate=2 needs a reliable Hessian at the mode, and this model has none: it "
            "has kinks, is far from quadratic, or is computed in float32. Use control_variate=1."
        )
    if order > fit.expansion.order:
        raise ValueError(
            f"control_variate=2 needs a dense {model.dim:,} x {model.dim:,} Hessian "
            f"({model.dim**2 * 8 / 1e9:.2g} GB), and is offered up to {DENSE_LIMIT:,} parameters. "
            "Use control_variate=1."
        )
    if order and not minibatch.recentre:
        expansion = fit.expansion if order == 2 else replace(fit.expansion, hessian=None)
        batches = replace(batches, expansion=expansion)
    if minibatch.scheme == "weighted":
        weighting = Weighting(fit.metric, order, most_heavy(model.row_arrays()), walled=True)
        batches = weigh_by_noise(model, replace(batches, weighting=weighting), mapper)
    return batches


def weigh_by_noise(model: Density, batches: Batches, mapper: Mapper) -> Batches:
    """Add the table that the batches' `weighting` describes. It draws each row in proportion to the
    whitened size of what the control variate leaves of its score."""
    assert batches.weighting
    if isinstance(model, ModelDensity):
        probabilities, heavy = _weigh_model(model, batches.weighting)
    else:
        assert isinstance(model, GLMDensity)
        probabilities, heavy = _weigh_regression(model, batches.weighting, mapper)
    return replace(batches, alias=alias_table(probabilities), heavy=heavy)


def _weigh_model(model: ModelDensity, weighting: Weighting) -> tuple[Array, Array | None]:
    """Measured either side of the mode along a few directions, which are the same for all rows."""
    metric, centre, order = weighting.metric, weighting.metric.centre, weighting.order or 0
    count = min(model.dim, DIRECTIONS)
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((model.dim, count)))[0].T
    gaps = metric.forward(2 * (model.dim / count) ** 0.5 * axes)

    def size_block(block: list[Any]) -> Array:
        batch = tuple(block)
        at = model.scores(centre, batch)
        total = np.zeros(len(at))
        for gap in gaps:
            bend = (model.scores(centre + NUDGE * gap, batch) - at) / NUDGE if order > 1 else 0
            for side in (1, -1):
                left = model.scores(centre + side * gap, batch) - (order > 0) * at - side * bend
                left = metric.pull(left)
                total += np.einsum("ij,ij->i", left, left)
        return np.sqrt(total)

    size = records.block_rows(model.data, model.dim)
    return weigh_rows(size_block, model.data, size, most=weighting.most_heavy)


def _weigh_regression(
    model: GLMDensity, weighting: Weighting, mapper: Mapper
) -> tuple[Array, Array | None]:
    """Measured two posterior sds either side of the mode, in each predictor.

    For a logistic row and order 2 that is close to curvature times leverage to the power 1.5, but
    it stays right for a row that is flat at the mode, and for every family.
    """
    family, metric, order = model.family, weighting.metric, weighting.order or 0
    variances = predictor_variances(model, metric)

    def size_block(block: list[Any]) -> Array:
        X, y, offset, weights = block
        X = X.astype(float, copy=False)
        spread = np.sqrt(variances(X))
        if model.scale_prior:
            spread = np.stack([spread[0], np.full_like(spread[0], metric.sds[-1])])
        eta = model.predictors(X, offset, metric.centre[None])[:, 0]
        _, scores, curvature = family.terms(y, eta)
        total = np.zeros_like(y, float)
        for k in range(len(eta)):
            bend = partial(_bend_along, curvature, k)
            reach = 2 * spread[k]
            if weighting.walled and family.response != "real" and k < family.predictors:
                # A loose predictor meets an exponential wall first. This is how far it then goes.
                reach = np.log1p(reach + reach * reach / 2)
            for side in (1, -1):
                move = np.zeros_like(eta)
                move[k] = side * reach
                left = family.quick_scores(y, eta + move)
                if order:
                    left -= family.taylor(scores, bend, move) if order > 1 else scores
                left *= spread
                total += np.einsum("ij,ij->j", left, left)
        return to_host(weighted(np.sqrt(total), weights))

    size = block_rows(model.rows.X, family.predictors**2 + model.dim * metric.forward.is_dense)
    return weigh_rows(size_block, model.rows, size, mapper, weighting.most_heavy)


def _bend_along(curvature: Array, k: int, move: Array) -> Array:
    """Each row's curvature times a move that is in predictor k alone."""
    return curvature[:, k] * move[k]
