"""The mode of a regression, in as few passes over its data as will do, and what shows there:
rounding error, and walls and flat tails, which are measured on the few rows that they depend on."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from sgmc._adapt import walls
from sgmc._adapt.curvature import DENSE_LIMIT, LaplaceFit, Local, stretched_metric, whitening
from sgmc._adapt.optimisation import EXACT, NEAR, UnpinnedError, newton
from sgmc._adapt.walls import NO_WALLS, Walls, conditional_lines, distance_to_fall
from sgmc._core import Array, Mapper, Metric
from sgmc._core.device import to_host
from sgmc._core.priors import Kind
from sgmc._core.validation import listing
from sgmc._data.design import Rows

from .derivatives import diagonals, expand_regression, value_and_gradient
from .regression import Regression
from .robust_modes import PeakSearch
from .row_samples import few_rows

# A row is taken as quadratic if a posterior sd moves its linear predictor by less than this.
LOOSE = 0.15
# The most coefficients that are followed in search of a wall.
MOST_LINES = 256
# For each line, about this many rows are kept from each block, and as many by their leverage.
SAMPLE = 100


def laplace(model: Regression, mapper: Mapper, tolerance: float = NEAR) -> LaplaceFit | None:
    """None if there is no mode to be found. Raises if a flat prior leaves no posterior."""
    flat = model.prior.is_flat
    try:
        fit = _search(model, mapper, EXACT if flat else tolerance)
        if flat and fit is None:
            raise UnpinnedError(np.ones(model.dim), "the likelihood has no maximum")
    except UnpinnedError as error:
        names = [model.names[j] for j in np.flatnonzero(error.blame > error.blame.max() / 30)]
        raise ValueError(
            "With a Flat prior there is no proper posterior: the data do not pin down "
            f"{listing(names)}, because {error.cause}. Use a proper prior (prior=None gives the "
            "default), or drop columns."
        ) from None
    return fit


def _search(model: Regression, mapper: Mapper, tolerance: float) -> LaplaceFit | None:
    start = model.start()
    if (intercept := model.columns.intercept) is not None and model.family.predictors == 1:
        start[model.coefficients][intercept] = model.level / model.columns.mean[intercept]
        if model.family.is_continuous:
            start[model.log_scale] = np.log(model.unit)

    def climb(model: Regression, metric: Metric) -> LaplaceFit | None:
        if model.dim > DENSE_LIMIT:
            return _quasi_newton(model, metric.centre, mapper)
        return _newton(model, metric, mapper, tolerance)

    if model.dim > DENSE_LIMIT:
        fit = _quasi_newton(model, start, mapper)
    else:
        fit = _newton_from_few_rows(model, Metric.scaled(start, _units(model)), mapper, tolerance)
    # With light tails the likelihood has one mode.
    if fit and model.family.has_heavy_tails:
        return PeakSearch(model, climb, mapper).heaviest(fit)
    return fit


def _newton_from_few_rows(
    model: Regression, metric: Metric, mapper: Mapper, tolerance: float
) -> LaplaceFit | None:
    # A few rows may mislead in any way. They only give a start, and no verdict rests on it.
    with suppress(UnpinnedError):
        few = few_rows(model)
        rough = few and _newton(few, metric, mapper, EXACT if model.prior.is_flat else model.dim)
        if few and rough:
            near = _approach(model, rough.metric, 2 * model.dim / few.n_rows, mapper, tolerance)
            if fit := _newton(model, near, mapper, tolerance):
                return fit
    return _newton(model, metric, mapper, tolerance)


def _approach(
    model: Regression, metric: Metric, shrink: float, mapper: Mapper, tolerance: float
) -> Metric:
    """Newton steps that keep the metric's Hessian, for as long as they converge quickly.

    `shrink` is a first guess at the share of the squared distance that each leaves.
    """
    value, gradient = value_and_gradient(model, metric.centre, mapper)
    step = metric.pull(gradient)
    for _ in range(12):
        moved, distance = metric.moved(step), step @ step
        # The directions that converge slowest take over, so each gain is smaller than the last.
        if 3 * shrink * distance < tolerance:
            return moved
        higher, gradient = value_and_gradient(model, moved.centre, mapper)
        if not higher > value:
            break
        metric, value, step = moved, higher, moved.pull(gradient)
        shrink = step @ step / distance
        if not shrink < 0.25:
            break
    return metric


def _newton(
    model: Regression, metric: Metric, mapper: Mapper, tolerance: float
) -> LaplaceFit | None:
    def expand(at: Metric) -> Local:
        local = expand_regression(model, at, mapper)
        if np.isfinite(local.precision).all() and whitening(local.precision)[1][0] < -1e-9:
            safe = expand_regression(model, at, mapper, concave=True)
            return local._replace(precision=safe.precision)
        return local

    def value_at(x: Array) -> float:
        return value_and_gradient(model, x, mapper)[0]

    units = _units(model) if model.prior.is_flat else None
    return newton(metric, expand, value_at, tolerance, units, _floor(model))


def _floor(model: Regression) -> Array:
    """Below this the data are fitted to rounding error, and sigma has run off to zero."""
    floor = np.full(model.dim, -np.inf)
    if model.family.is_continuous:
        floor[model.log_scale] = np.log(model.unit) - 28
    return floor


def _units(model: Regression) -> Array:
    """The change in each parameter that moves a predictor by its natural unit."""
    units = np.tile(model.unit / model.columns.typical_change(), model.family.predictors)
    return model.parameters.pack(coefficients=units, scale=1.0)


def _quasi_newton(model: Regression, x: Array, mapper: Mapper) -> LaplaceFit | None:
    """L-BFGS for the mode, then a diagonal metric with its worst directions put right."""
    import scipy.optimize

    def objective(u: Array) -> tuple[float, Array]:
        value, gradient = value_and_gradient(model, x + scale * u, mapper)
        return -value, -scale * gradient

    for _ in range(6):
        precision = np.add(*diagonals(model, x)[1:])
        loose = precision * _units(model) ** 2 < 1e-4
        if model.prior.is_flat and loose.any():
            raise UnpinnedError(1.0 * loose, "columns are all zero or separate the outcomes")
        scale = precision**-0.5
        options = {"maxiter": 100, "ftol": 0, "gtol": 1e-6 if model.prior.is_flat else 1e-3}
        found = scipy.optimize.minimize(
            objective, 0 * x, jac=True, method="L-BFGS-B", options=options
        )
        if np.abs(found.x).max() < 0.1:
            break
        x = x + scale * found.x
        if (x < _floor(model)).any():
            return None
    else:
        return None

    metric, values, directions = stretched_metric(partial(model.gradient, rounded=True), x, scale)
    if model.prior.is_flat and values.min(initial=1) < 1e-8:
        raise UnpinnedError(np.abs(directions[0]), "columns are linearly dependent")
    return LaplaceFit(metric, model.control_variate(x))


def too_coarse(model: Regression, fit: LaplaceFit | None, dtype: type) -> bool:
    """Whether rounding would move a parameter by 0.01 sd, or the log density by 0.1."""
    if dtype is not np.float32 or fit is None:
        return False
    eps, mode = np.finfo(np.float32).eps, fit.metric.centre
    sigma, is_continuous = model.sigma(mode), model.family.is_continuous

    def squares(block: Rows, _: int) -> float:
        """Of the largest of the terms that cancel in each row's log likelihood."""
        size = np.abs(block.y) / sigma if is_continuous else block.y * np.log1p(block.y)
        return float((block.weighted(size + 1) ** 2).sum())

    noise = eps * model.rows.fold_responses(squares) ** 0.5
    rounding = fit.metric.inverse.magnitudes()(eps * (np.abs(mode) + fit.metric.sds))
    return bool(noise > 0.1 or rounding.max() > 0.01)


def mode_warnings(model: Regression, fit: LaplaceFit | None) -> list[str]:
    if fit or not model.family.is_continuous or model.n_rows <= model.dim:
        return []
    return [
        "The posterior has no mode. Most likely the model fits most rows exactly, so that "
        "sigma falls to zero. Check that the response is not constant, mostly one value, or "
        "computed from the columns."
    ]


class LooseRows(NamedTuple):
    """The rows that each line moves. The last axis is of pairs of a line and a row."""

    line: Array
    y: Array
    weight: Array
    eta: Array  # at the mode
    shift: Array  # of eta, for each posterior sd along the line
    curvature: Array  # at the mode, along the line


def find_walls(model: Regression, metric: Metric, temperature: float, mapper: Mapper) -> Walls:
    """Follow each loosely held coefficient both ways from the mode.

    This takes one pass over the data, or none if no coefficient is loose.
    """
    if model.family.is_quadratic:
        return NO_WALLS
    # Those whose posterior sd moves some linear predictor by much, the loosest first.
    columns, unit = model.columns, model.sigma(metric.centre)
    ranges = columns.high - columns.low if (columns.sd > 0).any() else np.abs(columns.high)
    shifts = np.tile(ranges, model.family.predictors) * metric.sds[model.coefficients]
    loosest = np.argsort(-shifts)[:MOST_LINES]
    coefficients = model.coefficients.start + loosest[shifts[loosest] > 3 * LOOSE * unit]
    if not len(coefficients):
        return NO_WALLS
    sds = metric.sds[coefficients]
    rows = _loose_rows(model, metric.centre, conditional_lines(metric, coefficients), mapper)
    if not len(rows.line):
        return NO_WALLS
    sides = (rows._replace(shift=sign * rows.shift) for sign in (1, -1))
    both = [_stiffness(model, side, len(sds), walls.FALL * temperature) for side in sides]
    flatter, steeper = np.sort(both, axis=0)
    kept = (steeper > walls.STEEP) | (flatter < walls.FLAT)
    heavy = model.prior.kind in (Kind.STUDENT_T, Kind.LAPLACE) or model.family.has_heavy_tails
    heavy = heavy and bool(kept.any())
    # In a flat tail the second-order term is all noise, which grows the further a chain goes.
    curvatures = (steeper / sds**2)[kept]
    return Walls(coefficients[kept], curvatures, heavy_tails=heavy, spoils_second_order=heavy)


def _loose_rows(model: Regression, mode: Array, moves: Array, mapper: Mapper) -> LooseRows:
    moves[:, model.log_scale] = 0

    def of_block(block: Rows, first: int) -> list[LooseRows]:
        shifts = to_host(model.predictors(block.X, None, moves))
        line, row = np.nonzero((np.abs(shifts) > LOOSE * model.sigma(mode)).any(axis=0))
        if not len(row):
            return []
        eta = to_host(model.eta(block, mode[None]))[:, 0, row]
        y, shift = to_host(block.y)[row], shifts[:, line, row]
        weight = np.ones(len(row)) if block.weights is None else to_host(block.weights)[row]
        curvature = -np.einsum("ir,ijr,jr->r", shift, model.family.curvature(y, eta), shift)
        # A large level's rows are much alike, so a sample of them will do.
        chance = np.minimum(1, SAMPLE * (weight * np.abs(curvature) + 1 / np.bincount(line)[line]))
        kept = np.random.default_rng(first).random(len(row)) < chance
        parts = line, y, weight / chance, eta, shift, curvature
        return [LooseRows(*(part[..., kept] for part in parts))]

    found = model.rows.fold(of_block, len(moves) * (model.family.predictors + 1), mapper)
    if not found:
        return LooseRows(*[np.empty(0)] * len(LooseRows._fields))
    return LooseRows(*(np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True)))


def _stiffness(model: Regression, rows: LooseRows, lines: int, fall: float) -> Array:
    """For each line, the curvature of the Gaussian that is as steep after the same fall."""
    family = model.family

    def total(terms: Array) -> Array:
        return np.bincount(rows.line, rows.weight * terms, lines)

    def from_rows(distance: Array) -> tuple[Array, Array]:
        eta = rows.eta + distance[rows.line] * rows.shift
        scores = (family.scores(rows.y, eta) * rows.shift).sum(axis=0)
        return total(family.log_likelihood(rows.y, eta)), total(scores)

    # The prior and the other rows count as quadratic, and make up a curvature of 1 at the mode.
    rest = np.maximum(1 - total(rows.curvature), 0)
    peak, tangent = from_rows(np.zeros(lines))
    at = distance_to_fall(
        lambda t: peak + tangent * t - from_rows(t)[0] + rest * t * t / 2, lines, fall
    )
    return (tangent - from_rows(at)[1] + rest * at) ** 2 / (2 * fall)
