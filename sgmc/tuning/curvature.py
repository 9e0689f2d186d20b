"""A target's shape around a point: exact for regressions, and by differences for the rest."""

from collections.abc import Callable, Iterable
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from ..device import beside, to_host
from ..linear import Basis, LinearMap
from ..minibatch import Expansion
from ..targets.base import BaseTarget
from ..targets.data.design import Rows, is_sparse
from ..targets.own.model import Model
from ..targets.regression.glm import GLM, weighted
from ..validation import Array

# Above this dimension nothing of size dim x dim is formed.
DENSE_LIMIT = 1000
LANCZOS_STEPS = 60

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class Local(NamedTuple):
    """The log density, its gradient in x, and its negative Hessian in the basis asked for."""

    value: float
    gradient: Array
    precision: Array
    expansion: Expansion | None = None


class Fit(NamedTuple):
    """The basis is centred on the mode. Only targets with data have an expansion."""

    basis: Basis
    expansion: Expansion | None
    warnings: tuple[str, ...] = ()


def first_order(target: BaseTarget, centre: Array) -> Expansion | None:
    """None for a target that takes no control variate."""
    x = centre[None]
    if isinstance(target, GLM):
        return Expansion(centre, (target._gradient(x) - target._expand_prior(x)[1])[0])
    return Expansion(centre, target._data_gradient(x)[0]) if isinstance(target, Model) else None


def expand_regression(model: GLM, basis: Basis, mapper: Mapper, concave: bool = False) -> Local:
    """One pass over the data, at the basis's centre.

    `concave` swaps each term's curvature for one of the right sign, to step by far from the mode.
    """
    x, family = basis.centre[None], model._family
    forward, inverse = basis.forward(np.eye(model.dim)), basis.inverse(np.eye(model.dim))
    # Forming X'WX squares the condition number. Where that would lose a direction, such as the
    # one only the prior pins down between duplicate columns, the rows are whitened first.
    rotate = (np.linalg.norm(forward, axis=0) * np.linalg.norm(inverse, axis=1)).max() > 1e4
    spans = predictor_spans(model)

    def sum_block(block: Rows, _: int) -> tuple[float, Array, Array]:
        X, y, offset, weights = block
        X = X.astype(float, copy=False)
        eta = model._predictors(X, offset, x)
        scores = weighted(family.scores(y, eta), weights)
        bend = -weighted(family.curvature(y, eta), weights)[:, :, 0]
        if concave and model._scale_prior:
            bend = np.abs(bend) * beside(X, np.eye(2))[:, :, None]
            bend[1, 1] += np.abs(scores[1, 0])
        designs = predictor_designs(model, X)
        if rotate:
            turn = beside(X, forward)
            designs = [D @ turn[:, span].T for D, span in zip(designs, spans, strict=True)]
        total = np.zeros((model.dim, model.dim))
        for a, b in combinations_with_replacement(range(len(spans)), 2):
            gram = to_host(_gram(designs[a], bend[a, b], designs[b]))
            first, second = (slice(None), slice(None)) if rotate else (spans[a], spans[b])
            total[first, second] += gram
            if a != b:
                total[second, first] += gram.T
        value = float(weighted(family.log_likelihood(y, eta), weights).sum())
        return value, model._gather(X, scores)[0], total

    value, gradient, precision = model._rows.fold(sum_block, len(spans) ** 2, mapper)
    if not rotate:
        precision = forward @ precision @ forward.T
    hessian = LinearMap(model.dim, None, inverse, -precision @ inverse.T)
    expansion = Expansion(basis.centre, gradient, hessian)

    prior_value, prior_gradient, curvature = (part[0] for part in model._expand_prior(x, True))
    precision = precision + (forward * (np.abs(curvature) if concave else -curvature)) @ forward.T
    if model._prior.root is not None:
        coupled = forward[:, : model._n_coefficients] @ model._prior.root.T
        precision += coupled @ coupled.T
    return Local(value + prior_value, gradient + prior_gradient, precision, expansion)


def predictor_spans(model: GLM) -> list[slice]:
    """The parameters behind each of a family's predictors."""
    width = model._rows.X.shape[1]
    return [slice(start, start + width) for start in range(0, model.dim, width)]


def predictor_designs(model: GLM, X: Any) -> list[Any]:
    ones = [beside(X, np.ones((X.shape[0], 1)))] if model._scale_prior else []
    return [X] * model._family.predictors + ones


def _gram(left: Any, weights: Array, right: Any) -> Array:
    if left is right and not is_sparse(left) and weights.min() >= 0:
        # NumPy spots a product with the transpose, and does half the work.
        rooted = left * np.sqrt(weights)[:, None]
        return rooted.T @ rooted
    product = left.T @ (right * weights[:, None])
    return product.toarray() if is_sparse(product) else product


def diagonal_precision(model: GLM, x: Array) -> Array:
    """The size of each parameter's own curvature."""
    total = np.abs(model._expand_prior(x[None], True)[2][0])
    if model._prior.root is not None:
        total[: model._n_coefficients] += (model._prior.root**2).sum(axis=0)
    spans = predictor_spans(model)

    def sum_block(block: Rows, _: int) -> Array:
        X, y, offset, weights = block
        bend = weighted(model._family.curvature(y, model._predictors(X, offset, x[None])), weights)
        designs = enumerate(predictor_designs(model, X))
        return np.concatenate([to_host(np.abs(bend[k, k, 0]) @ (D * D)) for k, D in designs])

    return total + model._rows.fold(sum_block, len(spans) ** 2)


def expand_by_differences(target: BaseTarget, basis: Basis, width: float = 1e-3) -> Local:
    x, moves = basis.centre[None], width * basis.forward(np.eye(target.dim))
    change = basis.pull(target._gradient(x - moves) - target._gradient(x + moves)) / (2 * width)
    value = target._log_density(x)[0] if target._has_log_density else np.nan
    return Local(value, target._gradient(x)[0], (change + change.T) / 2)


def probe_scales(target: BaseTarget, x: Array) -> Array:
    """For each coordinate, the distance over which the log density bends by about 1."""
    if target.dim > DENSE_LIMIT:
        return np.ones(target.dim)
    slope, scale = np.abs(target._gradient(x[None])[0]), np.full(target.dim, 0.1)
    for _ in range(12):
        moves = np.diag(scale)
        bend = (
            np.abs(np.diag(target._gradient(x + moves) - target._gradient(x - moves))) * scale / 2
        )
        factor = np.where(np.isfinite(bend), np.clip(bend**-0.25, 0.1, 10), 0.1)
        # On a straight slope, looking ever further would call the caller's function at wild points.
        factor = np.minimum(factor, np.maximum(1, 10 / (slope * scale)))
        scale = scale * factor
        if np.abs(np.log(factor)).max() < 0.2:
            break
    return scale


def whitening(precision: Array) -> tuple[Array, Array]:
    """The factor that whitens a precision matrix, and the eigenvalues of its correlation form.

    The symmetric root keeps each new coordinate as close as it can to the old one.
    """
    scale = np.abs(np.diag(precision))
    scale = np.where(scale > 0, scale, 1) ** -0.5
    scaled = precision * scale * scale[:, None]
    values, vectors = np.linalg.eigh(scaled)
    sizes = np.maximum(np.abs(values), 1e-15 * max(1, values[-1]))
    return (vectors / np.sqrt(sizes)) @ vectors.T * scale, values


def stretched_basis(
    gradient: Callable[[Array], Array], x: Array, scale: Array
) -> tuple[Basis, Array, Array]:
    """A diagonal basis with its worst directions put right, and their curvatures and selves."""

    def bend(v: Array) -> Array:
        down, up = gradient(x + np.outer([-1e-2, 1e-2], scale * v))
        return scale * (down - up) / 2e-2

    values, directions = _extreme_eigenpairs(bend, len(x))
    sds = np.maximum(np.abs(values), 1e-12) ** -0.5
    return Basis.stretched(x, scale, directions, sds), values, directions


def _extreme_eigenpairs(apply: Callable[[Array], Array], dim: int) -> tuple[Array, Array]:
    """The eigenpairs far from 1 that a fixed number of Lanczos steps has settled.

    ARPACK would run until all that were asked for converge, which has no bound on its passes.
    """
    vectors: list[Array] = []
    images: list[Array] = []
    v = np.random.default_rng(0).standard_normal(dim)
    while len(vectors) < LANCZOS_STEPS and np.linalg.norm(v) > 1e-9:
        vectors.append(v / np.linalg.norm(v))
        images.append(v := apply(vectors[-1]))
        known = np.array(vectors)
        for _ in range(2):
            v = v - (known @ v) @ known
    values, mixes = np.linalg.eigh(known @ np.array(images).T)
    directions = mixes.T @ known
    residual = np.linalg.norm(mixes.T @ np.array(images) - values[:, None] * directions, axis=1)
    chosen = (residual**2 < 0.1 * np.abs(values) + 1e-6) & ((values < 0.3) | (values > 3))
    chosen[[0, -1]] = True
    return values[chosen], directions[chosen]
