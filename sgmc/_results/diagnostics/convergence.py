"""Effective sample size, R-hat and Monte Carlo error, of draws shaped (chains, draws, ...)."""

import numpy as np

from sgmc._core import Array


def effective_size(x: Array, method: str) -> Array:
    return _statistic("ess", x, method=method, prob=(0.05, 0.95) if method == "tail" else None)


def rhat(x: Array) -> Array:
    if len(x) == 1:
        half = x.shape[1] // 2
        x = np.stack([x[0, :half], x[0, half : 2 * half]])
    return _statistic("rhat", x)


def error_of_mean(x: Array) -> Array:
    return _statistic("mcse", x)


def error_of_sd(z: Array, weights: Array) -> float:
    """As a share of the sd, for draws of mean 0 and sd 1 under the weights.

    arviz-stats' own method="sd" takes no weights, and uses the ESS of the values, not the squares.
    """
    return float(error_of_mean((z * z - 1) * weights * len(weights)) / 2)


def _statistic(name: str, x: Array, **options: object) -> Array:
    # This import takes longer than most runs, and a run that is plainly fine does without.
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"):
        return getattr(array_stats, name)(x, chain_axis=0, draw_axis=1, **options)
