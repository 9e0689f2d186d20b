"""The checks that run after sampling. Each returns what is wrong, with its remedy."""

from typing import TYPE_CHECKING

import numpy as np

from sgmc._adapt.bias import batch_means
from sgmc._core.validation import Array, listing
from sgmc._models.custom.model_density import ModelDensity
from sgmc._models.custom.target_density import TargetDensity
from sgmc._samplers.base import SAMPLERS, Sampler

from . import prior
from .bias_warning import bias_warning
from .convergence import effective_size, rhat
from .replicas import missed_mode
from .tails import heavy_tails

if TYPE_CHECKING:
    from ..trace import Trace

LARGEST_RHAT = 1.05
# The Monte Carlo error of a mean from four such chains is 0.05 sd.
ESS_A_CHAIN = 100
FEWEST_TO_COMPARE = 8


def diagnose(trace: "Trace") -> list[str]:
    if frozen := stuck(trace):
        return [frozen]
    mixing, tails = _precision(trace)
    problems = [mixing, tails, trajectories(trace), _swaps(trace), missed_mode(trace)]
    exact = trace.settings["exact"]
    if not exact:
        problems.append(_forbidden(trace))
    # Chains too short to compare can still be tested together, Metropolis test or not.
    if (not exact or trace.draws.shape[1] < FEWEST_TO_COMPARE) and trace._can_check_bias():
        problems.append(_bias(trace, mixing is None and trace.draws.shape[1] >= FEWEST_TO_COMPARE))
    return [problem for problem in problems if problem] + prior.findings(trace)


def stuck(trace: "Trace") -> str | None:
    draws = trace.draws
    if draws.shape[1] < 10:
        return None
    frozen = np.flatnonzero((draws[:, :: draws.shape[1] // 10] == draws[:, -1:]).all(axis=(1, 2)))
    if not len(frozen):
        return None
    cause = (
        "every proposal is rejected. Lower step_size"
        if trace.settings["exact"]
        else "the steps are lost to rounding. Raise step_size"
    )
    return f"Chain {listing(frozen)} never moved: {cause}, or leave it as None to have it chosen."


def _forbidden(trace: "Trace") -> str | None:
    target = trace._result.density
    if not (isinstance(target, TargetDensity | ModelDensity) and target.has_log_density):
        return None
    points = int(np.clip(1e8 / target.work(None), 8, 400))
    share = 1 - np.isfinite(trace._result.log_density(trace._spaced(points))).mean()
    if not share:
        return None
    return (
        f"{share:.1%} of the draws lie where log_density is -inf or NaN, which a sampler with no "
        "Metropolis test never looks at. Declare the limits with bounds, or use HMC."
    )


def trajectories(trace: "Trace") -> str | None:
    share = trace.stats["blown_up"].mean() if "blown_up" in trace.stats else 0
    if share < 0.002:
        return None
    return (
        f"{share:.1%} of the trajectories blew up, so the chains may miss a narrow part of the "
        "density. Lower step_size, or reparametrise the model."
    )


def _swaps(trace: "Trace") -> str | None:
    if "swap_acceptance" not in trace.stats:
        return None
    rates = trace.stats["swap_acceptance"].mean(axis=0)
    if rates.min() >= 0.05:
        return None
    low, high = trace.settings["temperatures"][rates.argmin() :][:2]
    return (
        f"The replicas at temperatures {low:.3g} and {high:.3g} accepted {rates.min():.1%} of "
        "their swaps, so what the hotter ones find may not reach the draws. Put temperatures "
        "between them."
    )


def too_few(draws: int) -> str:
    return f"{draws} draws are too few to trust or to check. Ask for more draws."


def _precision(trace: "Trace") -> tuple[str | None, str | None]:
    """What is wrong with the mixing, and with the tails, judged from one sample of the draws."""
    chains, draws, dim = trace.draws.shape
    wanted = ESS_A_CHAIN * min(chains, 4)
    if chains * draws < wanted:
        return too_few(chains * draws), None
    if draws < FEWEST_TO_COMPARE:
        return None, None
    columns = np.linspace(0, dim - 1, min(dim, 1000)).round().astype(int)
    x = trace._spaced(int(max(2000, min(16_000, 2e6 / len(columns)))), most_chains=16)
    bounds = trace._result.density.bounds
    reported = bounds.constrain(x) if bounds else x
    mixing = _mixing(trace, x[..., columns], columns, wanted)
    return mixing, heavy_tails(trace, reported[..., columns], columns)


def _mixing(trace: "Trace", x: Array, columns: Array, wanted: int) -> str | None:
    chains = len(trace.draws)
    suspects = _suspects(x)
    if not len(suspects):
        return None
    x = x[..., suspects]
    # A trajectory of half a period flips the sign, which mixes the mean and never the spread.
    spread = np.abs(x - np.median(x, axis=(0, 1)))
    ess = np.minimum(effective_size(x, "bulk"), effective_size(spread, "bulk")) * chains / len(x)
    ratio = rhat(x)
    if np.nanmax(ratio, initial=0) > LARGEST_RHAT:
        name = trace.names[columns[suspects[np.nanargmax(ratio)]]]
        return (
            f"The chains have not converged: R-hat is {np.nanmax(ratio):.2f} for {name}, and the "
            f"smallest effective sample size is {ess.min():.0f}. {_ways_to_mix(trace)}"
        )
    if ess.min() < wanted:
        name = trace.names[columns[suspects[ess.argmin()]]]
        return (
            f"The effective sample size is only {ess.min():.0f} for {name}; {wanted} or more is "
            f"needed. Multiply draws or thin by {np.ceil(1.5 * wanted / ess.min()):.0f}."
        )
    return None


def _ways_to_mix(trace: "Trace") -> str:
    settings = trace.settings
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


def _bias(trace: "Trace", converged: bool) -> str | None:
    report = trace.check_bias()
    if not report.biased:
        return None
    if report.variance_factor < 1 and not converged and trace.draws.shape[1] >= FEWEST_TO_COMPARE:
        return None  # too narrow is just what chains that have not yet spread out look like
    return bias_warning(trace, report, converged)
