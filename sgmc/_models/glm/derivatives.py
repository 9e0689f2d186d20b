"""The full passes that measure a regression about a point: its gradient and curvature, and how
far the posterior lets each row's predictors move.

Log densities here may lack the likelihood's constants, and round the kink of a Laplace prior.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sgmc import _native
from sgmc._adapt.curvature import Local
from sgmc._core import Array, Expansion, LinearMap, Mapper, Metric
from sgmc._core.device import beside, on_device
from sgmc._data.chunked import fold
from sgmc._data.design import Design, Rows, design_of
from sgmc._data.families import LOG_SCALE

from .regression import Regression
from .row_curvature import Curvature, RowTerms, row_terms


def value_and_gradient(model: Regression, x: Array, mapper: Mapper) -> tuple[float, Array]:
    """The log density and its gradient."""
    if on_device(model.rows.X):
        # For sparse rows, the backend has put kernels behind these.
        return model.log_density(x[None], rounded=True)[0], model.gradient(x[None], rounded=True)[0]
    if _is_compiled(model):
        value, gradient = _expand_rows(model, x, mapper, with_hessian=False)
    else:
        value, gradient = sum_rows(model, x, mapper)
    prior_value, prior_gradient, _ = rounded_prior(model, x)
    return value + prior_value, gradient + prior_gradient


def rounded_prior(model: Regression, x: Array) -> list[Any]:
    """The log prior at one point, its gradient, and the curvature of its independent terms."""
    return [part[0] for part in model.parameters.expand_prior(x[None], rounded=True)]


def expand_regression(
    model: Regression, metric: Metric, mapper: Mapper, *, concave: bool = False
) -> Local:
    """At the metric's centre.

    `concave` swaps each term's curvature for one of the right sign, to step by far from the mode.
    """
    data = expand_likelihood(model, metric, mapper, concave=concave)
    prior = expand_log_prior(model, metric, concave=concave)
    value, gradient = data.value + prior.value, data.gradient + prior.gradient
    return Local(value, gradient, data.precision + prior.precision, data.expansion)


def expand_likelihood(model: Regression, metric: Metric, mapper: Mapper, *, concave: bool) -> Local:
    x, spans = metric.centre, _coefficient_spans(model)
    forward, inverse = metric.forward(np.eye(model.dim)), metric.inverse(np.eye(model.dim))
    whitener, remaining = None, forward.copy()
    # Forming X'WX squares the condition number. Where that would lose a direction, such as the
    # one only the prior pins down between duplicate columns, the rows are whitened first.
    if (np.linalg.norm(forward, axis=0) * np.linalg.norm(inverse, axis=1)).max() > 1e4:
        whitener = lower_root(np.vstack([forward[:, span] for span in spans]))
        for span in spans:
            remaining[:, span] = np.linalg.solve(whitener, forward[:, span].T).T

    value, gradient, precision = dense_precision(model, x, mapper, whitener, concave=concave)
    precision = remaining @ precision @ remaining.T
    expansion = Expansion(x, gradient, LinearMap(model.dim, None, inverse, -precision @ inverse.T))
    return Local(value, gradient, precision, expansion)


def dense_precision(
    model: Regression, x: Array, mapper: Mapper, whitener: Array | None = None, *, concave: bool
) -> tuple[Any, ...]:
    """The log likelihood, its gradient, and its negative Hessian for the design X @ whitener."""
    if _is_compiled(model) and whitener is None and not (concave and model.family.scale_name):
        return _expand_rows(model, x, mapper, with_hessian=True)

    def precision_of(X: Design, terms: RowTerms) -> Array:
        X = X if whitener is None else design_of(X.matmul(whitener))
        curvature = curvature_of(model, terms, concave=concave)
        coefficients = curvature.sandwich(X, model.family.predictors)
        if not model.family.scale_name:
            return coefficients
        total = np.empty((model.dim, model.dim))
        cross = model.sum_scores(X, curvature.values[:, LOG_SCALE])
        total[model.coefficients, model.coefficients] = coefficients
        total[model.log_scale], total[:, model.log_scale] = cross, cross.T
        return total

    return sum_rows(model, x, mapper, precision_of)


def curvature_of(model: Regression, terms: RowTerms, *, concave: bool) -> Curvature:
    """Only a family with a scale can have curvature of the wrong sign."""
    if not (concave and model.family.scale_name):
        return terms.curvature
    values = np.abs(terms.curvature.values) * beside(terms.scores, np.eye(2))[:, :, None]
    values[1, 1] += np.abs(terms.scores[1])
    return Curvature(values)


def expand_log_prior(model: Regression, metric: Metric, *, concave: bool) -> Local:
    forward = metric.forward(np.eye(model.dim))
    value, gradient, curvature = rounded_prior(model, metric.centre)
    precision = (forward * (np.abs(curvature) if concave else -curvature)) @ forward.T
    if model.prior.root is not None:
        coupled = forward[:, model.coefficients] @ model.prior.root.T
        precision += (coupled * model.prior.signs) @ coupled.T
    return Local(value, gradient, precision)


def diagonals(model: Regression, x: Array) -> tuple[Array, Array, Array]:
    """The log likelihood's gradient, and the size of each parameter's own curvature in the log
    likelihood and in the log prior."""

    def diagonal_of(X: Design, terms: RowTerms) -> Array:
        own = np.stack([np.abs(terms.curvature.entry(k, k)) for k in range(len(terms.scores))])
        return model.sum_scores(X.squared(), own[:, None])[0]

    _, gradient, data = sum_rows(model, x, map, diagonal_of)
    prior = np.abs(rounded_prior(model, x)[2])
    if model.prior.root is not None:
        prior[model.coefficients] += (model.prior.root.T**2 * model.prior.signs).sum(axis=1)
    return gradient, data, prior


def falls(model: Regression, metric: Metric, moves: Array, mapper: Mapper) -> Array:
    """How far the log density falls from the mode with each move, or an estimate from above."""
    # A bound on how far each move takes any row's predictor.
    columns, parts = model.columns, (moves[:, span] for span in _coefficient_spans(model))
    shift = np.max([np.abs(b @ columns.mean) + np.abs(b) @ columns.reach for b in parts], axis=0)
    shift = shift / model.sigma(metric.centre) + 2 * np.abs(moves[:, model.log_scale]).sum(axis=1)
    # No row's curvature then grows much faster than exp(shift), so the quadratic holds to this
    # factor and the rows need not be read.
    if shift.max() < 2:
        return 3 * (metric.inverse(moves) ** 2).sum(axis=1) / 2
    points = metric.centre + np.vstack([0 * moves[0], moves])

    def of_block(block: Rows, _: int) -> Array:
        eta = model.eta(block, points).swapaxes(0, 1)
        values = (row_terms(model.family, block.y, eta[k]).values for k in range(len(points)))
        return np.array([float(block.weighted(value).sum()) for value in values])

    values = model.rows.fold(of_block, len(points) * model.family.predictors, mapper)
    values = values + model.parameters.expand_prior(points)[0]
    return values[0] - values[1:]


def predictor_variances(model: Regression, metric: Metric) -> Callable[[Design], Array]:
    """From a block of X to the variances of its linear predictors, shaped (predictors, rows).

    Correlations are left out, unless the metric is dense or an arrow.
    """
    spans, factor = _coefficient_spans(model), metric.forward.right
    if factor is not None and metric.forward.is_dense:
        roots = [lower_root(factor[:, span]) for span in spans]
        return lambda X: np.stack([X.squared_norms(root) for root in roots])
    if metric.forward.hub is not None:
        return _arrow_variances(metric.forward.without_hub(), *spans)
    variances = metric.sds[model.coefficients].reshape(len(spans), -1) ** 2
    return lambda X: X.squared().matvec(variances)


def _arrow_variances(forward: LinearMap, span: slice) -> Callable[[Design], Array]:
    """A row x is pulled to x * diagonal + (x @ right') @ left', whose square is expanded here."""
    diagonal, left, right = forward.diagonal, forward.left, forward.right
    assert diagonal is not None and left is not None and right is not None
    mixed = 2 * diagonal[:, None] * left + right.T @ (left.T @ left)
    first, second = np.ascontiguousarray(right.T[span]), mixed[span]

    def variances(X: Design) -> Array:
        products = np.einsum("ij,ij->i", X.matmul(first), X.matmul(second))
        return np.maximum(products + X.squared().matvec(diagonal[None, span] ** 2), 0)

    return variances


def sum_rows(
    model: Regression,
    x: Array,
    mapper: Mapper,
    more: Callable[[Design, RowTerms], Any] | None = None,
) -> tuple[Any, ...]:
    """The log likelihood, its gradient, and the sum of more(X, terms) over the blocks."""

    def of_block(block: Rows, _: int) -> tuple[Any, ...]:
        block = block.in_float64()
        X, eta = block.design, model.eta(block, x[None])[:, 0]
        terms = row_terms(model.family, block.y, eta, block.weights)
        sums = float(terms.values.sum()), model.sum_scores(X, terms.scores[:, None])[0]
        return (*sums, more(X, terms)) if more else sums

    # Each row has a few numbers for each predictor.
    return model.rows.fold(
        of_block, model.family.predictors * min(model.family.predictors, 8), mapper
    )


def _is_compiled(model: Regression) -> bool:
    """The compiled pass has one linear predictor, whose coefficients come first."""
    fits = not model.family.is_multiclass and model.coefficients.start == 0
    return fits and model.rows.design.is_compiled


def _expand_rows(
    model: Regression, x: Array, mapper: Mapper, *, with_hessian: bool
) -> tuple[Any, ...]:
    """As `sum_rows`, with the negative Hessian as its third sum, in one read of each row."""
    family = model.family

    def of_block(block: list[Array], _: int) -> tuple[Any, ...]:
        return _native.kernels().expand_rows(*block, family, x, with_hessian)

    return fold(of_block, model.rows, model.rows.design.pass_rows(), mapper)


def _coefficient_spans(model: Regression) -> list[slice]:
    """The coefficients behind each linear predictor."""
    span, width = model.coefficients, model.rows.X.shape[1]
    return [slice(start, start + width) for start in range(span.start, span.stop, width)]


def lower_root(factor: Array) -> Array:
    """L with L L' = factor' factor, found without squaring."""
    is_upper = len(factor) > 1 and not np.tril(factor, -1).any()
    upper = factor[: factor.shape[1]] if is_upper else np.linalg.qr(factor, "r")
    return np.ascontiguousarray(np.transpose(upper))
