"""Noticing an sd that a few far draws decide."""

import numpy as np

from sgmc._adapt.bias import mean_and_error
from sgmc._core.validation import Array

from ..result import Result
from .convergence import error_of_sd

# Kurtoses, and for each the Monte Carlo error that an sd may have, as a share of it. Below the
# first, a large error comes of too few effective draws. Very heavy tails understate it.
KURTOSES, LARGEST_ERRORS = (7.0, 12.0, 25.0), (0.05, 0.05, 0.04)
# Batch means screen for such errors at a lower level.
SCREEN = 0.035
MOST_SUSPECTS = 4


def heavy_tails(result: Result, sample: Array, columns: Array) -> str | None:
    """`sample` holds evenly spaced draws of those columns, in the units of the summary."""
    weights, found = result.weights, []
    for j in columns[_suspects(sample)]:
        z = result.draws[..., j].astype(float)
        z -= (z @ weights).mean()
        z /= np.sqrt((z * z @ weights).mean())
        error = error_of_sd(z, weights)
        if error > np.interp((z**4 @ weights).mean(), KURTOSES, LARGEST_ERRORS):
            found.append((error, result.names[j]))
    if not found:
        return None
    error, name = max(found)
    return (
        f"The draws of {name} have heavy tails. A few of them decide its sd, which has a Monte "
        f"Carlo error of {error:.0%} or more, and may not be finite. Report its median and "
        "interval instead, or use a prior with lighter tails. If the sd is finite and you need it, "
        f"multiply draws by {np.ceil((error / 0.02) ** 2):.0f} or more."
    )


def _suspects(x: Array) -> Array:
    with np.errstate(all="ignore"):
        squares = np.square(x - x.mean(axis=(0, 1)))
        squares /= squares.mean(axis=(0, 1))
        kurtosis = (squares * squares).mean(axis=(0, 1))
    heavy = np.flatnonzero(kurtosis > KURTOSES[0])
    if not len(heavy):
        return heavy
    errors = mean_and_error(squares[..., heavy])[1] / 2
    worst = np.argsort(-errors)[:MOST_SUSPECTS]
    return heavy[worst[errors[worst] > SCREEN]]
