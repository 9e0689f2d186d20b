"""Weakly informative priors that follow the data's units.

Changing a column's unit or origin changes only the coefficients that it should, and no prediction.
"""

import numpy as np

from ..validation import Array
from .design import Columns
from .families import Family
from .priors import Density, Kind, StudentT

SD = 2.5


def response_scale(
    family: Family, y: Array, offset: Array | None, weights: Array | None
) -> tuple[float, float]:
    """A typical value of the linear predictor, less any offset, and its unit."""

    def mean(values: Array) -> float:
        return float(np.average(values, weights=weights))

    if family.response == "real":
        residual = y if offset is None else y - offset
        level = mean(residual)
        return level, mean((residual - level) ** 2) ** 0.5 or abs(level) or 1.0
    shift = 0.0 if offset is None else mean(offset)
    if family.response != "count":
        return 0.0 - shift, 1.0
    # Half an event keeps the rate above zero.
    events = mean(y) + 0.5 / (len(y) if weights is None else weights.sum())
    exposure = 1.0 if offset is None else mean(np.exp(offset - shift))
    return float(np.log(events / exposure)) - shift, 1.0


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
