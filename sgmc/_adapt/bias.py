"""The bias check: two identities that true draws obey, and that R-hat knows nothing of.

Under the density at temperature T, E g = 0 and Cov(x, g) = -T I, for any unbiased gradient
estimate g. Along a direction, -Cov(x, g)/T is the draws' temperature over that asked for. Only for
a Gaussian is it the factor by which the variance is off, and the mean of g the mean's shift.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sgmc import _native
from sgmc._core import Array
from sgmc._core.metric import matrix_power

BATCHES = 32
FALSE_ALARMS = 0.01
# Of coordinates.
MANY = 100
# Variances within this factor, and means within this many sds, count as right.
VARIANCE_TOLERANCE = 1.07**2
MEAN_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class BiasReport:
    """`variance_factor` should be 1, and `mean_shift`, in posterior sds, 0.

    Each is from the direction with the strongest evidence against that, and comes with its Monte
    Carlo error. `coordinate` is the parameter most involved in the worse of the two. They are the
    errors of the variance and the mean only if the density is Gaussian.
    """

    biased: bool
    variance_factor: float
    variance_error: float
    mean_shift: float
    mean_error: float
    coordinate: int


class BatchMoments(NamedTuple):
    """The `mean` of all the draws, and the mean and the variance of the batches' means."""

    mean: Array
    of_batches: Array
    between: Array
    freedom: int  # one less than the number of batches

    @property
    def error(self) -> Array:
        """It is rough, but quick enough to find after every call."""
        return np.sqrt(self.between / self.freedom)


def batch_moments(
    series: Array, centre: Array | None = None, scale: Array | None = None
) -> BatchMoments:
    """The batches are about 32 stretches, or whole chains if there are more.

    With z = (series - centre) * scale, each result has rows for z, |z|, z^2 and z^4.
    """
    chains, draws, _ = series.shape
    pieces = min(draws, math.ceil(BATCHES / chains))
    mean, of_batches, between = _native.kernels().batch_moments(series, pieces, centre, scale)
    return BatchMoments(mean, of_batches, between, chains * pieces - 1)


def mean_and_error(series: Array) -> tuple[Array, Array]:
    moments = batch_moments(series.reshape(*series.shape[:2], -1))
    return moments.of_batches, moments.error


def mean_square(series: Array) -> Array:
    return np.einsum("cdj,cdj->j", series, series) / series[..., 0].size


def whiten(x: Array, g: Array) -> tuple[Array, Array]:
    """Centred draws of about unit covariance, and their gradients in the same coordinates."""
    dim = x.shape[-1]
    x = x - batch_moments(x).mean
    sd = np.sqrt(mean_square(x))
    sd[sd == 0] = 1
    x /= sd
    flat = x.reshape(-1, dim)
    if 1 < dim <= min(1000, len(flat) / 10):
        root = matrix_power(flat.T @ flat / len(flat) + 1e-14 * np.eye(dim), 0.5)
        scores = g.reshape(-1, dim) @ (root * sd[:, None])
        return (flat @ np.linalg.inv(root)).reshape(x.shape), scores.reshape(x.shape)
    return x, g * sd


def assess(x: Array, g: Array, slack: float = 0.07) -> BiasReport:
    """Test draws shaped (chains, draws, dim), given their gradients over the temperature.

    A variance may be off by `slack` unchallenged.
    """
    if not np.isfinite(g).all():
        coordinate = int(np.argwhere(~np.isfinite(g))[0, 2])
        return BiasReport(True, np.inf, np.nan, np.nan, np.nan, coordinate)
    x, g = whiten(x, g)
    dim, products = x.shape[-1], x * g
    products *= -1
    series, coordinates = [products, (products @ np.full(dim, 1 / dim))[..., None]], [*range(dim)]
    coordinates.append(int(np.abs(batch_moments(products).mean - 1).argmax()))
    if 1 < dim <= 300 and x.shape[1] >= 4:
        extreme, blamed = _extreme_directions(x, g)
        series, coordinates = [*series, extreme], coordinates + blamed
    factor, error = np.concatenate([mean_and_error(part) for part in series], axis=1)
    # The error grows with the factor itself, so it is rescaled to what a right run would have.
    relative = error / np.maximum(factor, 0.2) + 1e-12
    relative[:dim] = _moderated(relative[:dim])
    wide = np.log(np.maximum(factor, 1e-9) / (1 + slack)) / relative
    narrow = (1 - slack - factor) / relative
    evidence = np.maximum(wide, narrow)
    outside = (factor > VARIANCE_TOLERANCE) | (factor < 1 / VARIANCE_TOLERANCE)

    # The draws' sd is too large by the root of the factor, and the mean of g scales with it.
    shift, shift_error = mean_and_error(g) / np.sqrt(np.maximum(factor[:dim], 1))
    shift_evidence = (np.abs(shift) - slack) / (_moderated(shift_error) + 1e-12)

    z = math.sqrt(2 * math.log((len(factor) + dim) / FALSE_ALARMS)) - 0.5
    z *= 1 + (z * z + 1) / (4 * (BATCHES - 1))  # Student's t, for errors that are estimated
    off, shifted = outside & (evidence > z), (np.abs(shift) > MEAN_TOLERANCE) & (shift_evidence > z)
    i = int(np.where(off, np.abs(factor - 1), 0).argmax() if off.any() else evidence.argmax())
    j = int(shift_evidence.argmax())
    return BiasReport(
        biased=bool(off.any() or shifted.any()),
        variance_factor=float(factor[i]),
        variance_error=float(error[i]),
        mean_shift=float(-shift[j]),
        mean_error=float(shift_error[j]),
        coordinate=j if shifted.any() and not off.any() else coordinates[i],
    )


def _moderated(errors: Array) -> Array:
    """Among thousands of errors some are far too small by chance, above all where the draws are
    skewed, so each is raised towards their median. The limit on that grows slowly with their
    number, and keeps the power of a coordinate that truly mixes faster than the rest."""
    if len(errors) <= MANY:
        return errors
    return np.clip(np.median(errors), errors, errors * (len(errors) / MANY) ** 0.1)


def _extreme_directions(x: Array, g: Array) -> tuple[Array, list[int]]:
    """The products along the narrowest and the widest direction, and the coordinates behind them.

    Each half of the draws is tested along the other half's eigenvectors. Its own would look
    extreme by chance alone.
    """
    half, dim = x.shape[1] // 2, x.shape[-1]
    parts = []
    for tested, other in ((slice(half), slice(half, None)), (slice(half, None), slice(half))):
        cross = -x[:, other].reshape(-1, dim).T @ g[:, other].reshape(-1, dim)
        directions = np.linalg.eigh(cross + cross.T)[1][:, [0, -1]]
        parts.append(-(x[:, tested] @ directions) * (g[:, tested] @ directions))
    return np.concatenate(parts, axis=1), np.abs(directions).argmax(axis=0).tolist()
