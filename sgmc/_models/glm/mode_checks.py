"""Whether float32 is fine enough for a regression."""

import numpy as np

from sgmc._adapt.curvature import LaplaceFit
from sgmc._core.validation import Array
from sgmc._data.chunked import fold
from sgmc._data.long_columns import BLOCK_ROWS

from .regression import Regression, weighted


def too_coarse(model: Regression, fit: LaplaceFit) -> bool:
    """Whether rounding would move a parameter by 0.01 sd, or the log density by 0.1."""
    eps, mode, real = np.finfo(np.float32).eps, fit.metric.centre, model.family.is_continuous

    def squares(block: list[Array], _: int) -> float:
        """Of the largest of the terms that cancel in each row's log likelihood."""
        y, weights = block
        size = np.abs(y) / model.sigma(mode) if real else y * np.log1p(y)
        return float((weighted(size + 1, weights) ** 2).sum())

    noise = eps * fold(squares, [model.rows.y, model.rows.weights], BLOCK_ROWS) ** 0.5
    rounding = fit.metric.inverse.magnitudes()(eps * (np.abs(mode) + fit.metric.sds))
    return bool(noise > 0.1 or rounding.max() > 0.01)
