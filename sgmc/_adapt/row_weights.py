"""From the size of each row's noise to the probability of drawing it.

A table for all the rows takes 32 bytes a row, which may be more than the rows do. So on data too
large to load only the heaviest rows get probabilities of their own, and the rest share one. Those
that matter are few: the rows' leverages add up to the number of parameters.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sgmc._core import Array, Mapper
from sgmc._data.chunked import Chunked, fold

# The share of draws that is uniform. A row that adds no noise near the mode may do so further out.
UNIFORM_SHARE = 0.1
MOST_HEAVY = 2**16


class Heaviest(NamedTuple):
    """The rows whose sizes are above `floor`, and the sum of the other rows' squared sizes.

    `parts` are joined only now and then. Each holds row numbers over their sizes.
    """

    parts: list[Array]
    held: int
    floor: float = 0.0
    squares: float = 0.0

    def above(self, floor: float) -> "Heaviest":
        if floor <= self.floor:
            return self
        table = np.hstack(self.parts)
        kept = table[1] > floor
        squares = self.squares + float((table[1, ~kept] ** 2).sum())
        return Heaviest([table[:, kept]], int(kept.sum()), floor, squares)

    def trimmed(self, most: int) -> "Heaviest":
        cut = self.held - most - 1
        return self if cut < 0 else self.above(np.partition(np.hstack(self.parts)[1], cut)[cut])

    def merged(self, later: "Heaviest", most: int) -> "Heaviest":
        a, b = self.above(later.floor), later.above(self.floor)
        parts = a.parts + b.parts if b.held else a.parts
        both = Heaviest(parts, a.held + b.held, a.floor, a.squares + b.squares)
        return both.trimmed(most) if both.held > 1.25 * most else both


def most_heavy(arrays: Sequence[Any]) -> int:
    """How many rows of this data get probabilities of their own."""
    n_rows = arrays[0].shape[0]
    return min(n_rows, MOST_HEAVY) if any(isinstance(a, Chunked) for a in arrays) else n_rows


def weigh_rows(
    size_block: Callable[[Any], Array],
    arrays: Sequence[Any],
    block_rows: int,
    mapper: Mapper = map,
    most: int | None = None,
) -> tuple[Array, Array | None]:
    """The probabilities of an alias table's slots, and the `heavy` rows, as Batches has them.

    `most` rows get slots of their own, or by default as many as suits the data.
    """

    def sizes(block: list[Any]) -> Array:
        # No row gains from being drawn more than once a batch, so none may crowd out the rest.
        return np.minimum(np.nan_to_num(size_block(block), nan=1e3), 1e3) + 1e-300

    n_rows, most = arrays[0].shape[0], most or most_heavy(arrays)
    if most >= n_rows:
        size = np.concatenate(fold(lambda block, _: [sizes(block)], arrays, block_rows, mapper))
        size *= (1 - UNIFORM_SHARE) / size.sum()
        return np.add(size, UNIFORM_SHARE / n_rows, out=size), None

    def of_block(block: list[Any], first: int) -> Heaviest:
        size = sizes(block)
        return Heaviest([np.stack([first + np.arange(len(size)), size], dtype=float)], len(size))

    found = fold(of_block, arrays, block_rows, mapper, partial(Heaviest.merged, most=most))
    found = found.trimmed(most)
    heavy, size = np.hstack(found.parts)
    # Rows that share a probability add least noise with that of their root mean square size.
    light = n_rows - len(heavy)
    size = np.append(size, np.sqrt(light * found.squares) + 1e-300)
    counts = np.append(np.ones(len(heavy)), light)
    probabilities = (1 - UNIFORM_SHARE) * size / size.sum() + UNIFORM_SHARE * counts / n_rows
    return probabilities, heavy.astype(np.int64)
