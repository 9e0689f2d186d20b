"""Finding where a density's mass lies, from starts that may be far away and on any scale.

The highest point will not do. That of a hierarchy lies down the neck of its funnel, where there is
no mass, or at infinity. So each climb is on the density averaged over a step of one sd either way,
as in mean-field variational inference, and a neck that is narrower than that does not attract it.
"""

from typing import NamedTuple

import numpy as np

from sgmc._core import Array, Density, Metric

from .curvature import DENSE_LIMIT, expand_by_differences, probe_scales, whitening
from .guarded import Guarded
from .optimisation import ascend
from .probe import FEW, probe_metric

# With one start, there are this many climbs in all.
CLIMBS = 4
MOST_ROUNDS, STEPS_A_ROUND = 12, 25
# Chains are stranded if their place has less mass than the best by this much in the log, and by
# half as much again for each dimension, since the estimates are rough.
STRANDED = 10.0


class Summit(NamedTuple):
    """Where a climb ended, each coordinate's sd there given the rest, and a rough log mass."""

    point: Array
    scale: Array
    log_mass: float


class Blurred(Density):
    """The mean of a log density at an `offset` either side of each point."""

    def __init__(self, target: Density, offset: Array) -> None:
        self.target, self.offset = target, offset
        self.dim, self.bounds = target.dim, target.bounds

    def log_density(self, x: Array) -> Array:
        return np.mean(np.split(self.target.log_density(self._either_side(x)), 2), axis=0)

    def gradient(self, x: Array) -> Array:
        return np.mean(np.split(self.target.gradient(self._either_side(x)), 2), axis=0)

    def _either_side(self, x: Array) -> Array:
        return np.vstack([x + self.offset, x - self.offset])


def is_stranded(log_masses: Array, dim: int) -> Array:
    return ~(log_masses >= np.nanmax(log_masses, initial=-np.inf) - STRANDED - dim / 2)


def find_mass(
    density: Guarded, starts: Array, T: float, limit: Array, rng: "np.random.Generator"
) -> tuple[Array, Metric]:
    """A place in the mass for each start, or several if there is one, and a metric for the best."""
    work, signs = density.work(None), rng.choice([-1, 1], density.dim)
    climber = Climber(density, T, limit, signs)
    if not np.array_equal(density.gradient(starts[:1]), density.gradient(starts[:1])):
        return starts, probe_metric(density, starts[0], work)  # no line search can follow noise
    summits = [climber.climb(starts[0])]
    metric = probe_metric(density, summits[0].point, work, summits[0].scale)
    is_given = len(starts) > 1
    if not is_given and density.has_log_density:
        moves = rng.standard_normal((CLIMBS - 1, density.dim))
        starts = np.array([starts[0], *(starts[0] + climber.inside(starts[0], m) for m in moves)])
    for k, start in enumerate(starts[1:], 1):
        same = np.flatnonzero((starts[:k] == start).all(axis=1))
        summits.append(summits[same[0]] if len(same) else climber.follow(start, summits[0], metric))
    log_masses = np.array([summit.log_mass for summit in summits])
    can_weigh = density.dim <= DENSE_LIMIT
    if can_weigh and is_stranded(log_masses, density.dim).any():
        distinct = {id(summit): summit for summit in summits}
        gains = {key: _gain_by_correlation(density, summit) for key, summit in distinct.items()}
        log_masses += [gains[id(summit)] for summit in summits]
    best, points = summits[log_masses.argmax()], np.array([summit.point for summit in summits])
    if can_weigh or not is_given:
        points[is_stranded(log_masses, density.dim)] = best.point
    if best is not summits[0]:
        metric = probe_metric(density, best.point, work, best.scale)
    return points, metric


def _gain_by_correlation(density: Density, summit: Summit) -> float:
    """What the log mass has beyond the estimate from each coordinate's sd given the rest."""
    metric = Metric.scaled(summit.point, summit.scale)
    precision = expand_by_differences(density, metric, 0.1).precision
    if not np.isfinite(precision).all():
        return 0.0
    return float(np.linalg.slogdet(whitening(precision)[0])[1])


class Climber(NamedTuple):
    """No climb goes beyond `limit`. The density is then not proper, which the pilot will find."""

    target: Density
    T: float
    limit: Array
    signs: Array  # of the step either way

    def climb(self, x: Array) -> Summit:
        """The scales change on the way, so they are measured afresh for each round of steps. Every
        other round uses the Hessian, which shows a long ridge that the scales do not."""
        target, scale = self.target, probe_scales(self.target, x, rough=True)
        for count in range(MOST_ROUNDS):
            metric = Metric.scaled(x, scale)
            if count % 2 and target.dim <= FEW:
                precision = expand_by_differences(target, metric, 0.1).precision
                if np.isfinite(precision).all():
                    metric = metric.refined(x, whitening(precision)[0])
            x, rise = self._ascend(metric, scale, 0.01)
            scale = probe_scales(target, x, scale, rough=True)
            if count and rise < self.T * (1 + target.dim**0.5):
                break
        return self._summit(x, scale)

    def follow(self, start: Array, known: Summit, metric: Metric) -> Summit:
        """Most starts lead to the summit that is known, and in its metric they do so quickly."""
        at_start = Metric(start, metric.forward, metric.inverse)
        x, _ = self._ascend(at_start, known.scale, 1.0)
        is_same = metric.distance(x) < self.T**0.5 * (2 + self.target.dim**0.5)
        return known if is_same else self.climb(x)

    def _ascend(self, metric: Metric, scale: Array, tolerance: float) -> tuple[Array, float]:
        """The end of a round from the metric's centre, and how far the log density rose."""
        x, blurred = metric.centre, self._blurred(metric.centre, scale)
        u, _ = ascend(blurred, metric, tolerance, STEPS_A_ROUND)
        end, rise = metric.to_target(u), u @ u / 2
        if self.target.has_log_density:
            rise = np.diff(blurred.log_density(np.array([x, end])))[0]
        is_sound = rise > 0 and (np.abs(end) < self.limit).all() and self._is_finite(end[None])
        return (end, rise) if is_sound else (x, 0.0)

    def _summit(self, x: Array, scale: Array) -> Summit:
        if not self.target.has_log_density:
            return Summit(x, scale, 0.0)
        log_mass = self.target.log_density(x[None])[0] / self.T + np.log(scale).sum()
        return Summit(x, scale, np.nan_to_num(log_mass, nan=-np.inf))

    def _blurred(self, x: Array, scale: Array) -> Blurred:
        return Blurred(self.target, self.inside(x, self.T**0.5 * scale * self.signs))

    def inside(self, x: Array, move: Array) -> Array:
        """As much of a move as the density allows, either way."""
        for share in 0.2 ** np.arange(20):
            if self._is_finite(x + share * np.array([move, -move])):
                return share * move
        return 0 * move

    def _is_finite(self, points: Array) -> bool:
        function = self.target.log_density if self.target.has_log_density else self.target.gradient
        return bool(np.isfinite(function(points)).all())
