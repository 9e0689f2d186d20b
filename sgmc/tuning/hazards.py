"""Faults of a regression that show at its mode, and that no check on the draws would name."""

import numpy as np

from ..chunked import fold
from ..device import beside, to_host
from ..targets.base import BaseTarget
from ..targets.data.design import Rows
from ..targets.data.long_columns import BLOCK_ROWS
from ..targets.regression.density import weighted
from ..targets.regression.glm import GLM
from ..validation import Array
from .curvature import Fit, Mapper
from .regression import predictor_variances
from .search import COMPARABLE

# A second mode is hidden if a valley this deep lies between it and the first.
VALLEY = 3.0
MOST_SUSPECTS = 16


def hazards(model: BaseTarget, fit: Fit | None, dtype: type | None, mapper: Mapper) -> list[str]:
    """`dtype` is None if it was chosen, and so is known to be fine enough."""
    if not isinstance(model, GLM):
        return []
    found = []
    if too_coarse(model, fit, dtype):
        found.append(
            "float32 cannot resolve this posterior: its rounding errors are not small beside a "
            "posterior sd. Use dtype='float64', or centre the columns and the response."
        )
    if fit is None and model._family.response == "real" and model.n_rows > model.dim:
        found.append(
            "The posterior has no mode. Most likely the model fits most rows exactly, so that "
            "sigma falls to zero. Check that the response is not constant, mostly one value, or "
            "computed from the columns."
        )
    if fit and model.family == "student_t":
        found += _other_mode(model, fit, mapper)
    return found


def too_coarse(model: BaseTarget, fit: Fit | None, dtype: type | None) -> bool:
    """Whether rounding would move a parameter by 0.01 sd, or the log density by 0.1."""
    if dtype is not np.float32 or fit is None or not isinstance(model, GLM):
        return False
    eps, mode, real = np.finfo(np.float32).eps, fit.basis.centre, model._family.response == "real"

    def squares(block: list[Array], _: int) -> float:
        """Of the largest of the terms that cancel in each row's log likelihood."""
        y, weights = block
        size = np.abs(y) / np.exp(mode[-1]) if real else y * np.log1p(y)
        return float((weighted(size + 1, weights) ** 2).sum())

    noise = eps * fold(squares, [model._rows.y, model._rows.weights], BLOCK_ROWS) ** 0.5
    rounding = fit.basis.inverse.magnitudes()(eps * (np.abs(mode) + fit.basis.sds))
    return bool(noise > 0.1 or rounding.max() > 0.01)


def _other_mode(model: GLM, fit: Fit, mapper: Mapper) -> list[str]:
    """Heavy tails let a coefficient that few rows hold side with one row or with another.

    So for the outliers whose predictors are least pinned down, try the point that fits them.
    """
    basis, sigma = fit.basis, np.exp(fit.basis.centre[-1])
    variances = predictor_variances(model, basis)

    def suspects(block: Rows, first: int) -> list[tuple[float, int, float]]:
        X, y, offset, _ = block
        residual = to_host(y - model._predictors(X, offset, basis.centre[None])[0, 0])
        outliers = np.flatnonzero(np.abs(residual) > 4 * sigma)
        if not len(outliers):
            return []
        variance = to_host(variances(X[beside(X, outliers)])[0])
        loose = variance > 0.1 * sigma**2
        at = outliers[loose]
        return list(zip(variance[loose], (first + at).tolist(), residual[at], strict=True))

    found = model._rows.fold(suspects, model.dim * basis.forward.is_dense, mapper)
    for _, row, residual in sorted(found, reverse=True)[:MOST_SUSPECTS]:
        X = model._rows.take(slice(row, row + 1)).X
        slope = np.append(to_host(X.toarray() if hasattr(X, "toarray") else X)[0], 0)
        whitened = basis.pull(slope)
        move: Array = basis.forward(whitened) * residual / (whitened @ whitened)
        # Coefficients that the row barely pulls on would only add error over so long a move.
        move[np.abs(move) / basis.sds < 0.3 * (np.abs(move) / basis.sds).max()] = 0
        if not slope @ move:
            continue
        move *= residual / (slope @ move)
        here, between, there = model._log_density(basis.centre + np.outer([0, 0.5, 1], move))
        if there > here - COMPARABLE and between < min(here, there) - VALLEY:
            name = model.names[int((np.abs(move) / basis.sds).argmax())]
            return [
                f"The posterior has another mode, which fits row {row} instead of treating it as "
                f"an outlier, and the chains may not cross to it. The draws of {name} are then "
                "too narrow. Pool rare categories, raise df, or use a tighter prior."
            ]
    return []
