"""The level and unit of a response, which the default priors follow, and the prior on a scale."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sgmc._core.families import Family
from sgmc._core.priors import Kind, PriorDensity, StudentT
from sgmc._core.validation import Array
from sgmc._data.chunked import fold
from sgmc._data.long_columns import BLOCK_ROWS

from .regression import Regression

SD = 2.5


def response_scale(family: Family, y: Any, offset: Any, weights: Any) -> tuple[float, float]:
    """A typical value of the linear predictor, less any offset, and its unit."""
    if family.response == "real":
        level, sd = moments(y, offset, weights)
        return level, sd or abs(level) or 1.0
    columns = y, offset, weights
    shift = 0.0 if offset is None else _means(lambda _, offset: (offset,), columns)[1]
    if family.response != "count":
        return 0.0 - shift, 1.0
    count, events, exposure = _means(lambda y, offset: (y, np.exp(offset - shift)), columns)
    # Half an event keeps the rate above zero.
    return float(np.log((events + 0.5 / count) / exposure)) - shift, 1.0


def moments(y: Any, offset: Any = None, weights: Any = None) -> tuple[float, float]:
    """The mean and sd of y less any offset."""
    columns = y, offset, weights
    mean = _means(lambda y, offset: (y - offset,), columns)[1]
    return mean, _means(lambda y, offset: ((y - offset - mean) ** 2,), columns)[1] ** 0.5


def _means(function: Callable[..., tuple[Array, ...]], columns: tuple[Any, ...]) -> list[float]:
    """The total weight, and the mean of each of a function's results on y and the offset."""

    def sums(block: list[Any], _: int) -> Array:
        y, offset, weights = block
        one = np.ones(len(y))
        terms = one, *function(y, 0 * one if offset is None else offset)
        return np.array([(term if weights is None else weights * term).sum() for term in terms])

    count, *totals = fold(sums, columns, BLOCK_ROWS).tolist()
    return [count, *(total / count for total in totals)]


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
