"""Making a Minibatch ready for a regression: its control variate, and its rows' probabilities."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..device import beside, to_host
from ..linear import Basis
from ..minibatch import Batches, Minibatch, alias_table
from ..targets.design import blocks
from ..targets.glm import GLM, weighted
from ..validation import Array
from .curvature import DENSE_LIMIT, Mapper, predictor_designs, predictor_spans
from .mode import Fit

# The share of draws that is uniform. A row that adds no noise near the mode may do so further out.
UNIFORM_SHARE = 0.1


def prepare_batches(model: GLM, minibatch: Minibatch, fit: Fit | None, mapper: Mapper) -> Batches:
    batches = Batches(minibatch.size, minibatch.scheme, model.n_rows, recentre=minibatch.recentre)
    if not minibatch.needs_mode:
        return batches
    if fit is None or fit.expansion is None:
        raise ValueError(
            "Weighted rows and control variates need the posterior's mode, and none was found. "
            "Use a plain Minibatch, or all the data."
        )
    order = minibatch.control_variate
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
        batches = replace(batches, alias=alias_table(row_probabilities(model, fit, order, mapper)))
    return batches


def row_probabilities(model: GLM, fit: Fit, order: int, mapper: Mapper) -> Array:
    """In proportion to the whitened size of what the control variate leaves of each row's score.

    That is measured two posterior sds either side of the mode, in each predictor. For a logistic
    row and order 2 it is close to curvature times leverage to the power 1.5, but it stays right
    for a row that is flat at the mode, and for every family.
    """
    family, spans, basis = model._family, predictor_spans(model), fit.basis

    def size_block(rows: slice) -> Array:
        X, y, offset, weights = model._rows.take(rows)
        eta = model._predictors(X, offset, basis.centre[None])[:, 0]
        spread = np.sqrt(predictor_variances(model, basis, X))
        scores, curvature = family.scores(y, eta), family.curvature(y, eta)
        total = np.zeros_like(y, float)
        for k in range(len(spans)):
            for move in (2 * spread[k], -2 * spread[k]):
                moved = eta.copy()
                moved[k] += move
                left = family.scores(y, moved) - (order > 0) * scores
                left -= (order > 1) * curvature[:, k] * move
                total += ((left * spread) ** 2).sum(axis=0)
        return to_host(weighted(np.sqrt(total), weights))

    per_row = len(spans) ** 2 + model.dim * basis.forward.is_dense
    size = np.concatenate(list(mapper(size_block, blocks(model._rows.X, per_row))))
    # No row gains from being drawn more than once a batch, so none may crowd out the rest.
    size = np.minimum(np.nan_to_num(size, nan=1e3), 1e3) + 1e-300
    size *= (1 - UNIFORM_SHARE) / size.sum()
    return np.add(size, UNIFORM_SHARE / len(size), out=size)


def predictor_variances(model: GLM, basis: Basis, X: Any) -> Array:
    """Shaped (predictors, rows). Above the dense limit, correlations are left out."""
    variances = []
    for design, span in zip(predictor_designs(model, X), predictor_spans(model), strict=True):
        if basis.forward.is_dense:
            assert basis.forward.right is not None
            whitened = design @ beside(design, basis.forward.right[:, span].T)
            variances.append(np.einsum("ij,ij->i", whitened, whitened))
        else:
            variances.append((design * design) @ beside(design, basis.sds[span] ** 2))
    return np.stack(variances)
