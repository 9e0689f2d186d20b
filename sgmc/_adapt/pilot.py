"""Short trial runs, and the metric learned from them."""

from dataclasses import replace
from functools import cached_property
from itertools import count

import numpy as np

from sgmc._core import streams
from sgmc._core.errors import DivergenceError
from sgmc._core.metric import Metric, matrix_power
from sgmc._core.minibatch import Batches
from sgmc._core.validation import Array
from sgmc._engine import driver
from sgmc._engine.backends import Backend
from sgmc._engine.dynamics import Dynamics, Langevin
from sgmc._engine.plan import Plan
from sgmc._engine.sinks import Draws
from sgmc._models.custom.model_density import ModelDensity
from sgmc._models.glm.density import GLMDensity
from sgmc._models.glm.derivatives import falls
from sgmc._samplers.stated import limit_in

from .curvature import DENSE_LIMIT, LaplaceFit, expand_by_differences, probe_scales, whitening
from .walls import NO_WALLS, Walls, find_model_walls, find_walls

MOST_THINNING = 10


class RunawayError(ValueError):
    """Tuning found no way to keep the chains from infinity."""


class Pilot:
    """A few chains that carry on from one trial to the next, each trial on a key of its own."""

    def __init__(
        self,
        backend: Backend,
        key: int,
        start: Array,
        limit: Array,
        T: float,
        fit: LaplaceFit | None,
    ) -> None:
        self.backend, self.temperature, self.fit = backend, T, fit
        self.dim = backend.density.dim
        self.batches: Batches | None = None
        self._limit, self._keys = limit, (streams.derive(key, n) for n in count(1))
        self.rng = np.random.default_rng(next(self._keys))
        self.metric = fit.metric if fit else self._probe(start[0])
        self.position = start

    def _probe(self, x: Array) -> Metric:
        target = self.backend.density
        metric = Metric.scaled(x, probe_scales(target, x))
        if 1 < self.dim <= DENSE_LIMIT:
            precision = expand_by_differences(target, metric, 0.1).precision
            if np.isfinite(precision).all():
                factor, eigenvalues = whitening(precision)
                if eigenvalues[0] > 1e-12:
                    return metric.refined(x, factor)
        return metric

    @cached_property
    def walls(self) -> Walls:
        target = self.backend.density
        if self.fit and isinstance(target, GLMDensity):
            return find_walls(target, self.fit.metric, self.temperature, self.backend.map)
        if self.fit and isinstance(target, ModelDensity):
            return find_model_walls(target, self.fit.metric, self.temperature)
        return NO_WALLS

    def scatter(self, spread: float) -> None:
        """Start the chains apart, wherever the density allows, so that R-hat means something."""
        target = self.backend.density
        moves = self.metric.forward(spread * self.rng.normal(size=self.position.shape))
        moved = self.position + moves
        sound = np.isfinite(target.gradient(moved)).all(axis=1) if not self.fit else True
        if self.fit and isinstance(target, GLMDensity):
            sound = falls(target, self.fit.metric, moves, self.backend.map) < 10 + self.dim
        elif target.has_log_density:
            fall = target.log_density(self.position) - target.log_density(moved)
            sound = sound & (fall < 10 + self.dim)
        self.position = np.where(np.reshape(sound, (-1, 1)), moved, self.position)

    def plan(self, dynamics: Dynamics, key: int | None = None) -> Plan:
        limit = np.maximum(limit_in(self.metric, self._limit), 1e6)
        key = next(self._keys) if key is None else key
        return Plan(dynamics, key, limit, self.batches, self.metric)

    def run(
        self, dynamics: Dynamics, draws: int, thin: int = 1, warmup: int = 0, leap: float = np.inf
    ) -> driver.Segment:
        """A divergence is returned on the run, and leaves the chains where they were.

        So is a move of over `leap` between draws, in the metric. An unstable step may throw a chain
        onto a gentle slope, where it stays within its limits and takes for ever to come back.
        """
        kept = Draws(len(self.position), draws, self.dim, self.backend.dtype)
        run = driver.run(self.backend, self.plan(dynamics), self.position, kept, warmup, thin)
        if run.error is None and leap < np.inf:
            moves = np.diff(kept.values, axis=1, prepend=self.position[:, None])
            if np.abs(self.metric.inverse(moves)).max() > leap:
                return replace(run, error=DivergenceError())
        if run.error is None:
            self.position = kept.values[:, -1].astype(float)
        elif not isinstance(run.error, DivergenceError):
            raise run.error
        return run

    def ease_in(self, dynamics: Dynamics, start: Array, stride: int) -> Array:
        """Bring chains in from `start` on a growing step. One tuned for the bulk of the density
        may be unstable, or never accepted, far out in its tails."""
        assert isinstance(dynamics.step_size, float)
        self.position = start
        for share in np.geomspace(1e-3, 1, 10):
            gentle = replace(dynamics, step_size=share * dynamics.step_size)
            self.run(replace(gentle, temperature=self.temperature), 1, 20 * stride)
        return self.position

    def gradients(self, points: Array) -> Array:
        """Estimates in the metric, at points of the target's coordinates of any leading shape."""
        u = self.metric.from_target(points.reshape(-1, self.dim))
        plan = self.plan(Langevin(1.0, 1.0))
        return self.backend.gradients(plan, u).reshape(points.shape).astype(float)

    def adapt_metric(self, draws: Array, gradients: Array) -> float:
        """Refit the metric, and return the log of the largest factor by which it changed.

        The new covariance is the geometric mean of the draws' covariance and the inverse of their
        gradients'. For a Gaussian that is exact even before the chains have mixed. Elsewhere it is
        a compromise between the widest and the stiffest parts of the density.
        """
        x = draws.reshape(-1, self.dim).astype(float)
        u, g = self.metric.from_target(x), gradients.reshape(x.shape)
        u, g = u - u.mean(axis=0), g - g.mean(axis=0)
        width, pull = u.std(axis=0), g.std(axis=0)
        scale = np.where(pull > 0, np.sqrt(width / pull), width / self.temperature**0.5)
        scale = np.clip(np.where((width > 0) & np.isfinite(scale), scale, 1), 1e-3, 1e3)
        factor, sizes = scale, scale
        if 1 < self.dim <= min(DENSE_LIMIT, len(x) / 5) and (width * pull > 0).all():
            u, g = u / scale, g * scale
            ridge = 1e-8 * np.diag((u * u).sum(axis=0))
            root = matrix_power(g.T @ g + ridge, 0.5)
            unroot = matrix_power(root, -1)
            covariance = unroot @ matrix_power(root @ (u.T @ u + ridge) @ root, 0.5) @ unroot
            factor = matrix_power(covariance, 0.5) * scale
            sizes = np.linalg.svd(factor, compute_uv=False)
        self.metric = self.metric.refined(x.mean(axis=0), factor)
        return float(np.abs(np.log(sizes)).max())

    def thinning(self, draws: Array) -> float:
        """How much further apart than these the draws must be, on a posterior with walls.

        Opposite a wall lies a long tail, which decides the sd. So the squares must mix too.
        """
        u = self.metric.from_target(draws)
        rate = min(mixing(u), mixing((u - u.mean(axis=(0, 1))) ** 2))
        # Long stays in a heavy tail are too rare to show in that rate.
        return min(1.2 / max(rate, 1e-3) * (2.5 if self.walls.heavy_tails else 1), MOST_THINNING)

    @property
    def window(self) -> int:
        """Draws a chain that are enough for a dense metric, where that is affordable."""
        wanted = -(-6 * self.dim // len(self.position))
        return max(50, wanted) if wanted <= 300 else 100


def jumps(u: Array, direction: Array) -> Array:
    """The mean squared jump in each coordinate, and lastly along `direction`."""
    moves = np.diff(u, axis=1)
    return np.append((moves**2).mean(axis=(0, 1)), ((moves @ direction) ** 2).mean())


def mixing_rates(u: Array) -> tuple[Array, Array]:
    """One less the lag-1 autocorrelation in each coordinate and in the widest direction, which
    comes second."""
    centred = (u - u.mean(axis=(0, 1))).reshape(-1, u.shape[-1])
    widest = np.linalg.svd(centred, full_matrices=False)[2][0]
    variances = np.append(centred.var(axis=0), (centred @ widest).var())
    return np.nan_to_num(jumps(u, widest) / (2 * variances)), widest


def mixing(u: Array) -> float:
    return float(mixing_rates(u)[0].min())


def largest_variance(samples: Array) -> float:
    """The mean square along the widest direction, less the excess that noise alone would give."""
    samples = samples.reshape(-1, samples.shape[-1])
    widest = (samples**2).mean(axis=0).max()
    samples = samples[:: -(-len(samples) // 512)] if samples.shape[1] > 256 else samples
    n, dim = samples.shape
    gram = samples.T @ samples if dim <= n else samples @ samples.T
    if not np.isfinite(gram).all():
        return np.inf
    return float(max(widest, np.linalg.eigvalsh(gram)[-1] / n / (1 + (dim / n) ** 0.5) ** 2))
