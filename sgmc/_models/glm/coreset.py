"""A small regression whose posterior is much like a large one's, on which to begin the search."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sgmc._core.device import on_device
from sgmc._core.validation import Array
from sgmc._data.chunked import fold
from sgmc._data.design import Rows

from .regression import Regression

# Enough for a Hessian that is right to about a sixth.
ROWS_A_PARAMETER = 40
# On fewer rows a pass costs no more than the algebra of a step.
FEWEST = 2**14
# Its multiples modulo 1 are spread evenly, in step with no period that the rows may have.
GOLDEN = (5**0.5 - 1) / 2


def few_rows(model: Regression) -> Regression | None:
    """Each row that is kept has the inverse of its chance as a weight. None if too many would be.

    The few rows that decide a rare column, or a rare outcome, are given a better chance. On a GPU
    whole passes are quick, so none are picked.
    """
    rows, columns = model.rows, model.columns
    size = max(ROWS_A_PARAMETER * model.dim, min(model.n_rows / 25, 2**19 / model.dim))
    if model.n_rows < max(4 * size, FEWEST) or on_device(rows.X):
        return None
    share, each = size / model.n_rows, min(200, size / len(columns.mean))
    # How many rows at a column's far end would make up its variance. For a dummy, it is its count.
    above, below = columns.high - columns.mean, columns.low - columns.mean
    far = np.where(columns.sd > 0, np.where(above > -below, above, below), 1)
    count = np.maximum(1, model.n_rows * (columns.sd / far) ** 2)
    rare = (columns.sd > 0) & (count * share < each / 2)
    pull = rare * np.minimum(1, each / count) / far
    for dummies, members in _rare_references(model, each / 2 / share):
        pull[dummies] -= min(1, each / members) / (columns.high - columns.low)[dummies]
    shares = _outcome_shares(model)

    def of_block(arrays: list[Any], first: int) -> list[tuple[Array, Array]]:
        block = Rows(*arrays)
        chance = size * block.weighted(shares(block))
        if block.X is not None:
            chance += np.abs(block.design.matmul(pull) - columns.mean @ pull)
        places = GOLDEN * np.arange(first, first + len(chance), dtype=float)
        kept = np.flatnonzero(places - np.floor(places) < chance)
        return [(first + kept, np.minimum(1, chance[kept]))]

    arrays = rows.X if pull.any() else None, *rows[1:]
    parts = fold(of_block, arrays, rows.design.block_rows())
    kept, chances = map(np.concatenate, zip(*parts, strict=True))
    if not 0 < len(kept) < min(4 * size, model.n_rows / 2):
        return None
    few = rows.take(kept)
    return model.with_rows(few._replace(weights=few.weighted(1 / chances)))


def _rare_references(model: Regression, most: float) -> Iterator[tuple[slice, float]]:
    """Runs of dummies that never overlap, and leave fewer than `most` rows to a reference level.
    Each comes with the number of those rows."""
    columns, dummy = model.columns, model.columns.two_valued
    gaps = np.where(dummy, columns.high - columns.low, 1)
    # Any other column takes up more than all the rows, so that no run includes it.
    totals = np.r_[0, np.where(dummy, (columns.mean - columns.low) / gaps, 2).cumsum()]
    ends = totals.searchsorted(totals[:-1] + 1 - 0.5 / model.n_rows) - 1
    left = model.n_rows * (1 - (totals[ends] - totals[:-1]))
    done = 0
    for first in np.flatnonzero((left < most) & (ends > np.arange(len(ends)) + 1)):
        run = slice(first, ends[first])
        if first >= done:
            weights = np.zeros(len(gaps))
            weights[run] = 1 / gaps[run]
            first_rows = model.rows.design.take(slice(256))
            if (first_rows.matmul(weights) - columns.low @ weights).max() < 1.5:
                done = run.stop
                yield run, left[first]


def _outcome_shares(model: Regression) -> Callable[[Rows], Array]:
    """From a block to its rows' shares, whose weighted sum over all the rows is 1.

    Each class gets as much as any other. Of a numeric response, half goes evenly, and half to
    what makes up the curvature: large counts, or the squares that decide sigma.
    """
    family, level, unit = model.family, model.level, model.unit

    def size_of(block: Rows) -> Array:
        offset = 0 if block.offset is None else block.offset
        return ((block.y - level - offset) / unit) ** 2 if family.is_continuous else block.y

    def totals(block: Rows, _: int) -> Array:
        if family.classes:
            return np.bincount(block.y.astype(int), block.weights, len(family.classes))
        count = len(block.y) if block.weights is None else block.weights.sum()
        return np.array([count, block.weighted(size_of(block)).sum()])

    found = model.rows.fold_responses(totals)
    each = 1 / np.where(found > 0, np.count_nonzero(found) * found, np.inf)
    if family.classes:
        return lambda block: each[block.y.astype(int)]
    return lambda block: each[0] + each[1] * size_of(block)
