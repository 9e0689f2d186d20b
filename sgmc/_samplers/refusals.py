"""Samplers, targets and minibatches that cannot go together."""

from sgmc._adapt.curvature import DENSE_LIMIT
from sgmc._core.density import Density
from sgmc._core.minibatch import Minibatch

from .base import AMAGOLD, HMC, MALA, SGFS, SGNHT, Single


def is_exact(sampler: Single | None) -> bool:
    """Whether its gradient steps end in a Metropolis test."""
    return isinstance(sampler, MALA | AMAGOLD) or (isinstance(sampler, HMC) and sampler.metropolis)


def plain_scheme(sampler: Single | None) -> str:
    """The scheme of a minibatch that is given as a size."""
    # A shuffle's noise cancels over a pass. A thermostat cools it all the same, and so too much.
    return "subset" if isinstance(sampler, AMAGOLD | SGFS | SGNHT) else "shuffle"


def check_exchange(target: Density, minibatch: Minibatch | int | None) -> None:
    _need_log_density("ReplicaExchange", target)
    _need_fixed_centre("ReplicaExchange", minibatch)


def check_together(
    target: Density, sampler: Single | None, minibatch: Minibatch | int | None
) -> None:
    name, dim = type(sampler).__name__, target.dim
    if is_exact(sampler):
        _need_log_density(name, target)
    if minibatch and is_exact(sampler) and not isinstance(sampler, AMAGOLD):
        raise ValueError(
            f"The Metropolis test of {name} needs the exact log density, which a minibatch does "
            "not give. Use AMAGOLD, which tests a trajectory of minibatch gradients on all the "
            "data, or leave out minibatch."
        )
    if isinstance(sampler, SGFS) and dim > DENSE_LIMIT and not sampler.diagonal:
        raise ValueError(
            f"SGFS forms a {dim:,} x {dim:,} covariance, and is offered up to {DENSE_LIMIT:,} "
            "parameters. Use SGFS(diagonal=True)."
        )
    if not isinstance(sampler, AMAGOLD | SGFS):
        return
    if isinstance(minibatch, Minibatch) and minibatch.scheme == "shuffle":
        raise ValueError(
            f"{name} is right only if its batches are independent, and those of one shuffle are "
            f"not. Use minibatch={minibatch.size}, or scheme='subset'."
        )
    _need_fixed_centre(name, minibatch)


def _need_log_density(name: str, target: Density) -> None:
    if not target.has_log_density:
        raise ValueError(
            f"The Metropolis test of {name} needs the exact log density, which this "
            f"{target.kind} lacks. Give it one, or use SGHMC or SGLD. With a log "
            "density, AMAGOLD makes even noisy gradients exact."
        )


def _need_fixed_centre(name: str, minibatch: Minibatch | int | None) -> None:
    if isinstance(minibatch, Minibatch) and minibatch.recentre:
        raise ValueError(
            f"{name} needs gradient noise that does not depend on where the chain has been. Leave "
            "out recentre, to keep the centre at the mode."
        )
