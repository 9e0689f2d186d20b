"""A target's shape around a point, by differences, and the metric that whitens it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sgmc._core import Array, Density, Expansion, Metric

# Up to this dimension a matrix of size dim x dim is always affordable, and so are its eigenvectors.
DENSE_LIMIT = 1000
LANCZOS_STEPS = 60
# Up to this many coordinates are probed one at a time, and more by this many moves of them all.
PROBED_ALONE, SIGNED_MOVES = 100, 16
# A rough probe makes no more than this many of either kind.
ROUGH_MOVES = 8
# A second mode matters if its log density is within this of the first.
COMPARABLE = 5.0


class Local(NamedTuple):
    """The log density, its gradient in x, and its negative Hessian in the metric asked for."""

    value: float
    gradient: Array
    precision: Array
    expansion: Expansion | None = None


class Rival(NamedTuple):
    """Another mode, and the log of its mass over that of the main one."""

    metric: Metric
    log_odds: float


class LaplaceFit(NamedTuple):
    """The metric is centred on the mode. Only targets with data have an expansion.

    `warnings` tell of other modes, which do not matter to a run that jumps between them. A
    search may measure those as `rivals`, or only place them, at `other_peaks`.
    """

    metric: Metric
    expansion: Expansion | None
    warnings: tuple[str, ...] = ()
    rivals: tuple[Rival, ...] = ()
    all_rivals: bool = True
    other_peaks: tuple[Array, ...] = ()


def expand_by_differences(target: Density, metric: Metric, width: float = 1e-3) -> Local:
    x, moves = metric.centre[None], width * metric.forward(np.eye(target.dim))
    change = metric.pull(target.gradient(x - moves) - target.gradient(x + moves)) / (2 * width)
    value = target.log_density(x)[0] if target.has_log_density else np.nan
    return Local(value, target.gradient(x)[0], (change + change.T) / 2)


def probe_scales(
    target: Density, x: Array, guess: Array | float = 0.1, *, rough: bool = False
) -> Array:
    """For each coordinate, the distance over which the log density leaves its tangent by 1."""
    gradient, scale = np.abs(target.gradient(x[None])[0]), np.full(target.dim, guess)
    # Within far bounds a density may be as wide as they are.
    widest = np.maximum(1e11, target.reach())
    for _ in range(1 + round(np.log10(widest.max()))):
        change = _gradient_changes(target, x, scale, rough) * scale / 2
        factor = np.where(np.isfinite(change), np.clip(change**-0.25, 0.1, 10), 0.1)
        # Where it is linear, looking ever further would call the caller's function at wild points.
        factor = np.minimum(factor, np.maximum(1, 10 / (gradient * scale)))
        scale = np.minimum(scale * factor, 10 * widest)
        if np.abs(np.log(factor)).max() < (0.5 if rough else 0.2):
            break
    return scale


def _gradient_changes(target: Density, x: Array, scale: Array, rough: bool) -> Array:
    """How much each coordinate's gradient changes across its scale on either side of x.

    Moving all of them at once, with random signs, adds in the changes that the others cause. The
    scales then equilibrate the Hessian's rows, which is as good a start as its diagonal.
    """
    alone, signed = (ROUGH_MOVES, ROUGH_MOVES) if rough else (PROBED_ALONE, SIGNED_MOVES)
    if target.dim <= alone:
        moves = np.diag(scale)
        return np.abs(np.diag(target.gradient(x + moves) - target.gradient(x - moves)))
    moves = scale * np.random.default_rng(0).choice([-1, 1], (signed, target.dim))
    return np.sqrt(((target.gradient(x + moves) - target.gradient(x - moves)) ** 2).mean(axis=0))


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


def stretched_metric(
    gradient: Callable[[Array], Array], x: Array, scale: Array
) -> tuple[Metric, Array, Array]:
    """A diagonal metric with its worst directions put right, their curvatures, and those axes."""
    ritz = lanczos(gradient, x, scale, 1e-2)
    chosen = ritz.outlying(1)
    chosen[[0, -1]] = True
    values, directions = ritz.values[chosen], ritz.directions[chosen]
    sds = np.maximum(np.abs(values), 1e-12) ** -0.5
    return Metric.stretched(x, scale, directions, sds), values, directions


class Ritz(NamedTuple):
    """Approximate eigenpairs, in rising order, with the lengths of their residuals.

    `shares` estimate how much of the whole spectrum lies about each value.
    """

    values: Array
    directions: Array
    residuals: Array
    shares: Array

    @property
    def median(self) -> float:
        return float(self.values[np.searchsorted(np.cumsum(self.shares), 0.5)])

    def outlying(self, usual: float) -> Array:
        """Whether each has settled, far from the usual value."""
        values, residuals = self.values / usual, self.residuals / usual
        return (residuals**2 < 0.1 * np.abs(values) + 1e-6) & ((values < 0.3) | (values > 3))


def lanczos(gradient: Callable[[Array], Array], x: Array, scale: Array, width: float) -> Ritz:
    """What a fixed number of steps finds of the scaled negative Hessian, by differences of this
    width. The values are NaN if a gradient was not finite.

    ARPACK would run until all that were asked for converge, which has no bound on its passes.
    """
    vectors, images = np.empty((2, LANCZOS_STEPS, len(x)))
    v, steps = np.random.default_rng(0).standard_normal(len(x)), 0
    while steps < LANCZOS_STEPS and np.linalg.norm(v) > 1e-9:
        vectors[steps] = v / np.linalg.norm(v)
        down, up = gradient(x + np.outer([-width, width], scale * vectors[steps]))
        v = images[steps] = scale * (down - up) / (2 * width)
        steps += 1
        for _ in range(2):
            v = v - (vectors[:steps] @ v) @ vectors[:steps]
    vectors, images = vectors[:steps], images[:steps]
    if not np.isfinite(images).all():
        return Ritz(np.full(1, np.nan), vectors[:1], np.ones(1), np.ones(1))
    values, mixes = np.linalg.eigh(vectors @ images.T)
    directions = mixes.T @ vectors
    residuals = np.linalg.norm(mixes.T @ images - values[:, None] * directions, axis=1)
    return Ritz(values, directions, residuals, mixes[0] ** 2)
