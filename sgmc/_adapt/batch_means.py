"""Monte Carlo errors from batch means: rough, but quick enough to run after every call."""

import numpy as np

from sgmc._core.validation import Array

BATCHES = 32


def batch_means(series: Array) -> Array:
    """Means of about 32 stretches, or of whole chains if there are more. Shaped (batches, ...)."""
    chains, draws = series.shape[:2]
    pieces = min(draws, -(-BATCHES // chains))
    length = draws // pieces
    return series[:, draws - pieces * length :].reshape(chains * pieces, length, -1).mean(axis=1)


def mean_and_error(series: Array) -> tuple[Array, Array]:
    means = batch_means(series)
    return means.mean(axis=0), means.std(axis=0, ddof=1) / np.sqrt(len(means))
