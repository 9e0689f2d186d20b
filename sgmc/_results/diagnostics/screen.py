"""A quick look at every coordinate by batch means, to pick the few that deserve a close one."""

import math

import numpy as np

from sgmc import _native
from sgmc._adapt.bias import BatchMoments, batch_moments
from sgmc._core import Array
from sgmc._core.bounds import Bounds

from ..blocks import column_blocks, read_columns
from ..result import Result

MOST_CHAINS = 16
# The share of the variance that lies between batches, where the effective sample size is 800.
DRIFT = 0.04
# Kurtoses: of tails that are plainly not normal, and of heavy ones.
NOT_NORMAL, HEAVY = 4.0, 7.0
# The error of an sd, as a share of it. Batch means are rough, so this is below the limits.
SD_ERROR = 0.035
# So many of its suspects get a close look, in chains of at least so many draws.
MOST_DRIFTING, MOST_HEAVY, FEWEST_TO_COMPARE = 16, 4, 8
# How chance worsens the worst of many estimates, with the log of their number: of a correlation
# time, and of an sd's error. Both are from simulated autoregressions, normal and skewed.
MIXING_GROWTH, TAIL_GROWTH = 0.15, 0.4
# A derived value that varies by less than this share, as a correlation of 1 does, is constant.
ROUNDING = 1e-12


class Screen:
    """From evenly spaced draws of the first chains, which must have several each.

    `drifting` lists the coordinates whose level or spread changes between stretches of the chains,
    and `heavy` those whose sd rests on a few draws, each with the worst first. `constant` lists
    those with one value throughout, and `not_normal` lists those with tails beyond a normal's.
    """

    def __init__(self, result: Result) -> None:
        self._bounds, self._draws = result.density.bounds, result.draws[:MOST_CHAINS]
        chains, _, dim = self._draws.shape
        self._places = result.places(min(max(2_000_000 // dim, 2000), 16_000) // chains)
        found, first = [], 0
        with np.errstate(all="ignore"):
            for x in column_blocks(self._draws, np.arange(dim), self._places):
                columns = np.arange(first, first := first + x.shape[2])
                width, moments = _scaled_moments(x)
                is_constant = width == 0
                if result.has_derived:
                    is_constant |= width < ROUNDING * abs(x[0, 0])
                u = self._unconstrained(x, columns)
                drift = _drift(moments if u is x else _scaled_moments(u)[1])
                found.append([is_constant, drift, *_tails(moments)])
        is_constant, drift, kurtosis, sd_error = np.concatenate(found, axis=1)
        self.constant = np.flatnonzero(is_constant)
        self.drifting = _worst_first(drift, (drift > DRIFT) & (is_constant == 0))
        is_shown = is_constant == 0
        if report := result.density.report:
            is_shown &= np.isin(result.names, report.names)  # no other sd is shown
        self.heavy = _worst_first(sd_error, is_shown & (kurtosis > HEAVY) & (sd_error > SD_ERROR))
        self.not_normal = _worst_first(kurtosis, is_shown & (kurtosis > NOT_NORMAL))

    def draws(self, columns: Array) -> Array:
        """Those that were screened, unconstrained, and shaped (chains, draws, columns)."""
        return self._unconstrained(read_columns(self._draws, columns, self._places), columns)

    def _unconstrained(self, x: Array, columns: Array) -> Array:
        if not (bounds := self._bounds):
            return x
        pairs = np.c_[bounds.low[columns], bounds.high[columns]]
        if np.isinf(pairs).all():
            return x
        return Bounds(pairs, [bounds.names[j] for j in columns]).unconstrain(x)


def allowance(count: int, growth: float) -> float:
    """The factor by which a limit is eased when `count` coordinates come near it. Those that are
    plainly fine do not count, so a lone fault among thousands is judged as it would be alone."""
    return 1 + growth * math.log(max(1, count / MOST_DRIFTING))


def _worst_first(values: Array, is_suspect: Array) -> Array:
    (suspects,) = is_suspect.nonzero()
    return suspects[(-values[suspects]).argsort(kind="stable")]


def _scaled_moments(x: Array) -> tuple[Array, BatchMoments]:
    """The range of each coordinate, and its central moments in that unit, where none overflows."""
    low, high, total, _ = _native.kernels().column_sums(x.reshape(-1, x.shape[2]), None, x[0, 0])
    width = np.where(np.isnan(total), np.nan, high - low)
    return width, batch_moments(x, x[0, 0] + total / x[..., 0].size, 1 / width)


def _drift(moments: BatchMoments) -> Array:
    """The larger share of variance between batches: of the draws, or of their distances from the
    mean. It is 1 where there is none to share."""
    _, distance, variance, _ = moments.mean
    level, spread, _, _ = moments.between
    share = np.maximum(level / variance, spread / (variance - distance * distance))
    return np.where(np.isnan(share), 1, share)


def _tails(moments: BatchMoments) -> tuple[Array, Array]:
    """The kurtosis, and the Monte Carlo error of the sd as a share of it."""
    _, _, variance, fourth = moments.mean
    return fourth / (variance * variance), moments.error[2] / (2 * variance)
