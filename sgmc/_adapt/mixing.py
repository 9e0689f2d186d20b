"""What a pilot's few draws show of their widths and their mixing, with allowance for noise.

Draws are shaped (chains, draws, dim).
"""

import math

import numpy as np

from sgmc._core import Array
from sgmc._core.autocorrelation import effective_count

from .metric_fit import fits_every_direction, principal_axes

# Of the coordinates that move least in one iteration, so many get a close look.
MOST_SUSPECTS = 16
# A kurtosis.
HEAVY = 4.0


def _split(u: Array) -> tuple[Array, Array]:
    """The chains that choose the slowest direction, and those that measure it. Where draws are
    few for the dimension, noise makes much of that choice, so the two must differ."""
    chains, draws, dim = u.shape
    enough = chains == 1 or 20 * dim <= chains * draws
    return (u, u) if enough else (u[: chains // 2], u[chains // 2 :])


def squared_jump(u: Array, direction: Array) -> float:
    """Its mean along a direction that `slowest` has chosen."""
    return float((np.diff(_split(u)[1] @ direction, axis=1) ** 2).mean())


def slowest(u: Array) -> tuple[float, Array]:
    """The least rate of mixing among the coordinates and the widest direction, and whose it is."""
    dim = u.shape[-1]
    choosing, measuring = (part - part.mean(axis=(0, 1)) for part in _split(u))
    rows = _few_enough(choosing.reshape(-1, dim))
    coordinate = np.arange(dim) == _rates(choosing).argmin()
    directions = np.vstack([coordinate, principal_axes(rows, 1)])
    rates = _rates(measuring @ directions.T)
    return float(rates.min()), directions[rates.argmin()]


def _rates(centred: Array) -> Array:
    """One less the lag-1 autocorrelation of each coordinate."""
    jumps = (np.diff(centred, axis=1) ** 2).mean(axis=(0, 1))
    return np.nan_to_num(jumps / (2 * (centred**2).mean(axis=(0, 1))))


def correlation_time(draws: Array) -> float:
    """In iterations, the longest of any coordinate or of its distance from the mean. Only ranks
    count, as in the checks on a run."""
    centred, found = draws - draws.mean(axis=(0, 1)), []
    spreads = np.abs(centred)
    for choosing, measuring in map(_split, (centred, spreads - spreads.mean(axis=(0, 1)))):
        found.append(measuring[..., np.argsort(_rates(choosing))[:MOST_SUSPECTS]])
    suspects = np.dstack(found)
    series = suspects.reshape(-1, suspects.shape[2]).T
    ranks = series.argsort(kind="stable").argsort().reshape(-1, *suspects.shape[:2])
    # Chance lengthens the longest of many estimates.
    chance = 1 + 0.05 * math.log(draws.shape[2])
    return float(len(series.T) / effective_count(ranks.astype(float)).min() / chance)


def has_heavy_tails(u: Array) -> bool:
    """Whether any coordinate's kurtosis is heavy, by more than chance explains."""
    choosing, measuring = _split((u - u.mean(axis=(0, 1))) ** 2)
    squares = measuring[..., _kurtoses(choosing).argmax()]
    return bool(_kurtoses(squares) > HEAVY + 4 * (24 / squares.size) ** 0.5)


def _kurtoses(squares: Array) -> Array:
    return (squares**2).mean(axis=(0, 1)) / squares.mean(axis=(0, 1)) ** 2


def mixing(u: Array) -> float:
    return slowest(u)[0]


def _few_enough(rows: Array) -> Array:
    """Evenly spaced, so that the eigenvalues of their products take a few milliseconds."""
    return rows[:: math.ceil(len(rows) / 512)] if rows.shape[1] > 256 else rows


def largest_variance(samples: Array) -> float:
    """The mean square along the widest direction, less the excess that noise alone would give."""
    samples = samples.reshape(-1, samples.shape[-1])
    widest = (samples**2).mean(axis=0).max()
    samples = _few_enough(samples)
    n, dim = samples.shape
    gram = samples.T @ samples if dim <= n else samples @ samples.T
    if not np.isfinite(gram).all():
        return np.inf
    return float(max(widest, np.linalg.eigvalsh(gram)[-1] / n / (1 + (dim / n) ** 0.5) ** 2))


def largest_sd(samples: Array) -> float:
    """About zero. Where draws are few for the dimension, their autocorrelation alone would make a
    direction wide, so half the chains find it and the rest measure it."""
    chains, draws, dim = samples.shape
    if fits_every_direction(chains * draws, dim) or not np.isfinite(samples**2).all():
        return largest_variance(samples) ** 0.5
    halves = [half.reshape(-1, dim) for half in np.array_split(samples, 2)]
    variances = [(samples**2).mean(axis=(0, 1)).max()]
    for choosing, measuring in (halves, halves[::-1]):
        along = measuring @ principal_axes(_few_enough(choosing), 1).T
        variances.append((along**2).sum() / len(along))
    return float(max(variances)) ** 0.5
