"""Faults of a regression that show at its mode, and that no check on the draws would name."""

import numpy as np

from sgmc._adapt.curvature import LaplaceFit
from sgmc._core.density import Density
from sgmc._core.validation import Array
from sgmc._data.chunked import fold
from sgmc._data.long_columns import BLOCK_ROWS

from .density import GLMDensity
from .regression import weighted


def hazards(model: Density, fit: LaplaceFit | None, dtype: type | None) -> list[str]:
    """`dtype` is None if it was chosen, and so is known to be fine enough."""
    if not isinstance(model, GLMDensity):
        return []
    found = []
    if too_coarse(model, fit, dtype):
        found.append(
            "float32 cannot resolve this posterior: its rounding errors are not small beside a "
            "posterior sd. Use dtype='float64', or centre the columns and the response."
        )
    if fit is None and model.family.response == "real" and model.n_rows > model.dim:
        found.append(
            "The posterior has no mode. Most likely the model fits most rows exactly, so that "
            "sigma falls to zero. Check that the response is not constant, mostly one value, or "
            "computed from the columns."
        )
    return found


def too_coarse(model: Density, fit: LaplaceFit | None, dtype: type | None) -> bool:
    """Whether rounding would move a parameter by 0.01 sd, or the log density by 0.1."""
    if dtype is not np.float32 or fit is None or not isinstance(model, GLMDensity):
        return False
    eps, mode, real = np.finfo(np.float32).eps, fit.metric.centre, model.family.response == "real"

    def squares(block: list[Array], _: int) -> float:
        """Of the largest of the terms that cancel in each row's log likelihood."""
        y, weights = block
        size = np.abs(y) / np.exp(mode[-1]) if real else y * np.log1p(y)
        return float((weighted(size + 1, weights) ** 2).sum())

    noise = eps * fold(squares, [model.rows.y, model.rows.weights], BLOCK_ROWS) ** 0.5
    rounding = fit.metric.inverse.magnitudes()(eps * (np.abs(mode) + fit.metric.sds))
    return bool(noise > 0.1 or rounding.max() > 0.01)
