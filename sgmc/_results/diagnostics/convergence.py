"""Effective sample size, R-hat and Monte Carlo error, of draws shaped (chains, draws, ...).

They are those of Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021), and the tests hold them
to ArviZ's numbers. ArviZ takes one parameter at a time, which is too slow for thousands.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from statistics import NormalDist

import numpy as np

from sgmc import _native
from sgmc._core import Array
from sgmc._core.autocorrelation import effective_count

from ..blocks import column_blocks

FEWEST_DRAWS = 4


class Series:
    """The draws of a few parameters, laid out as (parameters, chains, draws).

    A statistic is NaN for a parameter with a draw that is not finite, or with too few draws.
    """

    def __init__(self, draws: Array) -> None:
        self.x = np.ascontiguousarray(draws.transpose(2, 0, 1), float)

    @cached_property
    def ordered(self) -> Array:
        return np.sort(self.x.reshape(len(self.x), -1))

    def ess_bulk(self) -> Array:
        return self._if_valid(lambda: effective_count(self._ranked[0]))

    def ess_bulk_and_spread(self) -> Array:
        """The second row is for the draws' distances from the median."""
        return self._if_valid(lambda: effective_count(self._both_scores).reshape(2, -1))

    def ess_tail(self) -> Array:
        def below(level: float) -> Array:
            place = int(level * (self.x[0].size - 1))
            return effective_count(
                _halves(self.x <= self.ordered[:, place, None, None]).astype(float)
            )

        return self._if_valid(lambda: np.minimum(below(0.05), below(0.95)))

    def r_hat(self) -> Array:
        """The larger of those of the draws and of their distances from the median."""
        if self.x.shape[1] == 1:
            half = self.x.shape[2] // 2
            return Series(np.stack([self.x.T[:half, 0], self.x.T[half : 2 * half, 0]])).r_hat()
        return self._if_valid(lambda: np.fmax(*_rhat(self._both_scores).reshape(2, -1)))

    def error_of_mean(self, weights: Array) -> Array:
        """For draws of mean 0 under the weights."""
        return self._error(self.x * (weights * len(weights)))

    def error_of_sd(self, weights: Array) -> Array:
        """As a share of the sd, for draws of mean 0 and sd 1 under the weights."""
        return self._error((self.x * self.x - 1) * (weights * len(weights))) / 2

    @cached_property
    def _ranked(self) -> tuple[Array, Array]:
        return _normal_scores(_halves(self.x))

    @cached_property
    def _both_scores(self) -> Array:
        """Of all the parameters, and then of their distances from the median."""
        scores, median = self._ranked
        folded, _ = _normal_scores(np.abs(_halves(self.x) - median[:, None, None]))
        return np.concatenate([scores, folded])

    def _error(self, x: Array) -> Array:
        return self._if_valid(
            lambda: x.std(axis=(1, 2), ddof=1) / np.sqrt(effective_count(_halves(x)))
        )

    def _if_valid(self, statistic: Callable[[], Array]) -> Array:
        if self.x.shape[2] < FEWEST_DRAWS:
            return np.full(len(self.x), np.nan)
        with np.errstate(all="ignore"):
            return np.where(np.isfinite(self.x).all(axis=(1, 2)), statistic(), np.nan)


def effective_size(x: Array, method: str) -> Array:
    return _of_each({"bulk": Series.ess_bulk, "tail": Series.ess_tail}[method], x)


def rhat(x: Array) -> Array:
    return _of_each(Series.r_hat, x)


def _of_each(statistic: Callable[[Series], Array], x: Array) -> Array:
    flat = x.reshape(*x.shape[:2], -1)
    blocks = column_blocks(flat, np.arange(flat.shape[2]))
    return np.concatenate([statistic(Series(block)) for block in blocks]).reshape(x.shape[2:])


def _halves(x: Array) -> Array:
    """Each chain as two, without any middle draw."""
    half = x.shape[2] // 2
    return (np.delete(x, half, axis=2) if x.shape[2] % 2 else x).reshape(len(x), -1, half)


def _normal_scores(x: Array) -> tuple[Array, Array]:
    """The normal quantile of each draw's rank among its parameter's, and each one's median."""
    count = x[0].size
    order, ordered = _sorted(x.reshape(-1, count))
    scores = _native.kernels().rank_scores(order, ordered, _score_table(count))
    return scores.reshape(x.shape), (ordered[:, count // 2 - 1] + ordered[:, count // 2]) / 2


def _sorted(x: Array) -> tuple[Array, Array]:
    """The places in the flattened `x` that sort each row, and the sorted rows.

    NumPy sorts twice as fast as it argsorts, so each value carries its place in its last bits.
    Positive floats are in the same order as their bits.
    """
    mask = (1 << x.shape[1].bit_length()) - 1
    order = (x - x.min(axis=1, keepdims=True)).view(np.int64)
    order &= ~mask
    order |= np.arange(x.shape[1])
    order.sort()
    order &= mask
    order += x.shape[1] * np.arange(len(x))[:, None]
    ordered = x.take(order)
    # Values that differ only in those bits may be out of order.
    for row in (ordered[:, 1:] < ordered[:, :-1]).any(axis=1).nonzero()[0]:
        again = ordered[row].argsort(kind="stable")
        order[row], ordered[row] = order[row, again], ordered[row, again]
    return order, ordered


@lru_cache(2)
def _score_table(count: int) -> Array:
    """For the ranks 1, 1.5, 2 and so on up to `count`, with Blom's offset."""
    levels = (np.arange(2, count + 2) / 2 - 3 / 8) / (count + 1 / 4)
    lower = np.fromiter(map(NormalDist().inv_cdf, levels), float, count)
    return np.r_[lower, -lower[-2::-1]]


def _rhat(x: Array) -> Array:
    (centred, between), (_, chains, n) = _native.kernels().centre_chains(x), x.shape
    flat = centred.reshape(len(x), -1)
    return np.sqrt(between * (chains * (n - 1)) / np.vecdot(flat, flat) + (n - 1) / n)
