"""A small regression whose posterior is much like a large one's, on which to begin the search."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..chunked import fold
from ..device import beside, on_device, to_host
from ..targets.data.design import Rows, block_rows, is_sparse
from ..targets.data.long_columns import BLOCK_ROWS
from ..targets.regression.density import weighted
from ..targets.regression.glm import GLM
from ..validation import Array

# Enough for a Hessian that is right to about a sixth.
ROWS_A_PARAMETER = 40
# On fewer rows a pass costs no more than the algebra of a step.
FEWEST = 2**14
# Its multiples modulo 1 are spread evenly, in step with no period that the rows may have.
GOLDEN = (5**0.5 - 1) / 2


def few_rows(model: GLM) -> GLM | None:
    """Each row that is kept has the inverse of its chance as a weight. None if too many would be.

    The few rows that decide a rare column, or a rare outcome, are given a better chance. On a GPU
    whole passes are quick, so none are picked.
    """
    rows, columns = model._rows, model._columns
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
    shares = _outcome_shares(model)

    def of_block(block: list[Any], first: int) -> list[tuple[Array, Array]]:
        X, y, offset, weights = block
        chance = size * weighted(shares(y, offset), weights)
        if X is not None:
            chance += np.abs(X @ pull - columns.mean @ pull)
        places = GOLDEN * np.arange(first, first + len(y), dtype=float)
        kept = np.flatnonzero(places - np.floor(places) < chance)
        return [(first + kept, np.minimum(1, chance[kept]))]

    arrays = rows.X if rare.any() else None, *rows[1:]
    parts = fold(of_block, arrays, block_rows(rows.X))
    kept, chances = map(np.concatenate, zip(*parts, strict=True))
    if not 0 < len(kept) < min(4 * size, model.n_rows / 2):
        return None
    X, y, offset, weights = rows.take(kept)
    return model._with_rows(Rows(X, y, offset, weighted(1 / chances, weights)))


def central_rows(model: GLM) -> GLM | None:
    """An even sample, less the rows that lie far out in a column. None unless such rows make up
    nearly all of some column's variance, as a code like 9999 for a missing value does."""
    n_rows, size = model.n_rows, max(1000, ROWS_A_PARAMETER * model.dim // 4)
    places = n_rows * (GOLDEN * np.arange(size) % 1) if n_rows > size else np.arange(n_rows)
    some = _fetch(model._rows, np.unique(places.astype(int)))
    X = some.X.toarray() if is_sparse(some.X) else some.X
    gaps = np.abs(X - np.median(X, axis=0))
    usual = np.quantile(gaps, 0.9, axis=0)
    stretched = (usual > 0) & (model._columns.sd > 3 * usual)
    if not stretched.any():
        return None
    central = (gaps <= 5 * usual)[:, stretched].all(axis=1)
    weights = weighted(central * (n_rows / len(X)), some.weights)
    return model._with_rows(some._replace(weights=weights))


def _fetch(rows: Rows, places: Array) -> Rows:
    """To the host. Sparse rows on a GPU can be read only in blocks."""
    if not on_device(rows.X):
        return rows.take(places)

    def of_block(block: Rows, first: int) -> list[Rows]:
        inside = places[(places >= first) & (places < first + len(block.y))]
        return [block.take(beside(block.X, inside - first))]

    parts = zip(*rows.fold(of_block), strict=True)
    return Rows(*(None if p[0] is None else to_host(np.concatenate(p)) for p in parts))  # type: ignore[arg-type]


def _outcome_shares(model: GLM) -> Callable[[Array, Array | None], Array]:
    """From y and the offset to shares, whose weighted sum over all the rows is 1.

    Each class gets as much as any other. Of a numeric response, half goes evenly, and half to
    what makes up the curvature: large counts, or the squares that decide sigma.
    """
    classes, level, unit = len(model.classes or ()), model._level, model._unit
    is_real = model._family.response == "real"

    def size_of(y: Array, offset: Array | None) -> Array:
        return ((y - level - (0 if offset is None else offset)) / unit) ** 2 if is_real else y

    def totals(block: list[Any], _: int) -> Array:
        y, offset, weights = block
        if classes:
            return np.bincount(y.astype(int), weights, classes)
        count = len(y) if weights is None else weights.sum()
        return np.array([count, weighted(size_of(y, offset), weights).sum()])

    found = fold(totals, model._rows[1:], BLOCK_ROWS)
    each = 1 / np.where(found > 0, np.count_nonzero(found) * found, np.inf)
    if classes:
        return lambda y, _: each[y.astype(int)]
    return lambda y, offset: each[0] + each[1] * size_of(y, offset)
