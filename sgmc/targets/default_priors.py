"""Weakly informative priors that follow the data's units.

Changing a column's unit or origin changes only the coefficients that it should, and no prediction.
"""

import numpy as np

from ..validation import Array
from .design import Columns
from .families import Family
from .priors import Density, Kind, StudentT

SD = 2.5


def response_scale(family: Family, y: Array, offset: Array | None) -> tuple[float, float]:
    """A typical value of the linear predictor, less any offset, and its unit."""
    if family.response == "real":
        residual = y if offset is None else y - offset
        mean = float(residual.mean(dtype=float))
        return mean, float(residual.std(dtype=float)) or abs(mean) or 1.0
    if family.response == "count":
        exposure = np.log(len(y)) if offset is None else np.logaddexp.reduce(offset, dtype=float)
        return float(np.log(y.sum(dtype=float) + 0.5) - exposure), 1.0
    return 0.0 if offset is None else -float(offset.mean(dtype=float)), 1.0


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
    sds = [f"{name} {1 / value:.3g}" for name, value in zip(names, inverse_scale, strict=True)]
    parts = []
    if intercept is not None:
        loc[intercept], inverse_scale[intercept] = level / columns.mean[intercept], 0
        root = np.kron(np.eye(repeats), columns.mean / (SD * unit))
        parts.append(f"Normal({level:.3g}, {SD * unit:.3g}) on the predictor at the column means")
        del sds[intercept]
    if sds:
        parts.append(f"Normal(0, sd) with sd {', '.join(sds[:8])}{', ...' * (len(sds) > 8)}")
    loc, inverse_scale = np.tile(loc, repeats), np.tile(inverse_scale, repeats)
    text = "; ".join(parts) + " (the default)"
    return Density(Kind.NORMAL, loc, inverse_scale, np.ones_like(loc), text, root)


def scale_prior(unit: float) -> StudentT:
    return StudentT(3, 0, SD * unit)
