"""A quick look at every coordinate by batch means, to pick the few that deserve a close one."""

import math

import numpy as np

from sgmc._adapt.bias import batch_means, mean_and_error, mean_square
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
        self._places = result.places(int(np.clip(2e6 / dim, 2000, 16_000)) // chains)
        found, first = [], 0
        with np.errstate(all="ignore"):
            for x in column_blocks(self._draws, np.arange(dim), self._places):
                columns = np.arange(first, first := first + x.shape[2])
                if x.shape[2] < 32:
                    # NumPy sums slowly across a short last axis, unless that lies first in memory.
                    x = np.moveaxis(np.moveaxis(x, 2, 0).copy(), 0, 2)
                is_constant = (x == x[0, 0]).all(axis=(0, 1))
                if result.has_derived:
                    is_constant |= np.ptp(x, axis=(0, 1)) < ROUNDING * abs(x[0, 0])
                found.append([is_constant, _drift(self._unconstrained(x, columns)), *_tails(x)])
        is_constant, drift, kurtosis, sd_error = np.hstack(found)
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
    suspects = np.flatnonzero(is_suspect)
    return suspects[np.argsort(-values[suspects], kind="stable")]


def _drift(x: Array) -> Array:
    """The larger share of variance between batches: of the draws, or of their distances from the
    mean. It is 1 where there is none to share."""
    centred = x - x.mean(axis=(0, 1))
    variance = mean_square(centred)
    level = batch_means(centred).var(axis=0) / variance
    distance = np.abs(centred, out=centred)
    spread = batch_means(distance).var(axis=0) / (variance - distance.mean(axis=(0, 1)) ** 2)
    return np.nan_to_num(np.maximum(level, spread), nan=1)


def _tails(x: Array) -> tuple[Array, Array]:
    """The kurtosis, and the Monte Carlo error of the sd as a share of it."""
    squares = x - x.mean(axis=(0, 1))
    squares *= squares
    squares /= squares.mean(axis=(0, 1))
    return mean_square(squares), mean_and_error(squares)[1] / 2
