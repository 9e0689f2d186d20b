"""What a Model's tuning measures near the mode, from values and scores alone."""

from typing import Any

import numpy as np

from sgmc._adapt.row_weights import weigh_rows
from sgmc._adapt.walls import FALL, NO_WALLS, STEEP, Walls, conditional_lines, distance_to_fall
from sgmc._core.metric import Metric
from sgmc._core.minibatch import Weighting
from sgmc._core.validation import Array

from . import records
from .posterior import NUDGE, Posterior

# Each point on a line takes all the rows.
MOST_LINES = 16
# Enough that a row's own direction is seldom missed by all.
DIRECTIONS = 8


def find_walls(model: Posterior, metric: Metric, temperature: float) -> Walls:
    """Follow the coordinates that the prior holds most, both ways from the mode."""
    if not model.has_log_density:
        return NO_WALLS
    mode, fall = metric.centre, FALL * temperature
    down, up = model.prior.gradient(mode + np.outer([-1, 1], metric.sds))
    loosest = np.argsort(-np.abs(down - up) * metric.sds)[:MOST_LINES]
    coordinates = np.tile(loosest, 2)
    moves = conditional_lines(metric, coordinates) * np.repeat([[1], [-1]], len(loosest), axis=0)
    values = model.log_density(np.vstack([mode, mode + (2 * fall) ** 0.5 * moves]))
    suspect = ~(values[0] - values[1:] < 2 * fall)
    if not suspect.any():
        return NO_WALLS
    coordinates, moves = coordinates[suspect], moves[suspect]

    def falls(distance: Array) -> Array:
        return values[0] - model.log_density(mode + distance[:, None] * moves)

    points = mode + distance_to_fall(falls, len(moves), fall)[:, None] * moves
    stiffness = (model.gradient(points) * moves).sum(axis=1) ** 2 / (2 * fall)
    steep = stiffness > STEEP
    curvatures = (stiffness / metric.sds[coordinates] ** 2)[steep]
    # The second-order term comes from differences, whose error outweighs a weak prior's gradient.
    return Walls(coordinates[steep], curvatures, spoils_second_order=bool(steep.any()))


def row_probabilities(model: Posterior, weighting: Weighting) -> tuple[Array, Array | None]:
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
