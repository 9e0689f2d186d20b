"""The checks that run after sampling. Each returns what is wrong, with its remedy."""

import numpy as np

from sgmc._adapt.bias import batch_means
from sgmc._core.density import Density
from sgmc._core.validation import Array, listing
from sgmc._samplers.base import SAMPLERS, Sampler

from ..result import Result
from .bias_warning import bias_warning, can_check_bias, check_bias
from .convergence import effective_size, rhat
from .replicas import missed_mode
from .tails import heavy_tails

LARGEST_RHAT = 1.05
# The Monte Carlo error of a mean from four such chains is 0.05 sd.
ESS_A_CHAIN = 100
FEWEST_TO_COMPARE = 8


class HasOwnChecks(Density):
    """A model that adds findings of its own to the general ones."""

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
    problems = [mixing, tails, trajectories(result), _swaps(result), missed_mode(result)]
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


def too_few(draws: int) -> str:
    return f"{draws} draws are too few to trust or to check. Ask for more draws."


def _precision(result: Result) -> tuple[str | None, str | None]:
    """What is wrong with the mixing, and with the tails, judged from one sample of the draws."""
    chains, draws, dim = result.draws.shape
    wanted = ESS_A_CHAIN * min(chains, 4)
    if chains * draws < wanted:
        return too_few(chains * draws), None
    if draws < FEWEST_TO_COMPARE:
        return None, None
    columns = np.linspace(0, dim - 1, min(dim, 1000)).round().astype(int)
    x = result.spaced(int(max(2000, min(16_000, 2e6 / len(columns)))), most_chains=16)
    mixing = _mixing(result, x[..., columns], columns, wanted)
    return mixing, heavy_tails(result, result.density.constrain(x)[..., columns], columns)


def _mixing(result: Result, x: Array, columns: Array, wanted: int) -> str | None:
    chains = len(result.draws)
    suspects = _suspects(x)
    if not len(suspects):
        return None
    x = x[..., suspects]
    # A trajectory of half a period flips the sign, which mixes the mean and never the spread.
    spread = np.abs(x - np.median(x, axis=(0, 1)))
    ess = np.minimum(effective_size(x, "bulk"), effective_size(spread, "bulk")) * chains / len(x)
    ratio = rhat(x)
    if np.nanmax(ratio, initial=0) > LARGEST_RHAT:
        name = result.names[columns[suspects[np.nanargmax(ratio)]]]
        return (
            f"The chains have not converged: R-hat is {np.nanmax(ratio):.2f} for {name}, and the "
            f"smallest effective sample size is {ess.min():.0f}. {_ways_to_mix(result)}"
        )
    if ess.min() < wanted:
        name = result.names[columns[suspects[ess.argmin()]]]
        return (
            f"The effective sample size is only {ess.min():.0f} for {name}; {wanted} or more is "
            f"needed. Multiply draws or thin by {np.ceil(1.5 * wanted / ess.min()):.0f}."
        )
    return None


def _ways_to_mix(result: Result) -> str:
    settings = result.settings
    first = "Raise warmup and thin"
    if "step_size" not in settings["chosen"]:
        first += ", or leave the step size as None so that a preconditioner is chosen"
    last = SAMPLERS.get(settings["sampler"], Sampler).if_unmixed
    return f"{first}. If that does not help, {last}."


def _suspects(x: Array) -> Array:
    """Up to 16 coordinates whose level or spread drifts between stretches of the chains."""
    centred = x - x.mean(axis=(0, 1))
    series = np.concatenate([centred, np.abs(centred)], axis=-1)
    with np.errstate(all="ignore"):
        drift = batch_means(series).var(axis=0) / series.var(axis=(0, 1))
    drift = np.nan_to_num(drift, nan=1).reshape(2, -1).max(axis=0)
    worst = np.argsort(-drift)[:16]
    return worst[drift[worst] > 0.04]
