"""How many independent draws some chains are worth."""

import numpy as np

from sgmc import _native

from .validation import Array

# Most chains forget within so few lags that summing those is quicker than a Fourier transform.
SHORT_LAGS = 128


def effective_count(x: Array) -> Array:
    """For the mean of each series, of two chains or more, shaped (series, chains, draws).

    The correlation time is by Geyer's initial monotone sequence.
    """
    kernels, count = _native.kernels(), x[0].size
    centred, between = kernels.centre_chains(x)
    time = kernels.correlation_times(centred, between, SHORT_LAGS)
    if (slow := time == -np.inf).any():
        covariances = _autocovariances(centred[slow])
        time[slow] = kernels.correlation_times(centred[slow], between[slow], 0, covariances)
    return count / time


def _autocovariances(x: Array) -> Array:
    """The means over the chains, shaped (series, lags)."""
    n = x.shape[2]
    spectrum = np.fft.rfft(x, 1 << (2 * n - 1).bit_length())
    return np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1))[:, :n] / x[0].size
