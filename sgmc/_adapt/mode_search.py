"""Finding the modes of any density, and making the jumps that join them.

The search climbs from points scattered about the modes that it knows. Heat shrinks a narrow mode's
share by the ratio of the volumes, so hot replicas seldom enter it, and more seldom carry it down.
But one point anywhere in its basin is enough to climb to it from.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sgmc._core import Array, Density, Metric
from sgmc._engine import Jump

from .abilities import HasKnownModes, HasLaplace
from .curvature import DENSE_LIMIT, Rival, expand_by_differences, probe_scales, whitening
from .guarded import Guarded
from .optimisation import ascend, ascend_together

# It flattens the valley between two Gaussian modes that are 100 sds apart.
HOTTEST = 300.0
# Of the chains' starts, this many are climbed from.
MOST_SEEDS = 32
MOST_MODES = 256
MOST_DIM = 100
# In the units of Backend.work.
MOST_WORK = 1e10
# Once there are two modes, the search ends after this many rounds that add none.
ROUNDS = 8
SHELL = 64  # points
ODDEST = 8  # starts a round
FAR = 32  # starts a round
FARTHEST = 1e4  # sds
FAILURES_A_ROUND = 2
# A mode with less than this share of the heaviest one's mass is left out.
NEGLIGIBLE = 1e-3
# The weights are rough, so this share of the proposals is spread evenly over the modes.
EVENLY = 0.05
# Modes whose sds differ by less than this factor count as equally wide.
ALIKE = 1.5


class Modes(NamedTuple):
    """Narrowest first. `weights` are estimates of the modes' shares of the mass.

    `slight` are the modes of negligible mass. `complete` is False if there were too many to list.
    """

    metrics: tuple[Metric, ...] = ()
    weights: Array = np.empty(0)
    slight: tuple[Metric, ...] = ()
    complete: bool = True


def can_search(target: Density) -> bool:
    if isinstance(target, HasKnownModes):
        return target.dim <= DENSE_LIMIT
    affordable = target.dim <= MOST_DIM and 1e3 * target.dim * target.work(None) <= MOST_WORK
    searched = isinstance(target, HasLaplace) and target.finds_all_modes
    return affordable and target.has_log_density and not searched


def find_modes(
    target: Density,
    seeds: Array,
    T: float,
    hottest: float,
    points: float,
    key: int,
    patience: int = 3 * ROUNDS,
    guarded: Guarded | None = None,
) -> Modes:
    """Climb from `seeds`, and then in rounds from points about each mode found so far.

    A round looks at `points` points, which spread as a replica's would at temperatures from `T`
    to `hottest`. While it knows only one mode, the search gives up after `patience` rounds.
    """
    if not can_search(target):
        return Modes()
    rng = np.random.default_rng(key)
    if isinstance(target, HasKnownModes):
        return _weighed(target, target.mode_metrics(), T, rng)
    dim, guarded = target.dim, guarded or Guarded(target)
    # A basin is ever harder to hit as the dimension grows, until no number of points will do.
    most = min(1e4 * 3.0**dim, 8e6 / dim, MOST_WORK / target.work(None)) / ROUNDS
    shells = int(min(points, most) / SHELL)
    radii = np.geomspace((T * dim) ** 0.5, hottest**0.5 * (dim**0.5 + 2), shells + 1)
    metrics: list[Metric] = []
    _add_peaks(guarded, seeds[:1], metrics)
    if not metrics:
        _add_peaks(guarded, seeds[:0:-1], metrics)
    if not metrics:
        return Modes()
    # Most starts lead back to a known mode, which a rough climb of them all shows cheaply.
    _add_peaks(guarded, ascend_together(guarded, metrics[0], seeds, metrics), metrics)
    done = idle = 0
    while done < len(metrics) or idle < (patience if len(metrics) == 1 else ROUNDS):
        about, known = metrics[done % len(metrics)], len(metrics)
        starts = [_far_points(about, metrics, target.start(), rng)]
        # Looking for narrow modes is most of the work, so it does not grow with their number.
        if shells and (done < 3 * ROUNDS or done >= known):
            starts.append(_oddest(guarded, about, radii, rng))
        _add_peaks(guarded, ascend_together(guarded, about, np.vstack(starts), metrics), metrics)
        if len(metrics) == MOST_MODES:
            return _weighed(guarded, metrics, T, rng)._replace(complete=False)
        done, idle = done + 1, idle + 1 if len(metrics) == known else 0
    return _weighed(guarded, metrics, T, rng)


def _add_peaks(target: Density, starts: Array, metrics: list[Metric]) -> None:
    failures = 0
    for x in starts:
        if failures == FAILURES_A_ROUND or len(metrics) == MOST_MODES:
            return
        if any(metric.distance(x) < 1 for metric in metrics):
            continue
        peak = _climb(target, x)
        if peak and all(peak.separation(metric) > 2 for metric in metrics):
            metrics.append(peak)
        else:
            failures += 1


def _far_points(
    about: Metric, metrics: list[Metric], origin: Array, rng: "np.random.Generator"
) -> Array:
    """Pairs of opposite points at every distance from a mode, and its mirror image. With several
    modes, also points that lie from it as they do from each other."""
    u = rng.standard_normal((FAR // 2, len(origin)))
    u *= np.geomspace(3, FARTHEST, len(u))[:, None]
    points = [about.to_target(np.vstack([u, -u])), 2 * origin - about.centre]
    if len(metrics) > 1:
        first, second = rng.choice([metric.centre for metric in metrics], (2, FAR))
        points.append(about.centre + rng.uniform(0, 1.2, (FAR, 1)) * (first - second))
    return np.vstack(points)


def _weighed(target: Density, metrics: list[Metric], T: float, rng: "np.random.Generator") -> Modes:
    if len(metrics) == 1:
        return Modes(tuple(metrics), np.ones(1))
    modes = Jump.between(metrics)
    masses = np.array([_log_mass(target, modes, k, T, rng) for k in range(len(metrics))])
    weights = np.exp(masses - masses.max())
    kept = [k for k in np.argsort(modes.log_volumes) if weights[k] > NEGLIGIBLE]
    slight = tuple(metric for k, metric in enumerate(metrics) if k not in kept)
    return Modes(tuple(metrics[k] for k in kept), weights[kept] / weights[kept].sum(), slight)


def _oddest(target: Density, metric: Metric, radii: Array, rng: "np.random.Generator") -> Array:
    """Of random points in the shells between `radii`, those that most outdo their shell."""
    u = rng.standard_normal((len(radii) - 1, SHELL, target.dim))
    lengths = rng.uniform(radii[:-1, None], radii[1:, None], u.shape[:2])
    u *= (lengths / np.sqrt(np.einsum("ijk,ijk->ij", u, u)))[..., None]
    x = metric.to_target(u.reshape(-1, target.dim))
    heights = np.nan_to_num(target.log_density(x), nan=-1e300, neginf=-1e300).reshape(-1, SHELL)
    low, high = np.quantile(heights, [0.25, 0.75], axis=1)
    excess = (heights.max(axis=1) - high) / (high - low + 1)
    shells = np.argsort(-excess)[:ODDEST]
    return x[SHELL * shells + heights[shells].argmax(axis=1)]


def _climb(target: Density, x: Array) -> Metric | None:
    """Curvatures are taken over half an sd, which gives a flat top or a kink a fair width."""
    metric = Metric.scaled(x, probe_scales(target, x))
    for _ in range(8):
        u, _ = ascend(target, metric, 1e-3, 20)
        metric = Metric(metric.to_target(u), metric.forward, metric.inverse)
        local = expand_by_differences(target, metric, 0.5)
        if not (np.isfinite(local.precision).all() and np.isfinite(local.value)):
            return None
        factor, eigenvalues = whitening(local.precision)
        metric = metric.refined(metric.centre, factor)
        settled = np.abs(np.log(np.linalg.svd(factor, compute_uv=False))).max() < 0.3
        if settled and u @ u < 0.1:
            return metric if eigenvalues[0] > 1e-9 else None
    return None


def _log_mass(target: Density, modes: Jump, k: int, T: float, rng: "np.random.Generator") -> float:
    """Of a mode's region, up to a shared constant, by importance sampling."""
    u = rng.standard_normal((256, target.dim))
    x = modes.centres[k] + T**0.5 * u @ modes.forward[k]
    ratios = target.log_density(x) / T + (u * u).sum(axis=1) / 2
    ratios = ratios[np.isfinite(ratios) & (modes.owners(x)[0] == k)]
    return np.logaddexp.reduce(ratios, initial=-np.inf) + modes.log_volumes[k]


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
    if all(mode.kind == "diagonal" for mode in modes):
        return Metric.scaled(metric.centre, np.min([mode.sds for mode in modes], axis=0))
    for mode in modes[1:]:
        sds, axes = _relative(metric, mode)
        metric = metric.refined(metric.centre, axes.T * np.minimum(sds, 1) @ axes)
    return metric


def crossing_rate(jump: Jump, draws: Array) -> float:
    """Of the mode that is entered least, for its weight. Too few crossings are no evidence."""
    weights = (jump.chances - EVENLY / len(jump.chances)) / (1 - EVENLY)
    crossings, expected = count_crossings(jump, draws, weights)
    return float(np.minimum(1, (crossings + 2) / np.maximum(expected, 1)).min())
