"""Which rows each gradient uses. The compiled loops draw the same rows, in rows.h."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sgmc import _native

from . import streams
from .metric import LinearMap, Metric
from .streams import Stream
from .validation import Array, one_of, whole

SCHEMES = ("shuffle", "subset", "replacement", "weighted")
# Up to here one word makes an unweighted row, with probabilities even to 1 part in 65,536.
FEW_ROWS = 2**16
ALIAS_SLOT = np.dtype([("threshold", "f8"), ("other", "i8"), ("scale", "f8", 2)])


@dataclass(frozen=True)
class Minibatch:
    """How to estimate the gradient from `size` rows. sgmc scales the estimate by N/n itself.

    scheme
        "shuffle": every row once an epoch, in a new order each epoch. A batch may span two epochs.
        "subset": a fresh batch each step, with no row twice.
        "replacement": independent rows.
        "weighted": independent rows, likelier the more noise they would add, and weighted by the
        inverse of that probability.
    control_variate
        0 for none. With 1 or 2, the log likelihood's Taylor expansion of that order at the mode
        is summed over all the data once, and the batch estimates only the remainder.
    recentre
        With control_variate=1, each chain moves the expansion to its own position at every
        `recentre`-th iteration, for one pass over the data, and no mode is needed. This is SVRG
        (Dubey and others, 2016).
    """

    size: int
    scheme: str = "shuffle"
    control_variate: int = 0
    recentre: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", whole("The minibatch size", self.size))
        one_of("scheme", self.scheme, SCHEMES)
        one_of("control_variate", self.control_variate, (0, 1, 2))
        if self.recentre is not None:
            object.__setattr__(self, "recentre", whole("recentre", self.recentre))
            if self.control_variate != 1:
                raise ValueError("recentre moves a control variate, and needs control_variate=1.")


@dataclass(frozen=True, eq=False)
class Expansion:
    """The gradient of the full-data log likelihood at `centre`, and for order 2 its Hessian."""

    centre: Array
    gradient: Array
    hessian: LinearMap | None = None

    @property
    def order(self) -> int:
        return 1 if self.hessian is None else 2


@dataclass(frozen=True, eq=False)
class Weighting:
    """All that decides the rows' probabilities, besides the data.

    A row's size is the noise that a control variate of this `order` leaves of it, measured in
    `metric`. An `order` of None stands for the subsampled test's bounds. The `most_heavy`
    rows of the largest sizes, which may be all of them, get probabilities of their own. With
    `walled`, a regression's loose predictors are measured only as far out as they can go. The
    test's bounds hold within `radius` of the metric's centre, or if that is None, everywhere.

    The `exact_rows` largest are not drawn, but are in every batch. Rows that a flat tail moves
    count as the largest of all, for the coordinates in `lines`. With `crowded`, a row counts for
    more where many others push the same way. With `summed`, rows are drawn from a Cumulative.

    Stored runs make their tables from this, so any change to the rule needs a field here.
    """

    metric: Metric
    order: int | None
    most_heavy: int
    walled: bool = False
    radius: float | None = None
    exact_rows: int = 0
    lines: Array | None = None
    crowded: bool = False
    summed: bool = False


class Cumulative(NamedTuple):
    """A uniform u draws the first row whose sum of probabilities is above u. The search begins at
    guide[floor(u len(guide))] (Chen and Asau, 1974).

    It takes a third of the memory of an alias table, and far less time to make.
    """

    sums: Array
    guide: Array

    @classmethod
    def of(cls, sizes: Array) -> Self:
        """For probabilities in proportion to `sizes`, which become the sums."""
        sums = np.cumsum(sizes, out=sizes)
        sums /= sums[-1]
        return cls(sums, _native.kernels().guide_to(sums, 1 << (len(sums) // 8).bit_length()))


@dataclass(frozen=True, eq=False)
class Batches:
    """A Minibatch made ready for one data set.

    `alias` has a slot for each row, or else for each of the sorted `heavy` rows and then one that
    stands for all the other rows, evenly. The `exact` rows begin every batch, count once each, and
    are part of its `size`. All three tell which rows are unusual, so a stored or pickled run keeps
    only the `weighting` from which they are made. `cumulative` may stand in for all three.
    """

    size: int
    scheme: str
    n_rows: int
    alias: Array | None = None
    expansion: Expansion | None = None
    recentre: int | None = None
    heavy: Array | None = None
    weighting: Weighting | None = None
    exact: Array | None = None
    cumulative: Cumulative | None = None

    @property
    def n_exact(self) -> int:
        return 0 if self.exact is None else len(self.exact)

    @property
    def lacks_table(self) -> bool:
        return self.scheme == "weighted" and self.alias is None and self.cumulative is None

    @property
    def code(self) -> int:
        """The scheme's number in rows.h."""
        return SCHEMES.index(self.scheme)

    @property
    def grid(self) -> tuple[int, int]:
        """The sides of the permutation's grid. Under 8, a Feistel network mixes poorly."""
        width = max(8, math.isqrt(self.n_rows))
        return max(8, -(-self.n_rows // width)), width

    def described(self) -> Minibatch:
        order = self.expansion.order if self.expansion else int(bool(self.recentre))
        return Minibatch(self.size, self.scheme, order, self.recentre)

    def draw(self, key: int, chains: int, index: int, first_chain: int = 0) -> tuple[Array, Array]:
        """The rows of gradient number `index`, and each row's factor. Both are (chains, size)."""
        if self.exact is not None:
            rest = replace(self, size=self.size - self.n_exact, exact=None)
            rows, scale = rest.draw(key, chains, index, first_chain)
            exact = np.tile(self.exact, (chains, 1))
            return np.hstack([exact, rows]), np.hstack([np.ones(exact.shape), scale])
        chain, place = first_chain + np.arange(chains)[:, None], np.arange(self.size)
        scale = np.full((chains, self.size), self.n_rows / self.size)
        if self.scheme == "shuffle":
            epoch, place = np.divmod(index * self.size + place, self.n_rows)
            return self._permute(streams.words(key, Stream.ROWS, chain, epoch), place), scale
        if self.scheme == "subset":
            return self._permute(streams.words(key, Stream.ROWS, chain, index), place), scale
        if self.scheme == "replacement" and self.n_rows <= FEW_ROWS:
            quarter = (self.size + 3) // 4
            words = streams.words(key, Stream.ROWS, chain, index * quarter + np.arange(quarter))
            words = words.swapaxes(1, 2).reshape(chains, -1)[:, : self.size]
            return words.astype(np.int64) * self.n_rows >> 32, scale
        pairs = (self.size + 1) // 2
        words = streams.words(key, Stream.ROWS, chain, index * pairs + np.arange(pairs))
        words = words.reshape(chains, -1, 2)[:, : self.size]
        if self.cumulative is not None:
            sums = self.cumulative.sums
            rows = sums.searchsorted(_below(words, 1)[1], "right")
            return rows, 1 / ((sums[rows] - np.where(rows, sums[rows - 1], 0)) * self.size)
        rows, remainder = _below(words, self.n_rows if self.alias is None else len(self.alias))
        if self.alias is None:
            return rows, scale
        slot = self.alias[rows]
        own = remainder < slot["threshold"]
        scale = np.where(own, slot["scale"][..., 0], slot["scale"][..., 1]) / self.size
        rows = np.where(own, rows, slot["other"])
        if self.heavy is None:
            return rows, scale
        light, is_light = self.n_rows - len(self.heavy), rows == len(self.heavy)
        words = streams.words(key, Stream.ROWS, chain, 2**62 + index * self.size + place)
        rank = _below(words, light)[0]
        rank += np.searchsorted(self.heavy - np.arange(len(self.heavy)), rank, "right")
        rows = np.where(is_light, rank, np.append(self.heavy, 0)[rows])
        return rows, np.where(is_light, light * scale, scale)

    def _permute(self, keys: Array, place: Array) -> Array:
        """The row at each place of the order that its key names, with no table of all rows."""
        height, width = self.grid
        keys, cell = np.broadcast_arrays(keys, place[:, None])
        cell = cell[..., 0].copy()
        # A cell beyond the last row is permuted again, until it lands on a row.
        outside = np.ones(cell.shape, bool)
        while outside.any():
            down, across = np.divmod(cell[outside], width)
            key = keys[outside]
            for turn in range(0, 8, 2):
                down = (down + _hash(across, key[:, 0], turn, height)) % height
                across = (across + _hash(down, key[:, 1], turn + 1, width)) % width
            cell[outside] = down * width + across
            outside = cell >= self.n_rows
        return (cell + _below(keys[..., 2:], self.n_rows)[0]) % self.n_rows


@dataclass(frozen=True, eq=False, kw_only=True)
class DrawnBatches(Batches):
    """Batches drawn beforehand for the compiled loops, shaped (chains, gradients, size)."""

    rows: Array
    scale: Array
    first_chain: int
    first_index: int


def _hash(fixed: Array, key: Array, turn: int, side: int) -> Array:
    mixed = (fixed.astype(np.uint32) + key + np.uint32(turn * 0x9E3779B9 % 2**32)) * 0x85EBCA6B
    mixed = (mixed ^ (mixed >> 15)) * 0xC2B2AE35
    return ((mixed >> 8).astype(np.float32) * np.float32(side / 2**24)).astype(np.int64)


def _below(pair: Array, n: int) -> tuple[Array, Array]:
    """The whole and fractional parts of n u, where two words make the uniform u."""
    low, high = pair[..., 0].astype(np.uint64), pair[..., 1].astype(np.uint64)
    n_high, n_low = divmod(n, 2**32)
    middle = high * n_low + (low * n_low >> 32)
    carry = (middle & 0xFFFFFFFF) + low * n_high
    whole_part = high * n_high + (middle >> 32) + (carry >> 32)
    return whole_part.astype(np.int64), ((high << 32 | low) * n >> 11) / 2**53


def alias_table(probabilities: Array) -> Array:
    """Walker's table, which draws a weighted row in constant time. One of probability 0 has a
    factor of 0, in case rounding lets it be drawn."""
    # A slot that straddled two cache lines would cost a draw a second miss.
    size = ALIAS_SLOT.itemsize
    space = np.empty(size * (len(probabilities) + 1), np.uint8)
    table = space[-space.ctypes.data % size :][: size * len(probabilities)].view(ALIAS_SLOT)
    _native.kernels().fill_slots(table, np.ascontiguousarray(probabilities, float))
    return table


def needs_mode(minibatch: Minibatch | int | None) -> bool:
    if not isinstance(minibatch, Minibatch):
        return False
    has_fixed_centre = minibatch.control_variate > 0 and not minibatch.recentre
    return has_fixed_centre or minibatch.scheme == "weighted"


def check_minibatch(
    minibatch: Minibatch | int | None, n_rows: int | None
) -> Minibatch | int | None:
    if minibatch is None:
        return None
    if n_rows is None:
        raise ValueError("minibatch needs a target with rows of data, such as a GLM.")
    stated = minibatch if isinstance(minibatch, Minibatch) else Minibatch(minibatch)
    if stated.size > n_rows and stated.scheme in ("shuffle", "subset"):
        raise ValueError(
            f"A minibatch of {stated.size:,} is more than the {n_rows:,} rows of data. Use a "
            "smaller one, scheme='replacement', or minibatch=None for all the data."
        )
    return minibatch if isinstance(minibatch, Minibatch) else stated.size
