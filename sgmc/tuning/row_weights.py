"""From the size of each row's noise to the probability of drawing it.

A table for all the rows takes 32 bytes a row, which may be more than the rows do. So on data too
large to load only the heaviest rows get probabilities of their own, and the rest share one. Those
that matter are few: the rows' leverages add up to the number of parameters.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..chunked import Chunked, fold
from ..validation import Array
from .curvature import Mapper

# The share of draws that is uniform. A row that adds no noise near the mode may do so further out.
UNIFORM_SHARE = 0.1
MOST_HEAVY = 2**16


class Heaviest(NamedTuple):
    """The rows whose sizes are above `floor`, and the sum of the other rows' squared sizes."""

    rows: Array
    sizes: Array
    floor: float = 0.0
    squares: float = 0.0

    def above(self, floor: float) -> "Heaviest":
        if floor <= self.floor:
            return self
        kept = self.sizes > floor
        squares = self.squares + float((self.sizes[~kept] ** 2).sum())
        return Heaviest(self.rows[kept], self.sizes[kept], floor, squares)

    def trimmed(self) -> "Heaviest":
        excess = len(self.sizes) - MOST_HEAVY
        return self.above(np.partition(self.sizes, excess - 1)[excess - 1]) if excess > 0 else self

    def merged(self, later: "Heaviest") -> "Heaviest":
        first, second = self.above(later.floor), later.above(self.floor)
        rows, sizes = (np.concatenate(pair) for pair in zip(first[:2], second[:2], strict=True))
        both = Heaviest(rows, sizes, first.floor, first.squares + second.squares)
        return both.trimmed() if len(rows) > 1.5 * MOST_HEAVY else both


def weigh_rows(
    size_block: Callable[[Any], Array], arrays: Sequence[Any], block_rows: int, mapper: Mapper = map
) -> tuple[Array, Array | None]:
    """The probabilities of an alias table's slots, and the `heavy` rows, as Batches has them."""

    def sizes(block: list[Any]) -> Array:
        # No row gains from being drawn more than once a batch, so none may crowd out the rest.
        return np.minimum(np.nan_to_num(size_block(block), nan=1e3), 1e3) + 1e-300

    n_rows = arrays[0].shape[0]
    if n_rows <= MOST_HEAVY or not any(isinstance(array, Chunked) for array in arrays):
        size = np.concatenate(fold(lambda block, _: [sizes(block)], arrays, block_rows, mapper))
        size *= (1 - UNIFORM_SHARE) / size.sum()
        return np.add(size, UNIFORM_SHARE / n_rows, out=size), None

    def of_block(block: list[Any], first: int) -> Heaviest:
        size = sizes(block).astype(float)
        return Heaviest(first + np.arange(len(size)), size)

    found = fold(of_block, arrays, block_rows, mapper, Heaviest.merged).trimmed()
    # Rows that share a probability add least noise with that of their root mean square size.
    light = n_rows - len(found.rows)
    size = np.append(found.sizes, np.sqrt(light * found.squares) + 1e-300)
    counts = np.append(np.ones(len(found.rows)), light)
    return (1 - UNIFORM_SHARE) * size / size.sum() + UNIFORM_SHARE * counts / n_rows, found.rows
