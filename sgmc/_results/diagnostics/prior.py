"""Whether a prior overrules the data, from a model's own measure of its influence."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sgmc._core.validation import Array, listing

from ..result import Result

# A prior may move a coefficient by this many standard errors, or by as many as chance explains.
LARGEST_SHIFT = 2.0


class Influence(NamedTuple):
    """How far a prior moves each parameter, in standard errors, and its share of the precision."""

    shift: Array
    share: Array

    def overruled(self) -> Array:
        """A shift that chance explains is the shrinkage that the prior is there for. If the truth
        is drawn from the prior, the variance of a shift is the share."""
        chance = NormalDist().inv_cdf(1 - 0.005 / len(self.shift)) * np.sqrt(self.share)
        return np.where(self.shift > np.maximum(LARGEST_SHIFT, chance), self.shift, 0)


def some_draws(result: Result) -> Array:
    """As many as it takes to judge a prior, unconstrained."""
    return result.spaced(int(np.clip(1e6 / result.density.dim, 32, 400)), most_chains=16)


def overruled_warning(names: Sequence[str], shifts: Array, other_remedy: str = "") -> list[str]:
    worst = np.argsort(-shifts)[: np.count_nonzero(shifts)]
    if not len(worst):
        return []
    return [
        f"The prior overrules the data for {listing((names[j] for j in worst), 4)}, by "
        f"{'up to ' if len(worst) > 1 else ''}about {shifts.max():.0f} standard errors. Check that "
        f"the prior suits the units of the data, and widen it{other_remedy}."
    ]
