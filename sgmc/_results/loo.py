"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry
2017), with the smoothing of arviz-stats.

A large table takes the difference estimator of Magnusson, Andersen, Jonasson and Vehtari (2020). A
few draws give an approximation for every row, and a random subsample measures its error.

A row's elpd is its mean log likelihood plus a small penalty, and only the penalty is corrected from
the subsample. A few draws give a noisy mean for one row, but those errors cancel in the sum of all
the rows, whose own sd is only about the root of the number of parameters.
"""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from typing import NamedTuple

import numpy as np

from sgmc._core import Array
from sgmc._core.errors import warn
from sgmc._core.extras import optional
from sgmc._core.validation import listing, require_memory, whole
from sgmc._data.design import design_of

from .diagnostics.convergence import effective_size
from .loo_result import Loo, Sum
from .prediction import Predictor, PredictsResponses
from .result import Result

# A table of up to MOST_ROWS is used whole. Of a larger one, so many rows are drawn at random.
MOST_ROWS, SUBSAMPLE, SMALLEST_SUBSAMPLE = 1000, 300, 20
SUBSAMPLE_SEED = 2020
# A subsample would miss a few rows of great influence, so those that seem so are smoothed too.
SUSPECTS = 25
# The approximation takes at least so many log likelihoods in all, and so many draws; or up
# to many, for a model of many parameters.
APPROXIMATION_WORK, FEW_DRAWS, MANY_DRAWS = 2**22, 16, 512
# Log likelihoods and entries of the design that are held at once.
BLOCK = 2**21
# A Pareto tail is fitted to a fifth of the draws at most, and needs five.
FEWEST_DRAWS = 25
# A warning needs more than this share of rows with a high Pareto k, or one with a k over 1.
TOLERATED = 0.01
# If no log ratio is this far above their mean, the shape of their tail does not matter.
UNEVEN = 0.5


class Terms(NamedTuple):
    """For one repeat of each row. The `penalty` is the elpd less the mean log likelihood."""

    elpd: Array
    penalty: Array
    p_loo: Array


def check_run(result: Result) -> None:
    result.need_posterior("Cross-validation")
    result.need_target("Cross-validation")
    result.need_draws()
    result.refuse_if_reported()
    if not isinstance(result.density, PredictsResponses):
        raise TypeError(
            "loo needs a GLM or an MLP. For a Model, give arviz.loo the result of "
            "trace.to_arviz(log_likelihood=True)."
        )
    if (result.stats["temperature"] != 1).any():
        raise ValueError(
            "Cross-validation needs draws of the posterior, and these were not all made at "
            "temperature 1. Sample at that temperature, or slice the others off the trace."
        )


def cross_validate(predictor: Predictor, wanted: int | str | None) -> Loo:
    """`predictor` is of the fitted rows, and `wanted` is the argument `rows` of Trace.loo."""
    n_rows, n_draws = predictor.rows.X.shape[0], len(predictor.weights)
    rows = _subsample(n_rows, wanted)
    if n_draws < FEWEST_DRAWS:
        raise ValueError(f"loo needs at least {FEWEST_DRAWS} draws, and this trace has {n_draws}.")
    smoother, weights = Smoother(predictor), _weights(predictor, rows)
    if len(rows) == n_rows:
        smoothed_rows, (exact, k, uneven) = rows, smoother.at(rows)
        total, p_loo = float(weights @ exact.elpd), float(weights @ exact.p_loo)
        deviations = np.sqrt(weights) * (exact.elpd - total / weights.sum())
        elpd, pointwise = Sum(total, deviations, deviations, np.zeros(n_rows), 0.0), exact.elpd
    else:
        approximation = Approximation(predictor, len(rows))
        smoothed_rows = np.union1d(rows, approximation.suspects)
        exact, k, uneven = smoother.at(smoothed_rows)
        elpd, p_loo = approximation.corrected(smoothed_rows, exact, rows)
        pointwise = exact.elpd[np.isin(smoothed_rows, rows)]

    note, warnings = _judge(k, uneven, smoothed_rows, n_draws, is_whole=len(rows) == n_rows)
    used = "" if len(rows) == n_rows else f", from a subsample of {len(rows):,}"
    title = f"Leave-one-out cross-validation of {n_rows:,} rows{used}, with {n_draws:,} draws"
    for message in warnings:
        warn(message)
    k, checksum = k[np.isin(smoothed_rows, rows)], _checksum(predictor, rows)
    return Loo(p_loo, rows, weights * pointwise, k, warnings, elpd, [title, note], checksum)


def _subsample(n_rows: int, wanted: int | str | None) -> Array:
    """The same for every model of a table, so that their errors cancel in a difference."""
    if wanted is None:
        count = n_rows if n_rows <= MOST_ROWS else SUBSAMPLE
    elif not isinstance(wanted, str):
        count = min(n_rows, whole("rows", wanted, min(n_rows, SMALLEST_SUBSAMPLE)))
    elif wanted == "all":
        count = n_rows
    else:
        raise ValueError(f'rows must be a number of rows, "all" or None, not {wanted!r}.')
    what = f"Cross-validation of {n_rows:,} rows"
    require_memory(8.0 * n_rows + 100 * count, what, "Use fewer rows.")
    if count == n_rows:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(SUBSAMPLE_SEED).choice(n_rows, count, replace=False))


class Smoother:
    """Rows' terms from all the draws.

    A weight counts as repeats, of which one is left out. Of a weight under 1, all is left out.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._psislw = optional("arviz_stats.base", "arviz").array_stats.psislw
        self._predictor, self._efficiency = predictor, 0.0

    def at(self, rows: Array) -> tuple[Terms, Array, Array]:
        """With their Pareto k, and whether their ratios are uneven."""
        shares, found = self._predictor.weights, np.empty((5, len(rows)))
        for block in _blocks(self._predictor, len(rows)):
            values, weights = _log_likelihoods(self._predictor, rows[block])
            values = np.ascontiguousarray(values.T)
            self._efficiency = self._efficiency or _relative_efficiency(values)
            for j, (own, weight) in enumerate(zip(values, weights, strict=True), block.start):
                log_ratios, k, is_uneven = self._smooth(min(weight, 1) * own)
                # A schedule's steps weight the draws too, but say nothing of the ratios' tail.
                elpd = _log_mean(own + log_ratios, shares) - _log_mean(log_ratios, shares)
                terms = elpd, elpd - shares @ own, _log_mean(own, shares) - elpd
                found[:, j] = *terms, k, is_uneven
        return Terms(*found[:3]), found[3], found[4] > 0

    def _smooth(self, left_out: Array) -> tuple[Array, float, bool]:
        """The log ratios, their k, and whether any is far above the rest."""
        is_uneven = bool(left_out.mean() - left_out.min() > UNEVEN)
        # It raises, or gives NaN, if the tail has many ties.
        with suppress(ValueError), np.errstate(all="ignore"):
            # It takes the log likelihood, which is minus the log of the ratios.
            log_ratios, k = self._psislw(left_out, r_eff=self._efficiency)
            if np.isfinite(k) and not np.isnan(log_ratios).any():
                return log_ratios, float(k), is_uneven
        # Among uneven ratios, ties come of a stuck chain or of sizes beyond the range of a float.
        return -left_out, np.inf if is_uneven else 0.0, is_uneven


class Approximation:
    """Every row's terms from a few draws, as in WAIC. Of each row it keeps only the elpd."""

    def __init__(self, predictor: Predictor, subsample: int) -> None:
        n_rows, shares = predictor.rows.X.shape[0], predictor.weights
        # A larger subsample brings more draws, so that both errors fall.
        count = max(APPROXIMATION_WORK, 3 * subsample * len(shares)) // n_rows
        # The error grows with the number of parameters, as where each level has an effect.
        dim = predictor.model.dim
        count = max(count, min(dim // 8, MANY_DRAWS))
        count = min(max(FEW_DRAWS, min(count, 4 * BLOCK // dim)), len(shares))
        # Evenly spaced in the sum of the steps, they count alike.
        places = np.searchsorted(np.cumsum(shares), (np.arange(count) + 0.5) / count)
        self._few = predictor.at_draws(places)
        self._elpds, self._by_draw = np.empty(n_rows), np.zeros(count)
        self._weight, self._penalty, self._p_loo = 0.0, 0.0, 0.0
        self.suspects, influences = np.empty(0, int), np.empty(0)
        for block in _blocks(self._few, n_rows):
            values, weights = _log_likelihoods(self._few, block)
            terms = _approximate(values, weights)
            self._elpds[block] = terms.elpd
            self._by_draw += values @ weights
            self._weight += weights.sum()
            self._penalty += weights @ terms.penalty
            self._p_loo += weights @ terms.p_loo
            numbers = np.r_[self.suspects, block.start + np.arange(len(weights))]
            influences = np.r_[influences, weights * terms.p_loo]
            top = np.argpartition(-influences, min(SUSPECTS, len(numbers) - 1))[:SUSPECTS]
            self.suspects, influences = numbers[top], influences[top]

    def corrected(self, smoothed_rows: Array, exact: Terms, rows: Array) -> tuple[Sum, float]:
        """The elpd and p_loo, from `exact` terms at the suspects and at the random `rows`."""
        blocks = (smoothed_rows[at] for at in _blocks(self._few, len(smoothed_rows)))
        rough = np.hstack([_approximate(*_log_likelihoods(self._few, some)) for some in blocks])
        weights = _weights(self._few, smoothed_rows)
        is_suspect, is_sampled = (np.isin(smoothed_rows, some) for some in (self.suspects, rows))
        errors = weights * np.subtract(exact, rough)
        # A suspect's error is known, and stands for no other row's.
        counts = np.where(is_suspect, 1, len(self._elpds) / len(rows))
        _, penalty, p_loo = errors @ counts
        total = float(self._by_draw.mean() + self._penalty + penalty)

        # The elpds become deviations in place, since a large table has room for one such array.
        mean, approximate = total / self._weight, self._elpds
        approximate[smoothed_rows[is_suspect]] = exact.elpd[is_suspect]
        approximate -= mean
        for block in _blocks(self._few, len(approximate)):
            approximate[block] *= np.sqrt(_weights(self._few, block))
        deviations = (np.sqrt(weights) * (exact.elpd - mean))[is_sampled]
        variance = float(self._by_draw.var(ddof=1)) / len(self._by_draw)
        left = (errors[1] * ~is_suspect)[is_sampled]
        return Sum(total, deviations, approximate, left, variance), float(self._p_loo + p_loo)


def _approximate(values: Array, weights: Array) -> Terms:
    """As if a row's log likelihood were normal over the draws, with none beyond three sds."""
    mean = values.mean(axis=0)
    centred = values - mean
    variance = np.einsum("ij,ij->j", centred, centred) / (len(values) - 1)
    half, left_out = np.minimum(variance / 2, 3 * np.sqrt(variance)), np.minimum(weights, 1)
    penalty = (1 - 2 * left_out) * half
    return Terms(mean + penalty, penalty, 2 * left_out * half)


def _at(predictor: Predictor, rows: slice | Array) -> Predictor:
    part = copy(predictor)
    part.rows = copy(predictor.rows)
    part.rows.keep_only(rows)
    return part


def _weights(predictor: Predictor, rows: slice | Array) -> Array:
    X, weights = predictor.rows.X, predictor.rows.weights
    weights = np.broadcast_to(1.0, X.shape[0]) if weights is None else weights
    return np.array(weights[rows], float)


def _log_likelihoods(predictor: Predictor, rows: slice | Array) -> tuple[Array, Array]:
    """Of one repeat of each row, shaped (draws, rows); and the rows' weights."""
    part = _at(predictor, rows)
    part.rows.weights = None
    return part.log_likelihood().astype(float, copy=False), _weights(predictor, rows)


def _blocks(predictor: Predictor, n_rows: int) -> Iterator[slice]:
    size = 1 + int(BLOCK / (len(predictor.weights) + design_of(predictor.rows.X).row_entries))
    return (slice(start, start + size) for start in range(0, n_rows, size))


def _log_mean(logs: Array, shares: Array) -> float:
    """SciPy's logsumexp would take ten times as long on one row."""
    top = logs.max()
    return float(top + np.log(shares @ np.exp(logs - top)))


def _relative_efficiency(values: Array) -> float:
    """Of a typical row's draws. Correlated draws need a longer tail for the Pareto fit."""
    some = values[:: 1 + len(values) // 16]
    sizes = np.nan_to_num(effective_size(some.T[None], "bulk"), nan=values.shape[1])
    return min(1.0, float(np.median(sizes)) / values.shape[1])


def _judge(
    k: Array, uneven: Array, rows: Array, n_draws: int, *, is_whole: bool
) -> tuple[str, list[str]]:
    """A note on the Pareto k of these rows, and any warning."""
    limit = min(0.7, 1 - 1 / np.log10(n_draws))
    high = np.argsort(-k, kind="stable")[: np.count_nonzero(k > limit)]
    among = f"{len(rows):,} rows" + ("" if is_whole else " that were sampled or seem influential")
    if not len(high):
        return f"Pareto k is under {limit:.2g} for all the {among}.", []
    note = (
        f"Pareto k is over {limit:.2g} for {len(high):,} of the {among}, and up to {k.max():.2f}."
    )
    high = high[uneven[high]]
    if len(high) <= TOLERATED * len(rows) and not (k[high] > 1).any():
        return note, []
    return note, [
        f"Leave-one-out is unreliable for {len(high):,} of the {among}, so elpd is probably too "
        f"high. The posterior leans heavily on each of them. Among the fitted rows, their numbers, "
        f"worst first, are {listing(rows[high], 5)}. Check them for errors, or compare models on "
        "held-out rows with log_predictive_density."
    ]


def _checksum(predictor: Predictor, rows: Array) -> int:
    """Of the responses and weights of some of these rows."""
    rows = rows[:: 1 + len(rows) // (MOST_ROWS + 1)]
    y = _at(predictor, rows).rows.responses()
    if predictor.model.classes and not predictor.rows.has_trials:
        y = y == y[0]  # whichever class is the reference
    return zlib.crc32(np.c_[y, _weights(predictor, rows)].astype(np.float32).tobytes())
