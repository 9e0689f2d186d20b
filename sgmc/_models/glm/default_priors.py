"""The default prior on a scale, and a former one on the coefficients."""

import numpy as np

from sgmc._core.priors import Kind, PriorDensity, StudentT

from .regression import Regression

SD = 2.5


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
