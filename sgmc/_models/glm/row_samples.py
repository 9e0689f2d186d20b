"""Weighted samples of a regression's rows, on which the searches for its modes begin."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from sgmc._adapt.curvature import DENSE_LIMIT, whitening
from sgmc._core import Array, LinearMap, Mapper
from sgmc._core.device import beside, on_device, to_host
from sgmc._data.chunked import fold
from sgmc._data.design import Rows, design_of

from .derivatives import lower_root
from .regression import Regression

# Enough for a Hessian that is right to about a sixth.
ROWS_A_PARAMETER = 40
# On fewer rows a pass costs no more than the algebra of a step.
FEWEST_ROWS = 2**14
# Its multiples modulo 1 are spread evenly, in step with no period that the rows may have.
GOLDEN = (5**0.5 - 1) / 2

# Rows that are drawn evenly, and by their leverage for each column. A level of a factor has a
# leverage of about 1 in all, so a small one is kept whole.
EVEN_ROWS = 400
ROWS_A_COLUMN = 60
# A wide design gets fewer rows a column, to keep near this many entries.
ENTRIES = 2**23


def few_rows(model: Regression) -> Regression | None:
    """Each row that is kept has the inverse of its chance as a weight. None if too many would be.

    The few rows that decide a rare column, or a rare outcome, are given a better chance. On a GPU
    whole passes are quick, so none are picked.
    """
    rows, columns = model.rows, model.columns
    size = max(ROWS_A_PARAMETER * model.dim, min(model.n_rows / 25, 2**19 / model.dim))
    if model.n_rows < max(4 * size, FEWEST_ROWS) or on_device(rows.X):
        return None
    share, each = size / model.n_rows, min(200, size / len(columns.mean))
    # How many rows at a column's far end would make up its variance. For a dummy, it is its count.
    above, below = columns.high - columns.mean, columns.low - columns.mean
    far = np.where(columns.sd > 0, np.where(above > -below, above, below), 1)
    count = np.maximum(1, model.n_rows * (columns.sd / far) ** 2)
    rare = (columns.sd > 0) & (count * share < each / 2)
    # A row's chance rises by the size of its product with this, about the mean row.
    boost = rare * np.minimum(1, each / count) / far
    for dummies, members in _rare_references(model, each / 2 / share):
        boost[dummies] -= min(1, each / members) / (columns.high - columns.low)[dummies]
    shares = _outcome_shares(model)

    def of_block(arrays: list[Any], first: int) -> list[tuple[Array, Array]]:
        block = Rows(*arrays)
        chance = size * block.weighted(shares(block))
        if block.X is not None:
            chance += np.abs(block.design.matmul(boost) - columns.mean @ boost)
        places = GOLDEN * np.arange(first, first + len(chance), dtype=float)
        kept = np.flatnonzero(places - np.floor(places) < chance)
        return [(first + kept, np.minimum(1, chance[kept]))]

    arrays = rows.X if boost.any() else None, *rows[1:]
    parts = fold(of_block, arrays, rows.design.pass_rows())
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
        if family.is_multiclass:
            return np.bincount(block.y.astype(int), block.weights, family.predictors + 1)
        count = len(block.y) if block.weights is None else block.weights.sum()
        total = block.weighted(size_of(block)).sum()
        return np.array([count - total if family.is_binary else count, total])

    found = model.rows.fold_responses(totals)
    each = 1 / np.where(found > 0, np.count_nonzero(found) * found, np.inf)
    if family.is_multiclass:
        return lambda block: each[block.y.astype(int)]
    rise = each[1] - each[0] if family.is_binary else each[1]
    return lambda block: each[0] + rise * size_of(block)


class LeverageSample:
    """`model` is the regression on these rows, on the host, and each stands for `repeats` rows.

    `weights` include those repeats, and `y` is less any offset.
    """

    def __init__(self, whole: Regression, mapper: Mapper) -> None:
        places, chances = _pick_by_leverage(whole, mapper)
        rows = _fetch(whole.rows, places)
        if rows.design.row_entries > rows.design.n_columns / 10:
            rows = rows._replace(X=rows.design.to_array())
        self.repeats = 1 / chances
        self.weights = rows.weighted(self.repeats)
        self.model = whole.with_rows(rows.in_float64()._replace(weights=self.weights))
        self.design = self.model.rows.design
        self.y = rows.y if rows.offset is None else rows.y - rows.offset
        self.root = _inverse_root(self.model, map)[0]

    def least_squares(self, responses: Array) -> Array:
        """The coefficients for each row of `responses`. Above the dense limit, they are those of
        each column on its own."""
        return self.root(self.root.transposed()(self.design.rmatvec(responses * self.weights)))

    def residuals(self, x: Array) -> Array:
        return self.y - self.design.matvec(x[..., self.model.coefficients])

    def shifted(self, x: Array, move: Array, sigma: Array) -> Array:
        """Points whose coefficients are a move away from those of x."""
        coefficients = x[self.model.coefficients] + move
        return self.model.parameters.pack(coefficients=coefficients, scale=np.log(sigma))

    def evenly(self, count: int) -> Array:
        """Places of rows that are spread as the data's own are."""
        totals = self.weights.cumsum()
        return totals.searchsorted((np.arange(count) + 0.5) / count * totals[-1])

    @cached_property
    def outlyingness(self) -> Array:
        """Stahel and Donoho's: how many robust sds out each row lies, in its worst direction.

        The directions are the columns, and the most skewed combinations of them, where a cluster
        of far rows shows even if it has hidden its own leverage. Dummies are left out.
        """
        columns, even = self.model.columns, self.evenly(EVEN_ROWS)
        gap = (columns.high - columns.mean) * (columns.mean - columns.low)
        # Rows that were miscoded in a dummy give it a third value.
        X = self.design.to_array(np.flatnonzero(columns.sd**2 < (1 - 1e-12) * gap))
        if not X.shape[1]:
            return np.zeros(len(X))
        if 1 < X.shape[1] <= DENSE_LIMIT:
            X = np.c_[X, _skewed_projections(X, self.weights / self.weights.sum(), even)]
        gaps = np.abs(X - np.median(X[even], axis=0))
        # A column that is mostly one value is judged by the rest.
        others = np.sort(np.where(gaps[even] > 0, gaps[even], np.inf), axis=0)
        usual = others[np.isfinite(others).sum(axis=0) // 2, np.arange(X.shape[1])]
        return (gaps / (1.5 * usual)).max(axis=1)


def _skewed_projections(X: Array, shares: Array, even: Array) -> Array:
    """By the fixed-point iteration for the third moment, from some typical and some far rows."""
    centred = X - shares @ X
    Z = centred @ whitening(design_of(centred).sandwich(shares))[0].T
    seeds = np.r_[even[:: len(even) // 16], np.argsort(-(Z * Z).sum(axis=1))[:4]]
    directions = Z[seeds]
    for _ in range(6):
        directions = (shares * np.maximum(directions @ Z.T, 0) ** 2) @ Z
        directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
    return Z @ directions.T


def _pick_by_leverage(model: Regression, mapper: Mapper) -> tuple[Array, Array]:
    """The places of the rows, and the chance that each had."""
    columns, width = model.rows.X.shape[1], model.rows.design.row_entries
    each = np.clip(ENTRIES / (columns * max(1, width)), 10, ROWS_A_COLUMN)
    root, total = _inverse_root(few_rows(model) or model, mapper)
    lower = None if root.right is None else lower_root(root.right)
    few = model.n_rows <= EVEN_ROWS + each * columns

    def of_block(block: Rows, first: int) -> list[tuple[Array, Array]]:
        X = block.in_float64().design
        if lower is None:
            leverage = X.squared().matmul(root(root(np.ones(columns))))
        else:
            leverage = X.squared_norms(lower)
        chance = to_host(block.weighted(each * leverage + EVEN_ROWS / total))
        chance = np.sign(chance) if few else np.minimum(1, chance)
        kept = np.flatnonzero(GOLDEN * np.arange(first, first + len(chance)) % 1 < chance)
        return [(first + kept, chance[kept])]

    places, chances = zip(*model.rows.fold(of_block, mapper=mapper), strict=True)
    return np.concatenate(places), np.concatenate(chances)


def _inverse_root(model: Regression, mapper: Mapper) -> tuple[LinearMap, float]:
    """R with R'R the inverse of X'WX, or of its diagonal if that is large. Also W's total."""
    columns = model.rows.X.shape[1]

    def of_block(block: Rows, _: int) -> tuple[Array, float]:
        X = block.in_float64().design
        weights = block.weighted(X.beside(np.ones(X.n_rows)))
        squares = X.sandwich(weights) if columns <= DENSE_LIMIT else X.squared().rmatvec(weights)
        return squares, float(weights.sum())

    squares, total = model.rows.fold(of_block, mapper=mapper)
    if squares.ndim == 1:
        return LinearMap(columns, np.where(squares > 0, squares, 1) ** -0.5), total
    # The ridge keeps duplicated columns from taking up rounding error.
    return LinearMap(columns, right=whitening(squares * (1 + 1e-11 * np.eye(columns)))[0]), total


def _fetch(rows: Rows, places: Array) -> Rows:
    """To the host. Sparse rows on a GPU can be read only in blocks."""
    if not on_device(rows.X):
        return rows.take(places)

    def of_block(block: Rows, first: int) -> list[Rows]:
        inside = places[(places >= first) & (places < first + len(block.y))]
        return [block.take(beside(block.X, inside - first))]

    parts = zip(*rows.fold(of_block), strict=True)
    return Rows._make(None if p[0] is None else to_host(np.concatenate(p)) for p in parts)
