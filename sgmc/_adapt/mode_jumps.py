"""Making jumps between the modes that a search has found, and counting how often chains cross."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sgmc._core import Array, Metric
from sgmc._engine import Jump

from .curvature import Rival
from .mode_search import Modes

# The weights are rough, so this share of the proposals is spread evenly over the modes.
EVENLY = 0.05
# Modes whose sds differ by less than this factor count as equally wide.
ALIKE = 1.5


def with_homes(found: Modes, points: Array) -> tuple[list[Metric], Array]:
    """The modes that matter, and any slight ones that chains must be able to jump out of."""
    every = [*found.metrics, *found.slight]
    homes = np.unique(Jump.between(every).owners(points)[0])
    slight = [every[k] for k in homes if k >= len(found.metrics)]
    return [*found.metrics, *slight], np.append(found.weights, np.zeros(len(slight)))


def jump_between(modes: Sequence[Metric], weights: Array) -> Jump:
    """HMC's step must suit the narrowest mode, so a wider one is explored by fresh draws."""
    metric, chances = narrowest(modes), (1 - EVENLY) * weights + EVENLY / len(weights)
    widest = max(_relative(metric, mode)[0].max() for mode in modes)
    return replace(Jump.between(modes), chances=chances, refresh=0.0 if widest < ALIKE else 0.7)


def block_jump(main: Metric, rival: Rival) -> Jump:
    """A jump only in the directions where the two modes differ, in place or in width.

    It then works whichever modes the other blocks are in, so n jumps reach 2^n modes.
    """
    sds, axes = _relative(main, rival.metric)
    shift, unlike = main.from_target(rival.metric.centre), np.abs(np.log(sds)) > math.log(ALIKE)
    block = np.linalg.qr(np.vstack([axes[unlike], shift]).T)[0]
    project, root = main.inverse(np.eye(len(shift))) @ block, (sds[:, None] * axes) @ block
    scale, rotation = np.linalg.svd(root, full_matrices=False)[1:]
    first = Metric.scaled(main.centre @ project, np.ones(len(scale)))
    modes = first, first.refined(rival.metric.centre @ project, rotation.T * scale @ rotation)
    weights = np.array([1, math.exp(rival.log_odds)])
    lift = np.ascontiguousarray(main.forward(block.T))
    return replace(jump_between(modes, weights / weights.sum()), project=project, lift=lift)


def count_crossings(jump: Jump, draws: Array, weights: Array) -> tuple[Array, Array]:
    """How often the chains entered each mode, and how often independent draws would have."""
    owners = jump.owners(draws.reshape(-1, draws.shape[-1]))[0].reshape(draws.shape[:2])
    entered = owners[:, 1:][owners[:, 1:] != owners[:, :-1]]
    expected = owners[:, 1:].size * weights * (1 - weights)
    return np.bincount(entered, minlength=len(weights)), expected


def _relative(metric: Metric, other: Metric) -> tuple[Array, Array]:
    """The sds of the other's normal along its principal axes, and those axes, in the metric."""
    _, sds, axes = np.linalg.svd(metric.inverse(other.forward(np.eye(len(metric.centre)))))
    return sds, axes


def narrowest(modes: Sequence[Metric]) -> Metric:
    """A metric that is in no direction wider than any of the modes."""
    metric = modes[0]
    for mode in modes[1:]:
        sds, axes = _relative(metric, mode)
        metric = metric.refined(metric.centre, axes.T * np.minimum(sds, 1) @ axes)
    return metric


def crossing_rate(jump: Jump, draws: Array) -> float:
    """Of the mode that is entered least, for its weight. Too few crossings are no evidence."""
    weights = (jump.chances - EVENLY / len(jump.chances)) / (1 - EVENLY)
    crossings, expected = count_crossings(jump, draws, weights)
    return float(np.minimum(1, (crossings + 2) / np.maximum(expected, 1)).min())
