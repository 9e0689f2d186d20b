"""Finding the sds that a few draws from a heavy tail decide."""

import numpy as np

from sgmc._adapt.abilities import SMALL_WORK
from sgmc._adapt.guarded import Guarded
from sgmc._core import Array
from sgmc._core.validation import listing
from sgmc._engine.dynamics import OwnDynamics

from ..result import Result
from .convergence import Series
from .screen import FEWEST_TO_COMPARE, HEAVY, MOST_HEAVY, TAIL_GROWTH, Screen, allowance

# Kurtoses, and for each the Monte Carlo error that an sd may have, as a share of it. Below the
# first, a large error comes of too few effective draws. Very heavy tails understate it.
KURTOSES, LARGEST_ERRORS = (HEAVY, 12.0, 25.0), (0.05, 0.05, 0.04)
# A density that falls off as a lower power of the distance, such as a Student-t with under 3.5
# degrees of freedom, has no fourth moment.
LEAST_POWER = 4.5


def heavy_tails(result: Result, screen: Screen) -> str | None:
    if not len(screen.not_normal):
        return None
    unexplained = screen.heavy[~np.isin(screen.heavy, _members(result))]
    found = _unsure_sds(result, screen, unexplained) or _power_laws(result, screen)
    if not found:
        return None
    error, name = max(found)
    return (
        f"The draws of {name} have heavy tails. A few of them decide its sd, which has a Monte "
        f"Carlo error of {error:.0%} or more, and may not be finite. Report its median and "
        "interval instead, or use a prior with lighter tails. If the sd is finite and you need it, "
        f"multiply draws by {max(2, np.ceil((error / 0.02) ** 2)):.0f} or more."
    )


def scale_mixtures(result: Result) -> list[str]:
    """A note for the summary. A coordinate whose scale follows another has heavy tails by design,
    and the centring samples them as well as independent draws would."""
    if not len(members := _members(result)) or result.draws.shape[1] < FEWEST_TO_COMPARE:
        return []
    screen = Screen(result)
    if not (found := _unsure_sds(result, screen, screen.heavy[np.isin(screen.heavy, members)])):
        return []
    names = listing((name for _, name in found), MOST_HEAVY)
    return [
        f"Note: other parameters set the scale of some, such as {names}. A few draws decide their "
        f"sds, to a Monte Carlo error of {max(found)[0]:.0%} or more. Prefer medians and intervals."
    ]


def _members(result: Result) -> Array:
    """Those of any centring, if the draws are of the coordinates that were sampled."""
    metric = None if result.is_prior or result.has_derived else result.run.plan.metric
    return metric.centring.members if metric and metric.centring else np.empty(0, int)


def _unsure_sds(result: Result, screen: Screen, suspects: Array) -> list[tuple[float, str]]:
    """Of the first few suspects, the Monte Carlo errors of sds that are too large, with names."""
    chance, found = allowance(len(screen.not_normal), TAIL_GROWTH), []
    for j in suspects[:MOST_HEAVY]:
        error, kurtosis = _error_and_kurtosis(result, j)
        if error > chance * np.interp(kurtosis, KURTOSES, LARGEST_ERRORS):
            found.append((error, result.names[j]))
    return found


def _power_laws(result: Result, screen: Screen) -> list[tuple[float, str]]:
    """The same, for those with no fourth moment. The draws understate the error of such an sd,
    and most of all in a run that has missed the tail, so the density itself is asked."""
    density, suspects = result.density, screen.not_normal[:MOST_HEAVY]
    if not (len(suspects) and result.has_target and density.has_log_density):
        return []
    # A model with a loop of its own may take its density in other coordinates than its draws.
    has_own_loop = isinstance(result.run.plan.dynamics, OwnDynamics)
    if has_own_loop or density.on_device or density.work(None) > SMALL_WORK:
        return []
    u, found = result.spaced(400).reshape(-1, density.dim), []
    centre, guarded = np.median(u, axis=0), Guarded(density)
    for j in suspects:
        x = np.tile(centre, (4, 1))
        x[:, j] += u[:, j].std() * np.array([100, -100, 1000, -1000])
        with np.errstate(all="ignore"):
            near, far = guarded.log_density(x).reshape(2, 2)
            powers = (near - far) / np.log(10) / result.stats["temperature"][-1]
        if ((powers > 1) & (powers < LEAST_POWER)).any():
            found.append((_error_and_kurtosis(result, j)[0], result.names[j]))
    return found


def _error_and_kurtosis(result: Result, j: int) -> tuple[float, float]:
    """The error is that of the sd, as a share of it."""
    z, weights = result.draws[..., j].astype(float), result.weights
    z -= (z @ weights).mean()
    z /= np.sqrt((z * z @ weights).mean())
    return Series(z[..., None]).error_of_sd(weights)[0], (z**4 @ weights).mean()
