"""A regression's walls and flat tails, measured on the few rows that each one depends on."""

from typing import NamedTuple

import numpy as np

from sgmc._adapt.walls import (
    FALL,
    FLAT,
    NO_WALLS,
    STEEP,
    Walls,
    conditional_lines,
    distance_to_fall,
)
from sgmc._core.device import to_host
from sgmc._core.metric import Metric
from sgmc._core.priors import Kind
from sgmc._core.validation import Array, Mapper
from sgmc._data.design import Rows

from .regression import Regression

# A row is taken as quadratic if a posterior sd moves its linear predictor by less than this.
LOOSE = 0.15
MOST_LINES = 256
# For each line, about this many rows are kept from each block, and as many by their leverage.
SAMPLE = 100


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
    both = [_stiffness(model, side, len(sds), FALL * temperature) for side in sides]
    flatter, steeper = np.sort(both, axis=0)
    kept = (steeper > STEEP) | (flatter < FLAT)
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
