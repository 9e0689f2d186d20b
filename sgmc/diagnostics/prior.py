"""Noticing where a default prior, which is meant to be weak, is not."""

from typing import TYPE_CHECKING

import numpy as np

from ..targets.base import BaseTarget
from ..targets.regression.glm import GLM
from ..validation import Array, listing

if TYPE_CHECKING:
    from ..results.trace import Trace

# The share of a coefficient's precision that the prior may supply, and its pull in posterior sds.
LARGEST_SHARE, LARGEST_PULL = 0.2, 0.5


def findings(trace: "Trace") -> list[str]:
    return influence(trace._origin.target, trace.mean(), trace.sd())


def influence(model: BaseTarget, mean: Array, sd: Array) -> list[str]:
    """A line for the head of a summary, if there is anything to say."""
    if not (isinstance(model, GLM) and model._prior.is_default):
        return []
    prior = model._prior
    count = len(prior.loc)
    ratio = sd[:count] * prior.inverse_scale
    pull = ratio * np.abs(mean[:count] - prior.loc) * prior.inverse_scale
    swayed = np.flatnonzero((ratio**2 > LARGEST_SHARE) | (pull > LARGEST_PULL))
    if not len(swayed):
        return []
    return [
        f"Note: The default prior matters for {listing((model.names[j] for j in swayed), 4)}. "
        "That comes of rare levels, separated outcomes or collinear columns. For an interaction "
        "or a power of a column that lies far from zero, use center(x)."
    ]
