"""Whether float32 is fine enough for a regression."""

import numpy as np

from sgmc._adapt.curvature import LaplaceFit
from sgmc._data.design import Rows

from .regression import Regression


def too_coarse(model: Regression, fit: LaplaceFit) -> bool:
    """Whether rounding would move a parameter by 0.01 sd, or the log density by 0.1."""
    eps, mode, real = np.finfo(np.float32).eps, fit.metric.centre, model.family.is_continuous

    def squares(block: Rows, _: int) -> float:
        """Of the largest of the terms that cancel in each row's log likelihood."""
        size = np.abs(block.y) / model.sigma(mode) if real else block.y * np.log1p(block.y)
        return float((block.weighted(size + 1) ** 2).sum())

    noise = eps * model.rows.fold_responses(squares) ** 0.5
    rounding = fit.metric.inverse.magnitudes()(eps * (np.abs(mode) + fit.metric.sds))
    return bool(noise > 0.1 or rounding.max() > 0.01)
