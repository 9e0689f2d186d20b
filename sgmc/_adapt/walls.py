"""Walls: directions in which a regression's posterior is far steeper than its Hessian says.

A level with no events is held only by the prior on one side of the mode, while on the other the
log density falls exponentially. A step that suits the Hessian throws a chain off that wall. Fast
collisions are too rare for a pilot run to rely on, so the walls are measured from the model. So
are flat tails, which lie opposite a wall, or on both sides of a level with a row or two.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sgmc._core.device import to_host
from sgmc._core.metric import Metric
from sgmc._core.priors import Kind
from sgmc._core.validation import Array
from sgmc._data.design import Rows
from sgmc._models.custom.model_density import ModelDensity
from sgmc._models.glm.density import GLMDensity

from .curvature import Mapper

# A wall is measured where the log density has fallen this far, as a Gaussian's has at 4 sds.
FALL = 8.0
# Stiffnesses there, where a Gaussian has 1. A level with two events has 4.4 on its steep side.
STEEP, FLAT = 4.0, 0.15
# A row is taken as quadratic if a posterior sd moves its linear predictor by less than this.
LOOSE = 0.15
# A Model's lines are dearer, as each point on them takes all the rows.
MOST_LINES, MOST_MODEL_LINES = 256, 16
# For each line, about this many rows are kept from each block, and as many by their leverage.
SAMPLE = 100


class Walls(NamedTuple):
    """The coefficients that meet a wall or a flat tail, and the stiffness of each one's steeper
    side, in its own units."""

    coefficients: Array
    curvatures: Array
    heavy_tails: bool = False  # whether the prior or the family lets a flat tail go on and on

    @property
    def found(self) -> bool:
        return len(self.coefficients) > 0

    def stiffness(self, metric: Metric) -> float:
        """The largest of them in a metric, or 0 if there is no wall."""
        if not self.found:
            return 0.0
        return float((self.curvatures * metric.sds[self.coefficients] ** 2).max())


NO_WALLS = Walls(np.empty(0, int), np.empty(0))


class LooseRows(NamedTuple):
    """The rows that each line moves. The last axis is of pairs of a line and a row."""

    line: Array
    y: Array
    weight: Array
    eta: Array  # at the mode
    shift: Array  # of eta, for each posterior sd along the line
    curvature: Array  # at the mode, along the line


def find_walls(model: GLMDensity, metric: Metric, temperature: float, mapper: Mapper) -> Walls:
    """Follow each loosely held coefficient both ways from the mode.

    This takes one pass over the data, or none if no coefficient is loose.
    """
    if model.family.name == "gaussian":
        return NO_WALLS
    # The change in a linear predictor over which a row's log likelihood changes its shape.
    unit = np.exp(metric.centre[-1]) if model.family.response == "real" else 1.0
    coefficients = _loose_coefficients(model, metric, unit)
    if not len(coefficients):
        return NO_WALLS
    sds = metric.sds[coefficients]
    rows = _loose_rows(model, metric.centre, _lines(metric, coefficients), unit, mapper)
    if not len(rows.line):
        return NO_WALLS
    sides = (rows._replace(shift=sign * rows.shift) for sign in (1, -1))
    both = [_stiffness(model, side, len(sds), FALL * temperature) for side in sides]
    flatter, steeper = np.sort(both, axis=0)
    kept = (steeper > STEEP) | (flatter < FLAT)
    heavy_tails = (
        model.prior.kind in (Kind.STUDENT_T, Kind.LAPLACE) or model.family.name == "student_t"
    )
    return Walls(coefficients[kept], (steeper / sds**2)[kept], heavy_tails and kept.any())


def find_model_walls(model: ModelDensity, metric: Metric, temperature: float) -> Walls:
    """The same for the caller's own likelihood, along the coordinates that the prior holds most."""
    if not model.has_log_density:
        return NO_WALLS
    mode, fall = metric.centre, FALL * temperature
    down, up = model.prior.gradient(mode + np.outer([-1, 1], metric.sds))
    loosest = np.argsort(-np.abs(down - up) * metric.sds)[:MOST_MODEL_LINES]
    coordinates = np.tile(loosest, 2)
    moves = _lines(metric, coordinates) * np.repeat([[1], [-1]], len(loosest), axis=0)
    values = model.log_density(np.vstack([mode, mode + (2 * fall) ** 0.5 * moves]))
    suspect = ~(values[0] - values[1:] < 2 * fall)
    if not suspect.any():
        return NO_WALLS
    coordinates, moves = coordinates[suspect], moves[suspect]

    def falls(distance: Array) -> Array:
        return values[0] - model.log_density(mode + distance[:, None] * moves)

    points = mode + _distance(falls, len(moves), fall)[:, None] * moves
    stiffness = (model.gradient(points) * moves).sum(axis=1) ** 2 / (2 * fall)
    steep = stiffness > STEEP
    return Walls(coordinates[steep], (stiffness / metric.sds[coordinates] ** 2)[steep])


def _lines(metric: Metric, coordinates: Array) -> Array:
    """Moves of one posterior sd in each coordinate, with the others at their conditional means."""
    axes = coordinates[:, None] == np.arange(len(metric.centre))
    return metric.forward(metric.pull(axes / metric.sds[coordinates, None]))


def _distance(falls: Callable[[Array], Array], lines: int, fall: float) -> Array:
    """How far each line goes before it has fallen that much, but no further than a Gaussian's."""
    near, far = np.zeros(lines), np.full(lines, (2 * fall) ** 0.5)
    for _ in range(15):
        middle = (near + far) / 2
        inside = falls(middle) < fall
        near, far = np.where(inside, middle, near), np.where(inside, far, middle)
    return near


def _loose_coefficients(model: GLMDensity, metric: Metric, unit: float) -> Array:
    """Those whose posterior sd moves some linear predictor by much, the loosest first."""
    columns = model.columns
    ranges = columns.high - columns.low if (columns.sd > 0).any() else np.abs(columns.high)
    shifts = np.tile(ranges, model.family.predictors) * metric.sds[: model.n_coefficients]
    loosest = np.argsort(-shifts)[:MOST_LINES]
    return loosest[shifts[loosest] > 3 * LOOSE * unit]


def _loose_rows(
    model: GLMDensity, mode: Array, moves: Array, unit: float, mapper: Mapper
) -> LooseRows:
    moves[:, model.n_coefficients :] = 0

    def of_block(block: Rows, first: int) -> list[LooseRows]:
        X, y, offset, weights = block
        shifts = to_host(model.predictors(X, None, moves))
        line, row = np.nonzero((np.abs(shifts) > LOOSE * unit).any(axis=0))
        if not len(row):
            return []
        eta = to_host(model.predictors(X, offset, mode[None]))[:, 0, row]
        y, shift = to_host(y)[row], shifts[:, line, row]
        weight = np.ones(len(row)) if weights is None else to_host(weights)[row]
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


def _stiffness(model: GLMDensity, rows: LooseRows, lines: int, fall: float) -> Array:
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
    at = _distance(lambda t: peak + tangent * t - from_rows(t)[0] + rest * t * t / 2, lines, fall)
    return (tangent - from_rows(at)[1] + rest * at) ** 2 / (2 * fall)
