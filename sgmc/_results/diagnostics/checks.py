"""The checks that run after sampling. Each returns what is wrong, with its remedy."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sgmc._adapt.mode_search import ROUNDS, find_modes
from sgmc._core import Array, Density, streams
from sgmc._core.validation import listing
from sgmc._engine import Jump
from sgmc._samplers.base import SAMPLERS, Sampler

from ..result import Result
from .bias_check import bias_warning, can_check_bias, check_bias
from .convergence import Series
from .screen import FEWEST_TO_COMPARE, MIXING_GROWTH, MOST_DRIFTING, Screen, allowance
from .tails import heavy_tails

LARGEST_RHAT = 1.05
# The Monte Carlo error of a mean from four such chains is 0.05 sd.
ESS_A_CHAIN = 100
# Weights of modes are rough, so only one this heavy counts, and only if short by this factor.
LEAST_WEIGHT = 0.1
SHORTFALL = 3
# A prior may move a coefficient by this many standard errors, or by as many as chance explains.
LARGEST_SHIFT = 2.0


class HasOwnChecks(Density):
    """A model that adds findings of its own to the general ones."""

    # What to try if more iterations do not make the chains agree, if not the sampler's remedy.
    if_unmixed: str | None = None

    def check_support(self, result: Result) -> str | None:
        """Whether a run with no Metropolis test has strayed to where the density is zero."""
        return None

    def diagnose(self, result: Result) -> list[str]:
        """Faults of the model that its draws show, which follow those of the run."""
        return []


def diagnose(result: Result) -> list[str]:
    if frozen := stuck(result):
        return [frozen]
    mixing, tails = _precision(result)
    problems = [mixing, tails, trajectories(result), _swaps(result), _missed_mode(result)]
    model, exact = result.density, result.settings["exact"]
    if isinstance(model, HasOwnChecks) and not exact:
        problems.append(model.check_support(result))
    # Chains too short to compare can still be tested together, Metropolis test or not.
    comparable = result.draws.shape[1] >= FEWEST_TO_COMPARE
    if not (exact and comparable) and can_check_bias(result):
        report = check_bias(result)
        # Too narrow is just what chains that have not yet spread out look like.
        if report.biased and not (report.variance_factor < 1 and mixing and comparable):
            problems.append(bias_warning(result, report, converged=comparable and not mixing))
    if isinstance(model, HasOwnChecks):
        problems += model.diagnose(result)
    return [problem for problem in problems if problem]


def stuck(result: Result) -> str | None:
    draws = result.draws
    if draws.shape[1] < 10:
        return None
    frozen = np.flatnonzero((draws[:, :: draws.shape[1] // 10] == draws[:, -1:]).all(axis=(1, 2)))
    if not len(frozen):
        return None
    cause = (
        "every proposal is rejected. Lower step_size"
        if result.settings["exact"]
        else "the steps are lost to rounding. Raise step_size"
    )
    return f"Chain {listing(frozen)} never moved: {cause}, or leave it as None to have it chosen."


def trajectories(result: Result) -> str | None:
    share = result.stats["blown_up"].mean() if "blown_up" in result.stats else 0
    if share < 0.002:
        return None
    return (
        f"{share:.1%} of the trajectories blew up, so the chains may miss a narrow part of the "
        "density. Lower step_size, or reparametrise the model."
    )


def _shallow_trees(result: Result) -> str:
    """Trees that are cut short are no fault in themselves, but may be why the chains are slow."""
    share = result.stats["too_deep"].mean() if "too_deep" in result.stats else 0
    return f" {share:.0%} of the trees reached max_depth: raise that first." if share > 0.1 else ""


def _swaps(result: Result) -> str | None:
    if "swap_acceptance" not in result.stats:
        return None
    rates = result.stats["swap_acceptance"].mean(axis=0)
    if rates.min() >= 0.05:
        return None
    low, high = result.settings["temperatures"][rates.argmin() :][:2]
    return (
        f"The replicas at temperatures {low:.3g} and {high:.3g} accepted {rates.min():.1%} of "
        "their swaps, so what the hotter ones find may not reach the draws. Put temperatures "
        "between them."
    )


def _missed_mode(result: Result) -> str | None:
    """R-hat and the effective sample size cannot see a mode that the draws all but miss."""
    plan = result.plan
    if not plan.hotter:
        return None
    x = result.spaced(4000).reshape(-1, result.density.dim)
    T = float(result.stats["temperature"][0])
    hottest = T * result.settings["temperatures"][-1]
    # Tuning has searched already, unless the step size was given.
    gradients = result.evaluations * len(plan.rungs)
    points = 0 if "step_size" in result.settings["chosen"] else gradients
    with result.opened() as backend:
        # A narrow mode is a high one, so a single draw from it is likely among the highest.
        highest = x[np.argsort(-backend.density.log_density(x))[:2]]
        spaced = x[:: math.ceil(len(x) / 4)]
        seeds = np.vstack([*(mode.centre for mode in plan.modes), highest, spaced])
        key = streams.derive(plan.key, 0)
        found = find_modes(backend.density, seeds, T, hottest, points, key, patience=ROUNDS)
    if len(found.metrics) < 2:
        return None
    # The weights leave out whatever lies far from the modes that were found, so the shares do too.
    owners, u = Jump.between(found.metrics).owners(x)
    owners = owners[np.linalg.norm(u, axis=1) < T**0.5 * (x.shape[1] ** 0.5 + 3)]
    shares = np.bincount(owners, minlength=len(found.metrics)) / max(1, len(owners))
    short = (found.weights > LEAST_WEIGHT) & (SHORTFALL * shares < found.weights)
    if not short.any():
        return None
    k = int((short * found.weights).argmax())
    centre = result.density.constrain(found.metrics[k].centre)
    place = np.array2string(centre, 999, 3, suppress_small=True, separator=", ", threshold=10)
    return (
        f"The mode at {place} holds about {found.weights[k]:.0%} of the mass, but {shares[k]:.1%} "
        "of the draws. Hot replicas seldom carry down a mode that is narrow or far away. Leave "
        "step_size as None and give one chain this mode as its init: the chains then jump to it."
    )


def too_few(draws: int) -> str:
    return f"{draws} draws are too few to trust or to check. Ask for more draws."


def wanted_size(chains: int) -> int:
    """The effective sample size that each parameter should have."""
    return ESS_A_CHAIN * min(chains, 4)


def check_tails(result: Result) -> str | None:
    """For a model to ask of variables that are not among its coordinates."""
    return _precision(result)[1]


def _precision(result: Result) -> tuple[str | None, str | None]:
    """What is wrong with the mixing, and with the tails."""
    chains, draws, _ = result.draws.shape
    if chains * draws < wanted_size(chains):
        return too_few(chains * draws), None
    if draws < FEWEST_TO_COMPARE:
        return None, None
    screen = Screen(result)
    return _mixing(result, screen) or _constant(result, screen), heavy_tails(result, screen)


def _constant(result: Result, screen: Screen) -> str | None:
    """R-hat and the effective sample size find nothing wrong with a constant."""
    if not len(screen.constant):
        return None
    return (
        f"The draws of {listing((result.names[j] for j in screen.constant), 4)} never moved: the "
        "steps are lost to rounding. Centre and scale the parameters, or use a larger step_size "
        "or float64."
    )


def _mixing(result: Result, screen: Screen) -> str | None:
    chains, suspects = len(result.draws), screen.drifting[:MOST_DRIFTING]
    if not len(suspects):
        return None
    x, wanted = screen.draws(suspects), wanted_size(chains)
    chance = allowance(len(screen.drifting), MIXING_GROWTH)
    # A trajectory of half a period flips the sign, which mixes the mean and never the spread.
    ess = (series := Series(x)).ess_bulk_and_spread().min(axis=0) * chains / len(x)
    ratio = np.fmax(series.r_hat(), 0)
    if ratio.max() > 1 + (LARGEST_RHAT - 1) * chance:
        name = result.names[suspects[ratio.argmax()]]
        own = result.density.if_unmixed if isinstance(result.density, HasOwnChecks) else None
        last = own or SAMPLERS.get(result.settings["sampler"], Sampler).if_unmixed
        first = "Raise warmup and thin"
        if "step_size" in result.settings and "step_size" not in result.settings["chosen"]:
            first += ", or leave the step size as None so that a preconditioner is chosen"
        return (
            f"The chains have not converged: R-hat is {ratio.max():.2f} for {name}, and the "
            f"smallest effective sample size is {ess.min():.0f}. {first}. If that does not help, "
            f"{last}.{_shallow_trees(result)}"
        )
    if ess.min() < wanted / chance:
        name = result.names[suspects[ess.argmin()]]
        return (
            f"The effective sample size is only {ess.min():.0f} for {name}; {wanted} or more is "
            f"needed. Multiply draws or thin by {np.ceil(1.5 * wanted / ess.min()):.0f}."
            f"{_shallow_trees(result)}"
        )
    return None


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
    return result.spaced(min(max(10**6 // result.density.dim, 32), 400), most_chains=16)


def overruled_warning(names: Sequence[str], shifts: Array, other_remedy: str = "") -> list[str]:
    worst = np.argsort(-shifts)[: np.count_nonzero(shifts)]
    if not len(worst):
        return []
    return [
        f"The prior overrules the data for {listing((names[j] for j in worst), 4)}, by "
        f"{'up to ' if len(worst) > 1 else ''}about {shifts.max():.0f} standard errors. Check that "
        f"the prior suits the units of the data, and widen it{other_remedy}."
    ]
