"""The part of the default prior that treats columns jointly, so that no recoding changes it."""

from typing import NamedTuple

import numpy as np

from sgmc._core import Array
from sgmc._data.design import design_of
from sgmc._data.families import Family
from sgmc._data.gram import ALIASED, latest_clashes, singular
from sgmc._data.summaries import Columns

from .regression import Regression, TermColumns
from .wide_factor import Split

SD, LEVEL_SD = 2.5, 4.0
LARGEST_SLOPE_SD = 25.0
# Up to this many coefficients, a term with a column of high variance inflation factor is joint.
MOST_JOINT, COLLINEAR = 1000, 50
# A joint factor with more dummies than this takes independent terms, and few rows of the root.
WIDE = 64
# A smaller change to the precision of those terms is rounding error.
NEGLIGIBLE = 1e-10


class Widths(NamedTuple):
    """Prior sds, in the units of the linear predictor."""

    average: float  # of the average row
    slope: float  # of a change of one sd in a numeric column
    level: float | None  # of a level's effect, or None to treat dummies as numbers
    aliased: float  # of a combination of coefficients that moves no row

    @classmethod
    def of(cls, family: Family, unit: float, columns: Columns) -> "Widths":
        if family.is_continuous:
            # Under heavy tails a fit may miss rows with wild columns by any distance.
            sd = SD * unit * (1e6 if family.has_heavy_tails else 1)
            return cls(sd, sd, None, SD * unit)
        # More rows can determine a steeper slope.
        slope = float(np.clip(2 * np.sqrt(columns.total / len(columns.mean)), SD, LARGEST_SLOPE_SD))
        return cls(2 * max(slope, LEVEL_SD), slope, LEVEL_SD, SD)

    def describe(self, mean: float | None, *, widened: bool) -> str:
        parts = [] if mean is None else [f"{mean:.3g} ± {self.average:.3g} for an average row"]
        parts.append(f"0 ± {self.slope:.3g} for each sd of a column")
        if widened:
            parts.append("wider for a column with far values")
        if self.level:
            parts.append(f"0 ± {self.level:.3g} for each level")
        return f"Normal, on the linear predictor: {', '.join(parts)} (the default)"


class JointPrior(NamedTuple):
    """On the columns at `places`: the parts of a PriorDensity.

    The `sds` are approximate where a wide factor is aliased with other columns.
    """

    places: Array
    inverse_scale: Array
    root: Array
    signs: Array
    sds: Array


def joined(groups: list[Array]) -> Array:
    return np.sort(np.concatenate([np.empty(0, int), *groups]))


def _split(model: Regression, places: Array, factors: list[Array]) -> Split:
    """About the widest of the `factors` among these columns that is coded as dummies."""
    rows, columns = model.rows, model.columns
    for factor in sorted(factors, key=len, reverse=True):
        if len(factor) <= WIDE or factor[0] not in places:
            continue
        # A level with no rows is tied to no other column.
        dummies = factor[(columns.low[factor] != 0) | (columns.high[factor] != 0)]
        if not (len(dummies) and columns.two_valued[dummies].all()):
            continue
        if latest_clashes(rows, columns.low, dummies).max() < 0:
            return Split.of(rows, columns, np.setdiff1d(places, factor), dummies)
    return Split.of(rows, columns, places, places[:0])


def joint_columns(
    model: Regression, groups: list[Array], factors: list[Array], budget: int
) -> "JointColumns":
    """The narrowest `groups` up to a `budget` of columns, and any that are collinear."""
    width, sizes = len(model.columns.mean), np.sort([len(group) for group in groups])
    most = MOST_JOINT // model.family.predictors
    # A joint column may add a row, as wide as the whole design, to the root.
    too_wide = sizes[np.cumsum(sizes) > min(budget, most, most**2 / width)].min(initial=most + 1)
    places = joined([g for g in groups if len(g) < too_wide])
    if len(places) < sizes.sum() <= most:
        split = _split(model, joined(groups), factors)
        is_collinear = split.inflation(width) > COLLINEAR
        places = np.union1d(places, joined([g for g in groups if is_collinear[g].any()]))
        if np.isin(split.dummies.places, places).all():
            return JointColumns(model, places, split.keeping(places))
    return JointColumns(model, places, _split(model, places, factors))


class JointColumns:
    """The columns at `places`, standardised by `centre` and `scale`; and then a few mixtures of the
    dummies of any wide factor, which stand in for all of them.

    Each is a column of `span`, as a vector whose length is its root mean square. The rows of `span`
    are orthogonal. The factor's coefficients times `units` have independent priors of one sd, but
    for their part along the orthonormal `axes`, which gives the coefficients of the mixtures. Its
    levels with no rows are at `empty`.
    """

    def __init__(self, model: Regression, joint: Array, split: Split) -> None:
        self.rows, self.columns, self.wide = model.rows, model.columns, split.dummies.places
        self.places, self.centre, self.scale = split.others
        self.wide_centre = split.dummies.centre
        self.empty = np.setdiff1d(joint, np.r_[self.places, self.wide])
        # Under the g-prior, the sd of a level's effect falls with its share of the rows.
        by_share = model.family.is_continuous
        weights = np.sqrt(split.shares) if by_share else np.ones(len(self.wide))
        self.axes = np.linalg.qr(np.c_[weights, weights[:, None] * split.effects]).Q
        self.units = weights * split.gaps
        self.mixes = self.axes / self.units[:, None]
        self.span = split.span(self.axes / weights[:, None])
        self.of_places, self.of_mixes = np.hsplit(self.span, [len(self.places)])

    def dummies(self, factors: list[Array]) -> tuple[Array, Array]:
        """For arrays: the vector of each level's indicator, and which columns are numeric."""
        gap = (self.columns.high - self.columns.low)[self.places]
        effects = [self.of_mixes]
        if len(self.wide):
            effects.append(-self.of_mixes @ self.axes.sum(axis=0)[:, None])
        for factor in factors:
            if (own := np.isin(self.places, factor)).any():
                levels = self.of_places[:, own] * self.scale[own] / gap[own]
                effects += [levels, -levels.sum(axis=1, keepdims=True)]
        return np.hstack(effects), ~np.isin(self.places, joined(factors))

    def cells(self, terms: list[TermColumns]) -> tuple[Array, Array]:
        """For a formula: the vector of each cell's indicator, and which columns have no factor."""
        numeric, coded = np.zeros((2, len(self.places)), bool)
        cells = []
        for term in terms:
            own = (self.places >= term.columns.start) & (self.places < term.columns.stop)
            is_wide = any(
                term.columns.start <= place < term.columns.stop for place in self.wide[:1]
            )
            numeric |= own & (not term.discrete)
            if term.cells is not None and (own.any() or is_wide):
                coded |= own
                cells.append((term.cells, is_wide))
        if not cells:
            return self.of_mixes, numeric
        products = np.vstack([self._products(cell, coded, is_wide=wide) for cell, wide in cells])
        # An indicator lies among the dummies, so its products with them determine it.
        dummies = np.hstack([self.of_places[:, coded], self.of_mixes])
        solution = np.linalg.lstsq(dummies.T, products.T, rcond=ALIASED / 10)[0]
        return np.hstack([self.of_mixes, solution]), numeric

    def _products(self, cell: Array, coded: Array, *, is_wide: bool) -> Array:
        """The mean product of each cell's indicator with the `coded` columns and the mixtures. The
        mixtures stand for the cells that have a wide factor's dummy, so those are left out."""
        from scipy import sparse

        X, weights = self.rows.X, self.rows.weights
        shares = (np.ones(len(cell)) if weights is None else weights) / self.columns.total
        edges = np.arange(len(cell) + 1, dtype=np.int32 if len(cell) < 2**31 - 1 else np.int64)
        sums = sparse.csc_array((shares, cell.astype(edges.dtype), edges)).tocsr() @ X
        sizes, of_wide = np.bincount(cell, shares)[:, None], sums[:, self.wide]
        of_coded = design_of(sums).to_array(self.places[coded]) - sizes * self.centre[coded]
        of_mixes = of_wide @ self.mixes - sizes * (self.wide_centre @ self.mixes)
        products = np.hstack([of_coded / self.scale[coded], of_mixes])
        return products[of_wide @ np.ones(len(self.wide)) == 0] if is_wide else products

    def loadings(self, widths: Widths, levels: Array, numeric: Array, widening: Array) -> Array:
        """For classes and counts: vectors that, times standard normals, add up to the prior."""
        assert widths.level
        factors, slopes = (singular(part.T)[1].T for part in (levels, self.of_places[:, numeric]))
        unexplained = slopes - factors @ (factors.T @ slopes)
        within, lengths, mixes = np.linalg.svd(unexplained, full_matrices=False)
        # Where the factors explain most of a slope's column, their effects may have to cancel it.
        # The slope's prior is then on what they leave of the column.
        slopes = np.where(lengths**2 > 0.5, slopes @ mixes.T, within)[:, lengths > 1e-4]
        # What remains is how slopes differ between levels.
        covered = np.hstack([factors, slopes])
        rest = np.linalg.qr(covered, "complete").Q[:, covered.shape[1] :]
        loadings = [widths.level * levels, widths.slope * slopes, widths.level * rest]
        loadings.append(widths.slope * (self.of_places * widening)[:, widening > 0])
        if self.columns.intercept is None:
            mean = self.columns.mean
            means = np.r_[mean[self.places] / self.scale, mean[self.wide] @ self.mixes]
            constant = np.linalg.lstsq(self.span.T, means, rcond=0)[0]
            loadings.append(widths.average * constant[:, None])
        return np.hstack(loadings)

    def prior(self, loadings: Array, widths: Widths, factors: list[Array]) -> JointPrior:
        count, sd = len(self.places), widths.level or widths.slope
        scale = np.r_[self.scale, np.ones(self.axes.shape[1])]
        spanned = np.linalg.solve(np.transpose(np.linalg.qr(loadings.T, "r")), self.span * scale)
        places = np.r_[self.places, self.wide]
        change = self.columns.typical_change()[places]
        unseen = self._in_columns(_null_space(self.span) / scale, self.mixes) * change
        aliased = np.linalg.qr(unseen.T).Q.T * change / widths.aliased

        whole = np.vstack([spanned, self._in_columns(aliased, self.mixes.T)])
        variances = (self._in_columns(np.linalg.inv(whole).T, self.mixes) ** 2).sum(axis=0)
        variances[count:] += (sd / self.units) ** 2 * (1 - (self.axes**2).sum(axis=1)).clip(0)

        # With an effect of one sd for each level, further wide factors are nearly independent too.
        further = joined([factor for factor in factors if len(factor) > WIDE and widths.level])
        own = np.isin(self.places, further) * self.columns.two_valued[self.places] / sd
        own *= change[:count]
        signs = np.ones(len(spanned))
        if len(self.wide) or own.any():
            spanned, signs = _less_independent(spanned, np.r_[own, scale[count:] / sd])
        root = np.vstack([self._in_columns(spanned, self.axes * self.units[:, None]), aliased])
        of_empty = np.full(len(self.empty), widths.aliased)
        return JointPrior(
            np.r_[places, self.empty],
            np.r_[own, self.units / sd, 1 / of_empty],
            np.pad(root, ((0, 0), (0, len(self.empty)))),
            np.r_[signs, np.ones(len(aliased))],
            np.r_[np.sqrt(variances), of_empty],
        )

    def _in_columns(self, vectors: Array, matrix: Array) -> Array:
        """Rows, with their part for the wide factor taken to other coordinates by `matrix`."""
        own, wide = np.hsplit(vectors, [len(self.places)])
        return np.hstack([own, wide @ matrix.T])


def _null_space(span: Array) -> Array:
    """Rows that are orthogonal to those of `span`."""
    return span[:0] if len(span) == span.shape[1] else np.linalg.svd(span)[2][len(span) :]


def _less_independent(root: Array, inverse_scale: Array) -> tuple[Array, Array]:
    """Few signed rows that make up the precision root'root, along with these independent terms."""
    order, count = np.argsort(inverse_scale > 0, kind="stable"), np.sum(inverse_scale == 0)
    # The other columns may be all but collinear, so their rows are never squared.
    upper, lower = np.vsplit(np.linalg.qr(root[:, order], "r"), [count])
    units = inverse_scale[order[count:]]
    lower = lower[:, count:] / units
    values, vectors = np.linalg.eigh(lower.T @ lower - np.eye(len(units)))
    kept = np.abs(values) > NEGLIGIBLE
    rows = np.pad((vectors * np.sqrt(np.abs(values))).T[kept] * units, ((0, 0), (count, 0)))
    signs = np.r_[np.ones(len(upper)), np.sign(values[kept])]
    return np.vstack([upper, rows])[:, np.argsort(order)], signs
