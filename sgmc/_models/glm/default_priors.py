"""A regression's default priors. That on the coefficients is normal, and weak in every direction.

Independent priors on raw coefficients are strong along the ridge that an uncentred interaction or
power makes. This prior is on the linear predictor instead, so it does not depend on how the columns
are shifted, scaled or coded.

- A numeric response takes Zellner's g-prior, with a covariance in proportion to (X'X / n)^-1.
- For classes and counts that would be too wide for a rare level with no events. Each level of a
  factor, the reference too, gets an effect with one fixed sd. The g-prior serves the other columns.

The result is a dense matrix, which every gradient multiplies by. So in a wide design only some
columns are treated jointly, and the rest get independent priors of the same widths.
"""

import math
from typing import NamedTuple

import numpy as np

from sgmc._core import Array
from sgmc._core.device import to_host
from sgmc._core.priors import Kind, PriorDensity, StudentT
from sgmc._data.design import Rows, design_of, is_sparse
from sgmc._data.families import Family
from sgmc._data.summaries import ALIASED, Columns, Standardised, dummy_runs, gram_root

from .regression import Regression, TermColumns

SD, LEVEL_SD = 2.5, 4.0
LARGEST_SLOPE_SD = 25.0
# The narrowest terms are joint, up to this many columns of a formula or of an array.
JOINT_IN_FORMULA, JOINT_IN_ARRAY = 300, 100
# Up to this many coefficients, so is any term with a column of high variance inflation factor.
MOST_JOINT, COLLINEAR = 1000, 50
# This many of the widest factors that are not joint still give their reference level an effect.
MOST_REFERENCES = 32

# A column is looked at only if it has a value this many sds from its mean.
FAR = 7
# In median absolute deviations: the largest ordinary sd, and what replaces a far larger one.
ORDINARY, UNIT = 20, 5
MOST_ROWS, MOST_COLUMNS = 1000, 1000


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


def coefficient_prior(model: Regression, terms: list[TermColumns] | None) -> PriorDensity:
    """A design that was given as an array has no `terms`."""
    rows, columns, family = model.rows, model.columns, model.family
    mean, unit = model.level, model.unit
    width, intercept, repeats = len(columns.mean), columns.intercept, family.predictors
    if intercept is None and family.is_continuous:
        unit = float(np.hypot(mean, unit))
    widths = Widths.of(family, unit, columns)
    if intercept is None:
        # The other columns must then carry the response's mean too.
        widths = widths._replace(average=float(np.hypot(mean, widths.average)))

    places = np.flatnonzero(np.arange(width) != intercept)
    if terms is None:
        factors = _factors(rows, columns, places)
        groups = [*factors, *np.setdiff1d(places, _joined(factors))[:, None]]
        joint = JointColumns(model, groups, JOINT_IN_ARRAY)
    else:
        groups = [np.intersect1d(np.arange(width)[term.columns], places) for term in terms]
        joint = JointColumns(model, groups, JOINT_IN_FORMULA)
        factors = _factors(rows, columns, np.setdiff1d(places, joint.places))
    separate = np.setdiff1d(places, joint.places)

    slopes = _slope_columns(terms, places) if widths.level else places[:0]
    widening, skew = _far_values(rows, columns, slopes)
    # The average row may itself lie far from most rows.
    lever = widths.slope * np.linalg.norm(widening * skew)
    widths = widths._replace(average=float(np.hypot(widths.average, lever)))

    if widths.level is None:
        loadings = widths.slope * np.eye(len(joint.span))
    else:
        levels, numeric = joint.dummies(factors) if terms is None else joint.cells(terms)
        loadings = joint.loadings(widths, levels, numeric, widening[joint.places])
    root = np.zeros((len(joint.places), width))
    root[:, joint.places] = joint.precision_root(loadings, widths.aliased)
    sds, references = _independent(columns, separate, factors, widths)
    sds *= np.hypot(1, widening)
    inverse_scale = np.divide(1, sds, out=np.zeros(width), where=sds > 0)
    sds[joint.places] = np.linalg.norm(np.linalg.inv(root[:, joint.places]), axis=1)

    loc = np.zeros(width)
    if intercept is not None:
        root = np.vstack([root, columns.mean / widths.average])
        loc[intercept] = mean / columns.mean[intercept]
        at_zero = widths.average + np.abs(columns.mean) @ sds
        sds[intercept] = at_zero / abs(columns.mean[intercept])
    # Softmax's reference class has an effect too, so contrasts have covariance (I + 11') / 2.
    class_root = np.linalg.inv(np.linalg.cholesky((np.eye(repeats) + 1) / 2))
    added, taken = np.kron(class_root, root), np.kron(np.eye(repeats), references)
    return PriorDensity(
        Kind.NORMAL,
        np.tile(loc, repeats),
        np.tile(inverse_scale, repeats),
        np.ones(width * repeats),
        widths.describe(None if intercept is None else mean, widened=bool(widening.any())),
        root=np.vstack([added, taken]) if len(added) + len(taken) else None,
        signs=np.repeat([1.0, -1.0], [len(added), len(taken)]),
        sds=np.tile(sds, repeats),
        is_default=True,
    )


def _factors(rows: Rows, columns: Columns, places: Array) -> list[Array]:
    """The dummies among these columns, a run for each factor."""
    may_shift = columns.intercept is not None and not is_sparse(rows.X)
    is_dummy = columns.two_valued & (may_shift | (columns.low == 0))
    return dummy_runs(rows, columns.low, places[is_dummy[places]])


def _slope_columns(terms: list[TermColumns] | None, places: Array) -> Array:
    """Those of terms with one column and no factor, which no recoding changes."""
    if terms is None:
        return places
    numeric = (term.columns for term in terms if not term.discrete)
    single = [at.start for at in numeric if at.stop == at.start + 1]
    return np.intersect1d(places, single).astype(int)


def _joined(groups: list[Array]) -> Array:
    return np.sort(np.concatenate([np.empty(0, int), *groups]))


def _singular(matrix: Array) -> tuple[Array, Array]:
    """The singular values that are not zero, and their right vectors as rows."""
    _, values, vectors = np.linalg.svd(matrix, full_matrices=False)
    return values[values > ALIASED / 10], vectors[values > ALIASED / 10]


class JointColumns:
    """The columns at `places`, which are treated jointly, standardised by `centre` and `scale`.

    Each is a column of `span`, as a vector whose length is its root mean square. The rows of `span`
    are orthogonal.
    """

    def __init__(self, model: Regression, groups: list[Array], budget: int) -> None:
        self.rows, self.columns, width = model.rows, model.columns, len(model.columns.mean)
        sizes = np.sort([len(group) for group in groups])
        most = MOST_JOINT // model.family.predictors
        # Each joint column adds a row, as wide as the whole design, to the root.
        too_wide = sizes[np.cumsum(sizes) > min(budget, most, most**2 / width)]
        narrow = _joined([g for g in groups if len(g) < too_wide.min(initial=most + 1)])
        measured = Standardised.of(self.columns, _joined(groups) if sizes.sum() <= most else narrow)
        keep, self.span = np.isin(measured.places, narrow), np.empty((0, 0))
        if len(measured.places):
            span = gram_root(self.rows, self.columns.total, measured)
            if not keep.all():
                lengths, directions = _singular(span)
                inflation = np.zeros(width)
                inflation[measured.places] = ((directions / lengths[:, None]) ** 2).sum(axis=0)
                collinear = _joined([g for g in groups if (inflation[g] > COLLINEAR).any()])
                keep |= np.isin(measured.places, collinear)
            lengths, directions = _singular(span[:, keep])
            self.span = lengths[:, None] * directions
        self.places, self.centre, self.scale = (part[keep] for part in measured)

    def dummies(self, factors: list[Array]) -> tuple[Array, Array]:
        """For arrays: the vector of each level's indicator, and which columns are numeric."""
        gap = (self.columns.high - self.columns.low)[self.places]
        effects = [np.empty((len(self.span), 0))]
        for factor in factors:
            if (own := np.isin(self.places, factor)).any():
                levels = self.span[:, own] * self.scale[own] / gap[own]
                effects += [levels, -levels.sum(axis=1, keepdims=True)]
        return np.hstack(effects), ~np.isin(self.places, _joined(factors))

    def cells(self, terms: list[TermColumns]) -> tuple[Array, Array]:
        """For a formula: the vector of each cell's indicator, and which columns have no factor."""
        import scipy.sparse

        (X, _, _, weights), cells = self.rows, []
        numeric, coded = np.zeros((2, len(self.places)), bool)
        for term in terms:
            own = (self.places >= term.columns.start) & (self.places < term.columns.stop)
            numeric |= own & (not term.discrete)
            if term.cells is not None and own.any():
                coded |= own
                cells.append(term.cells)
        if not cells:
            return np.empty((len(self.span), 0)), numeric

        weights = np.ones(X.shape[0]) if weights is None else weights
        shares, design, products = weights / weights.sum(), X[:, self.places[coded]], []
        for cell in cells:
            members = scipy.sparse.csc_array((shares, cell, np.arange(len(shares) + 1)))
            sums = design_of(members @ design).to_array()
            centred = sums - np.outer(np.bincount(cell, shares), self.centre[coded])
            products.append(centred / self.scale[coded])
        # An indicator lies among the dummies, so its products with them determine it.
        solution = np.linalg.lstsq(self.span[:, coded].T, np.vstack(products).T, rcond=ALIASED / 10)
        return solution[0], numeric

    def loadings(self, widths: Widths, levels: Array, numeric: Array, widening: Array) -> Array:
        """For classes and counts: vectors that, times standard normals, add up to the prior."""
        assert widths.level
        factors, slopes = (_singular(part.T)[1].T for part in (levels, self.span[:, numeric]))
        unexplained = slopes - factors @ (factors.T @ slopes)
        within, lengths, mixes = np.linalg.svd(unexplained, full_matrices=False)
        # Where the factors explain most of a slope's column, their effects may have to cancel it.
        # The slope's prior is then on what they leave of the column.
        slopes = np.where(lengths**2 > 0.5, slopes @ mixes.T, within)[:, lengths > 1e-4]
        # What remains is how slopes differ between levels.
        covered = np.hstack([factors, slopes])
        rest = np.linalg.qr(covered, "complete").Q[:, covered.shape[1] :]
        loadings = [widths.level * levels, widths.slope * slopes, widths.level * rest]
        loadings.append(widths.slope * (self.span * widening)[:, widening > 0])
        if self.columns.intercept is None:
            means = self.columns.mean[self.places] / self.scale
            constant = np.linalg.lstsq(self.span.T, means, rcond=0)[0]
            loadings.append(widths.average * constant[:, None])
        return np.hstack(loadings)

    def precision_root(self, loadings: Array, aliased_sd: float) -> Array:
        spanned = np.linalg.solve(np.linalg.qr(loadings.T).R.T, self.span * self.scale)
        change = self.columns.typical_change()[self.places]
        unseen = np.linalg.svd(self.span)[2][len(self.span) :] * change / self.scale
        return np.vstack([spanned, np.linalg.qr(unseen.T).Q.T * change / aliased_sd])


def _independent(
    columns: Columns, places: Array, factors: list[Array], widths: Widths
) -> tuple[Array, Array]:
    """The sds of the columns that are not joint, and rows to take from their precision.

    A reference level's effect, of variance v, adds v to the covariance of every two contrasts. By
    Sherman and Morrison that takes one row's square from the precision.
    """
    sds, gap = np.zeros(len(columns.mean)), columns.high - columns.low
    sds[places] = widths.slope / Standardised.of(columns, places).scale
    constant = places[gap[places] == 0]
    sds[constant] *= widths.aliased / widths.slope
    is_separate, references = sds > 0, [np.empty((0, len(sds)))]
    for factor in sorted(factors, key=len, reverse=True):
        if not is_separate[factor[0]]:
            continue
        shares = (columns.mean[factor] - columns.low[factor]) / gap[factor]
        rest = 1 - shares.sum()
        if widths.level:
            own = np.full(len(factor), widths.level**2)
            shared = widths.level**2 if rest > 1e-12 else widths.average**2
        else:
            own = widths.slope**2 / shares
            shared = widths.slope**2 / rest if rest > 1e-12 else widths.aliased**2
        # Priors on the contrasts cannot drag a reference level that holds most of the rows.
        if len(factor) > 1 and rest < 0.5 and len(references) <= MOST_REFERENCES:
            row = np.zeros((1, len(sds)))
            row[0, factor] = gap[factor] / own / np.sqrt(1 / shared + (1 / own).sum())
            references.append(row)
        else:
            own = own + shared
        sds[factor] = np.sqrt(own) / gap[factor]
    return sds, np.vstack(references)


def _far_values(rows: Rows, columns: Columns, places: Array) -> tuple[Array, Array]:
    """For each column, the sd to add to its slope's prior, as a multiple of the usual one, and how
    many sds its mean lies from its median. Those at `places` are measured, on evenly spaced rows.

    An sd that comes from a few far values says little about a plausible slope. Classes and counts
    can fit such rows at no cost, with a linear predictor in the hundreds. The other rows then
    determine a slope that is enormous for each sd of the column.
    """
    widening, skew = np.zeros((2, len(columns.mean)))
    is_far = (columns.reach > FAR * columns.sd) & (columns.sd > 0) & ~columns.two_valued
    places = places[is_far[places]][:MOST_COLUMNS]
    if not len(places):
        return widening, skew
    spaced = slice(None, None, math.ceil(rows.X.shape[0] / MOST_ROWS))
    block = rows.design.take(spaced).to_array(places)
    if rows.weights is not None:
        block = block[to_host(rows.weights[spaced]) > 0]
    for j, values in zip(places, block.T.astype(float), strict=True):
        # Without the ties, a column that is mostly zeros has the size of its other values.
        if len(values) and len(others := values[values != (median := np.median(values))]):
            ratio = columns.sd[j] / np.median(np.abs(others - median))
            widening[j] = max(0, ratio - ORDINARY) / UNIT
            skew[j] = (columns.mean[j] - median) / columns.sd[j]
    return widening, skew


def scale_prior(unit: float) -> StudentT:
    return StudentT(3, 0, SD * unit)


def former_default(model: Regression, text: str) -> PriorDensity:
    """The default prior of the runs in version 1 of the stored format, which must not change.

    It was normal, with an sd of 2.5 units for a typical change in each column. An intercept's
    prior was on the linear predictor at the columns' means.
    """
    columns, repeats = model.columns, model.family.predictors
    intercept = columns.intercept
    sd = 2.5 * (float(np.hypot(model.level, model.unit)) if intercept is None else model.unit)
    inverse_scale = columns.typical_change() / sd
    loc, root = np.zeros(len(inverse_scale)), None
    if intercept is not None:
        loc[intercept], inverse_scale[intercept] = model.level / columns.mean[intercept], 0
        root = np.kron(np.eye(repeats), columns.mean / sd)
    loc, inverse_scale = np.tile(loc, repeats), np.tile(inverse_scale, repeats)
    return PriorDensity(Kind.NORMAL, loc, inverse_scale, np.ones_like(loc), text, root)
