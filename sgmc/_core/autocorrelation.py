"""How many independent draws some chains are worth."""

import numpy as np

from .validation import Array

# Most chains forget within so few lags that summing those is quicker than a Fourier transform.
SHORT_LAGS = (10, 32)


def effective_count(x: Array) -> Array:
    """For the mean of each series, of two chains or more, shaped (series, chains, draws)."""
    count, n, means = x[0].size, x.shape[2], x.mean(axis=2)
    # A constant counts as independent draws.
    time, left = np.ones(len(x)), np.flatnonzero(np.ptp(x, axis=(1, 2)))
    centred, between = x - means[..., None], means.var(axis=1, ddof=1)
    most = max(2, (n - 1) // 2 * 2)
    for lags in (*(short for short in SHORT_LAGS if short < most), most):
        if not len(left):
            break
        covariance = _lagged_products(centred if len(left) == len(x) else centred[left], lags)
        covariance /= count
        variance = covariance[:, :1]
        correlation = 1 - (variance * n / (n - 1) - covariance) / (variance + between[left, None])
        correlation[:, 0] = 1
        found, has_ended = _correlation_time(correlation)
        time[left], left = np.maximum(found, 1 / np.log10(count)), left[~has_ended]
    return count / time


def _lagged_products(x: Array, lags: int) -> Array:
    """Summed over the chains, and shaped (parameters, lags)."""
    n = x.shape[2]
    if lags <= SHORT_LAGS[-1]:
        products = [np.vecdot(x[..., lag:], x[..., : n - lag]) for lag in range(lags)]
        return np.sum(products, axis=2).T
    spectrum = np.fft.rfft(x, 1 << (2 * n - 1).bit_length())
    return np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1))[:, :lags]


def _correlation_time(correlation: Array) -> tuple[Array, Array]:
    """By Geyer's initial monotone sequence, and whether that ended within these lags."""
    pairs = correlation[:, ::2] + correlation[:, 1::2]
    ends = ~(pairs > 0)
    has_ended = np.asarray(ends.any(axis=1))
    rows, last = np.arange(len(pairs)), np.where(has_ended, ends.argmax(axis=1), ends.shape[1] - 1)
    is_before = np.arange(pairs.shape[1]) < last[:, None]
    total = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=is_before)
    even = correlation[rows, 2 * last]
    return 2 * total - 1 + np.where(pairs[rows, last] < 0, np.maximum(even, 0), even), has_ended
