"""The full passes that measure a regression at a point: its slope, curvature and leverages.

Log densities here may lack the likelihood's constants, and round the kink of a Laplace prior.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from sgmc._adapt.curvature import Local
from sgmc._core.device import on_device
from sgmc._core.metric import LinearMap, Metric
from sgmc._core.minibatch import Expansion
from sgmc._core.validation import Array, Mapper
from sgmc._data.design import Design, Rows, design_of
from sgmc._data.families import LOG_SCALE

from .regression import Regression


def slope_at(model: Regression, x: Array, mapper: Mapper) -> tuple[float, Array]:
    """The log density and its gradient."""
    if on_device(model.rows.X):
        # For sparse rows, the backend has put kernels behind these.
        return model.log_density(x[None], rounded=True)[0], model.gradient(x[None], rounded=True)[0]
    value, gradient = _fold(model, x, mapper)
    prior_value, prior_gradient, _ = model.parameters.expand_prior(x[None], rounded=True)
    return value + prior_value[0], gradient + prior_gradient[0]


def expand_regression(
    model: Regression, metric: Metric, mapper: Mapper, concave: bool = False
) -> Local:
    """At the metric's centre.

    `concave` swaps each term's curvature for one of the right sign, to step by far from the mode.
    """
    likelihood = expand_likelihood(model, metric, mapper, concave)
    prior = expand_prior(model, metric, concave)
    return Local(
        likelihood.value + prior.value,
        likelihood.gradient + prior.gradient,
        likelihood.precision + prior.precision,
        likelihood.expansion,
    )


def expand_likelihood(model: Regression, metric: Metric, mapper: Mapper, concave: bool) -> Local:
    x, spans = metric.centre, _coefficient_spans(model)
    forward, inverse = metric.forward(np.eye(model.dim)), metric.inverse(np.eye(model.dim))
    turn, rest = None, forward.copy()
    # Forming X'WX squares the condition number. Where that would lose a direction, such as the
    # one only the prior pins down between duplicate columns, the rows are whitened first.
    if (np.linalg.norm(forward, axis=0) * np.linalg.norm(inverse, axis=1)).max() > 1e4:
        turn = _lower_root(np.vstack([forward[:, span] for span in spans]))
        for span in spans:
            rest[:, span] = np.linalg.solve(turn, forward[:, span].T).T

    def precision_of(X: Design, scores: Array, bend: Array) -> Array:
        X = X if turn is None else design_of(X.matmul(turn))
        if concave and model.family.scale_name:
            bend = np.abs(bend) * X.beside(np.eye(2))[:, :, None]
            bend[1, 1] += np.abs(scores[1])
        total = np.empty((model.dim, model.dim))
        for a, b in combinations_with_replacement(range(len(spans)), 2):
            total[spans[a], spans[b]] = total[spans[b], spans[a]] = X.sandwich(bend[a, b])
        if model.family.scale_name:
            cross = model.sum_scores(X, bend[:, LOG_SCALE])
            total[model.log_scale], total[:, model.log_scale] = cross, cross.T
        return total

    value, gradient, precision = _fold(model, x, mapper, precision_of)
    precision = rest @ precision @ rest.T
    expansion = Expansion(x, gradient, LinearMap(model.dim, None, inverse, -precision @ inverse.T))
    return Local(value, gradient, precision, expansion)


def expand_prior(model: Regression, metric: Metric, concave: bool) -> Local:
    forward = metric.forward(np.eye(model.dim))
    value, gradient, bend = (
        part[0] for part in model.parameters.expand_prior(metric.centre[None], rounded=True)
    )
    precision = (forward * (np.abs(bend) if concave else -bend)) @ forward.T
    if model.prior.root is not None:
        coupled = forward[:, model.coefficients] @ model.prior.root.T
        precision += (coupled * model.prior.signs) @ coupled.T
    return Local(value, gradient, precision)


def diagonal_precision(model: Regression, x: Array) -> Array:
    """The size of each parameter's own curvature."""
    return diagonal_of_prior(model, x) + diagonal_of_likelihood(model, x)[1]


def diagonal_of_likelihood(model: Regression, x: Array) -> tuple[Array, Array]:
    """The gradient, and the size of each parameter's own curvature."""

    def diagonal_of(X: Design, _: Array, bend: Array) -> Array:
        own = np.stack([np.abs(bend[k, k]) for k in range(len(bend))])
        return model.sum_scores(X.squared(), own[:, None])[0]

    _, gradient, precision = _fold(model, x, map, diagonal_of)
    return gradient, precision


def diagonal_of_prior(model: Regression, x: Array) -> Array:
    total = np.abs(model.parameters.expand_prior(x[None], rounded=True)[2][0])
    if model.prior.root is not None:
        total[model.coefficients] += (model.prior.root.T**2 * model.prior.signs).sum(axis=1)
    return total


def falls(model: Regression, metric: Metric, moves: Array, mapper: Mapper) -> Array:
    """How far the log density falls from the mode with each move, or an estimate from above."""
    spans = _coefficient_spans(model)
    shift = np.max([model.columns.largest_shift(moves[:, span]) for span in spans], axis=0)
    shift = shift / model.sigma(metric.centre) + 2 * np.abs(moves[:, model.log_scale]).sum(axis=1)
    # No row's curvature then grows much faster than exp(shift), so the quadratic holds to this
    # factor and the rows need not be read.
    if shift.max() < 2:
        return 3 * (metric.inverse(moves) ** 2).sum(axis=1) / 2
    points = metric.centre + np.vstack([0 * moves[0], moves])

    def of_block(block: Rows, _: int) -> Array:
        eta = model.eta(block, points).swapaxes(0, 1)
        values = (model.family.terms(block.y, eta[k])[0] for k in range(len(points)))
        return np.array([float(block.weighted(value).sum()) for value in values])

    values = model.rows.fold(of_block, len(points) * model.family.predictors, mapper)
    values = values + model.parameters.expand_prior(points)[0]
    return values[0] - values[1:]


def predictor_variances(model: Regression, metric: Metric) -> Callable[[Design], Array]:
    """From a block of X to the variances of its linear predictors, shaped (predictors, rows).

    Above the dense limit, correlations are left out.
    """
    spans, factor = _coefficient_spans(model), metric.forward.right
    if factor is not None and metric.forward.is_dense:
        roots = [_lower_root(factor[:, span]) for span in spans]
        return lambda X: np.stack([X.squared_norms(root) for root in roots])
    variances = metric.sds[model.coefficients].reshape(len(spans), -1) ** 2
    return lambda X: X.squared().matvec(variances)


def _fold(
    model: Regression,
    x: Array,
    mapper: Mapper,
    more: Callable[[Design, Array, Array], Array] | None = None,
) -> tuple[Any, ...]:
    """The log likelihood, its gradient, and the sum of more(X, scores, negative curvatures)."""

    def of_block(block: Rows, _: int) -> tuple[Any, ...]:
        block = block.in_float64()
        X, terms = block.design, model.family.terms(block.y, model.eta(block, x[None])[:, 0])
        value, scores = map(block.weighted, terms[:2])
        sums = float(value.sum()), model.sum_scores(X, scores[:, None])[0]
        return (*sums, more(X, scores, -block.weighted(terms[2]))) if more else sums

    return model.rows.fold(of_block, model.family.predictors**2, mapper)


def _coefficient_spans(model: Regression) -> list[slice]:
    """The coefficients behind each linear predictor."""
    span, width = model.coefficients, model.rows.X.shape[1]
    return [slice(start, start + width) for start in range(span.start, span.stop, width)]


def _lower_root(factor: Array) -> Array:
    """L with L L' = factor' factor, found without squaring."""
    return np.ascontiguousarray(np.transpose(np.linalg.qr(factor, "r")))
