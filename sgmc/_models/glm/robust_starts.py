"""Points from which to climb to the modes of a Student-t regression.

Each mode takes a different set of rows for outliers. The rough fits here are made by the EM
algorithm, which weights a row with residual r by (df + 1) / (df + r^2 / sigma^2).
"""

from collections.abc import Iterator

import numpy as np

from sgmc._core.validation import Array

from .leverage import LeverageSample
from .regression import Regression

# The shares of the rows that the trimmed fits keep.
CENTRAL = (0.5, 0.85)
# With more columns than this, hardly any random subset is free of outliers.
SUBSET_COLUMNS = 16
SUBSETS = 160
REFINED_SUBSETS = 8
# In sigmas, and in robust sds of the columns.
OUTLIER = 2.5
FAR_OUT = 5.0
# A mode that fits a group's outliers is no rival unless they make up this share of the group.
LEAST_SHARE = 0.2
# A chain crosses a shallower valley than this by itself.
VALLEY = 1.5
# How far below a mode's log mass a rough estimate for its neighbour may lie.
DOUBT = 15.0
# Places along the line between two modes. A valley may lie very close to a narrow one.
PROFILE = np.array([0, 0.03, 0.25, 0.5, 0.75, 0.97, 1])


def valley_depth(heights: Array) -> Array:
    """Below the lower end of each profile, which runs along the first axis."""
    return np.minimum(heights[0], heights[-1]) - heights.min(axis=0)


def profile(sample: LeverageSample, start: Array, end: Array) -> tuple[Array, float]:
    """The log density along a line, and the sampling error of its rise from start to end."""
    line, df = start + np.outer(PROFILE, end - start), sample.model.family.df
    log_sigma = line[:, sample.model.log_scale]
    r = sample.residuals(line) / np.exp(log_sigma)
    terms = -sample.weights * ((df + 1) / 2 * np.log1p(r * r / df) + log_sigma)
    error = np.sqrt((terms[-1] - terms[0]) ** 2 @ (1 - 1 / sample.repeats))
    return terms.sum(axis=1) + sample.model.parameters.expand_prior(line)[0], error


def trimmed_models(sample: LeverageSample) -> Iterator[Regression]:
    """The regression on its central rows. The rest keep a trace of weight, for a column that only
    they have."""
    far, rows = sample.outlyingness, sample.model.rows
    if far.any():
        for limit in np.quantile(far[sample.evenly(400)], CENTRAL):
            weights = sample.weights * np.where(far <= limit, 1, 1e-4 / (1 + far) ** 4)
            yield sample.model.with_rows(rows._replace(weights=weights))


def subset_fits(sample: LeverageSample, mode: Array) -> Iterator[Array]:
    """Exact fits to random subsets, of which the best are refined, as in Rousseeuw and Van
    Driessen's FAST-LTS. Those that come close to `mode`, or to each other, are left out."""
    columns, df = sample.design.n_columns, sample.model.family.df
    if columns > SUBSET_COLUMNS:
        return
    Z = sample.root.transposed()(sample.design.to_array())
    y, shares = sample.residuals(mode), sample.weights / sample.weights.sum()

    def solve(Z: Array, y: Array, weights: Array) -> Array:
        """What a subset leaves undetermined stays as it is at the mode."""
        left = Z.mT * weights[:, None]
        return np.linalg.solve(left @ Z + 1e-9 * np.eye(columns), left @ y[..., None])[..., 0]

    subsets = np.random.default_rng(0).choice(len(y), (SUBSETS, columns), p=shares)
    moves = solve(Z[subsets], y[subsets], np.full(subsets.shape, sample.weights.sum() / columns))
    # A low quantile lets a fit that suits a third of the rows stand out.
    even = sample.evenly(200)
    sigmas = 2 * np.partition(np.abs(y[even] - moves @ Z[even].T), 70)[:, 70]
    best = np.argsort(sigmas)[:REFINED_SUBSETS]
    moves, sigmas = moves[best], np.maximum(sigmas[best, None], 1e-6 * sample.model.sigma(mode))
    for _ in range(8):
        weights = sample.weights / (df + ((y - moves @ Z.T) / sigmas) ** 2)
        moves = solve(Z, y, weights)
        sigmas = _weighted_rms(y - moves @ Z.T, weights)
    seen = [np.zeros(len(y))]
    for move, (sigma,) in zip(moves, sigmas, strict=True):
        if sigma > 0 and all(shares @ (Z @ move - other) ** 2 > sigma**2 / 16 for other in seen):
            seen.append(Z @ move)
            yield sample.shifted(mode, sample.root(move), sigma)


def neighbours(sample: LeverageSample, mode: Array) -> list[Array]:
    """Points near the modes that differ from `mode` in one group of rows, the likeliest first.

    A group is a set of rows whose predictors can move while the others' stay, such as a level or a
    cluster of far rows. It can move to fit its outliers, or let go of the rows that it fits.
    """
    residuals, sigma = sample.residuals(mode), sample.model.sigma(mode)
    sides = np.outer([1, -1], residuals) > OUTLIER * sigma
    is_outlier = sides[0] | sides[1]
    shares = (sides * sample.design.matvec(sample.least_squares(sides))).sum(axis=0)
    outliers = np.flatnonzero(shares > LEAST_SHARE)
    fitted = np.flatnonzero(~is_outlier & (sample.outlyingness > FAR_OUT))
    fitted = fitted[np.argsort(-sample.outlyingness[fitted])]
    seeds = np.r_[_thinned(outliers, 2**26 // len(residuals)), _thinned(fitted, 32)]
    found: list[tuple[float, Array]] = []
    tried: set[tuple[bytes, int]] = set()
    size = max(1, 2**20 // len(residuals))
    for some in np.split(seeds, range(size, len(seeds), size)) if len(seeds) else ():
        directions, members = _groups(sample, some)
        shifts = sample.design.matvec(directions)
        # An outlier is fitted exactly. Otherwise the rows outside the group decide.
        outside = sample.weights * ~members * shifts
        lengths = outside @ residuals / (outside * shifts).sum(axis=1)
        lengths = np.where(is_outlier[some], residuals[some], lengths)
        new = []
        for k in np.flatnonzero(np.isfinite(lengths)):
            name = np.packbits(members[k]).tobytes(), round(lengths[k] / sigma / 2)
            if name not in tried:
                tried.add(name)
                new.append(k)
        if new:
            found += _along(sample, mode, directions[new], lengths[new, None])
    return [point for _, point in sorted(found, key=lambda pair: -pair[0])]


def _thinned(places: Array, most: int) -> Array:
    return places[:: 1 + len(places) // most]


def _groups(sample: LeverageSample, seeds: Array) -> tuple[Array, Array]:
    """For each seed row, the move of the coefficients that shifts it by 1 and as few other rows as
    it can, and the rows that go with it. Projecting a shift's square makes it sparser."""
    own = np.arange(len(seeds)), seeds
    wanted = 1.0 * (seeds[:, None] == np.arange(len(sample.y)))
    for step in range(5):
        directions = sample.least_squares(wanted)
        shifts = sample.design.matvec(directions)
        size = shifts[own][:, None]
        members = shifts / size > 0.3
        wanted = np.maximum(shifts / size, 0) ** 2 if step < 2 else members
    return directions / size, members


def _along(
    sample: LeverageSample, mode: Array, directions: Array, lengths: Array
) -> list[tuple[float, Array]]:
    """Climb along each line, with sigma free. Returns each peak that lies across a valley and may
    have much mass, with an estimate of its log odds."""
    df = sample.model.family.df
    residuals, sigma = sample.residuals(mode), sample.model.sigma(mode)
    # The sample has a mode of its own, which a line of no length finds in the same way.
    directions = np.vstack([directions, directions])
    lengths, count = np.vstack([0 * lengths, lengths]), len(lengths)
    shifts, sigmas = sample.design.matvec(directions), np.full(lengths.shape, sigma)
    for _ in range(6):
        weights = sample.weights / (df + ((residuals - lengths * shifts) / sigmas) ** 2)
        curvatures = (weights * shifts**2).sum(axis=1, keepdims=True)
        lengths = (weights * shifts) @ residuals[:, None] / curvatures
        sigmas = _weighted_rms(residuals - lengths * shifts, weights)
    points = sample.shifted(mode, lengths * directions, sigmas)
    widths = sigmas[:, 0] / np.sqrt(curvatures[:, 0])
    apart = np.abs(lengths[count:] - lengths[:count])[:, 0] > np.minimum(*widths.reshape(2, -1))

    found = []
    for k in np.flatnonzero(apart):
        here, there = points[k], points[count + k]
        heights, error = profile(sample, here, there)
        odds = heights[-1] - heights[0] + np.log(widths[count + k] / widths[k])
        if valley_depth(heights) > VALLEY / 2 and odds > -DOUBT - 4 * error:
            found.append((odds, mode + there - here))
    return found


def _weighted_rms(residuals: Array, weights: Array) -> Array:
    return np.sqrt((weights * residuals**2).sum(axis=1) / weights.sum(axis=1))[:, None]
