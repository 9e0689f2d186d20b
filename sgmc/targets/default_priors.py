"""Weakly informative priors that follow the data's units.

Changing a column's unit or origin changes only the coefficients that it should, and no prediction.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..chunked import fold
from ..validation import Array
from .design import Columns
from .families import Family
from .long_columns import BLOCK_ROWS
from .priors import Density, Kind, StudentT

SD = 2.5


def response_scale(family: Family, y: Any, offset: Any, weights: Any) -> tuple[float, float]:
    """A typical value of the linear predictor, less any offset, and its unit."""

    def means(function: Callable[[Array, Array], tuple[Array, ...]]) -> list[float]:
        """The total weight, and the mean of each of a function's results on y and the offset."""

        def sums(block: list[Any], _: int) -> Array:
            one = np.ones(len(block[0]))
            terms = function(block[0], 0 * one if block[1] is None else block[1])
            counts = one if block[2] is None else block[2]
            return np.array([(counts * term).sum() for term in (one, *terms)])

        count, *totals = fold(sums, [y, offset, weights], BLOCK_ROWS).tolist()
        return [count, *(total / count for total in totals)]

    if family.response == "real":
        level = means(lambda y, offset: (y - offset,))[1]
        variance = means(lambda y, offset: ((y - offset - level) ** 2,))[1]
        return level, variance**0.5 or abs(level) or 1.0
    shift = 0.0 if offset is None else means(lambda _, offset: (offset,))[1]
    if family.response != "count":
        return 0.0 - shift, 1.0
    count, events, exposure = means(lambda y, offset: (y, np.exp(offset - shift)))
    # Half an event keeps the rate above zero.
    return float(np.log((events + 0.5 / count) / exposure)) - shift, 1.0


def coefficient_prior(
    columns: Columns, names: list[str], repeats: int, level: float, unit: float
) -> Density:
    """Normal, with an sd of 2.5 units for a typical change in each column.

    With an intercept, its prior is on the linear predictor at the columns' means.
    """
    intercept = columns.intercept
    if intercept is None:
        # The other columns must then carry the response's level too.
        unit = float(np.hypot(level, unit))
    inverse_scale = columns.typical_change() / (SD * unit)
    loc, root = np.zeros(len(names)), None
    sds = [f"{1 / value:.3g} for {name}" for name, value in zip(names, inverse_scale, strict=True)]
    parts = []
    if intercept is not None:
        loc[intercept], inverse_scale[intercept] = level / columns.mean[intercept], 0
        root = np.kron(np.eye(repeats), columns.mean / (SD * unit))
        parts.append(f"Normal({level:.3g}, {SD * unit:.3g}) for an average row's linear predictor")
        del sds[intercept]
    if sds:
        parts.append(f"Normal(0, sd) with sd {', '.join(sds[:8])}{', ...' * (len(sds) > 8)}")
    loc, inverse_scale = np.tile(loc, repeats), np.tile(inverse_scale, repeats)
    text = "; ".join(parts) + " (the default)"
    return Density(Kind.NORMAL, loc, inverse_scale, np.ones_like(loc), text, root)


def scale_prior(unit: float) -> StudentT:
    return StudentT(3, 0, SD * unit)
