"""Noticing where a prior overrules the data, or where a default prior has to stand in for them."""

from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sgmc._adapt.curvature import DENSE_LIMIT, whitening
from sgmc._core.metric import Metric
from sgmc._core.validation import Array, listing
from sgmc._models.custom.model_density import ModelDensity
from sgmc._models.glm import derivatives
from sgmc._models.glm.density import GLMDensity

if TYPE_CHECKING:
    from ..trace import Trace

# A prior may move a coefficient by this many standard errors, or by as many as chance explains.
LARGEST_SHIFT = 2.0
# The share of a coefficient's precision that a default prior may supply.
LARGEST_SHARE = 0.2
# A prior that supplies more of a scale's precision is the way to state that the scale is known.
PINNED_SHARE = 0.999


class Influence(NamedTuple):
    """How far a prior moves each parameter, in standard errors, and its share of the precision."""

    shift: Array
    share: Array

    def overruled(self) -> Array:
        """A shift that chance explains is the shrinkage that the prior is there for. If the truth
        is drawn from the prior, the variance of a shift is the share."""
        chance = NormalDist().inv_cdf(1 - 0.005 / len(self.shift)) * np.sqrt(self.share)
        return np.where(self.shift > np.maximum(LARGEST_SHIFT, chance), self.shift, 0)


@np.errstate(all="ignore")
def findings(trace: "Trace") -> list[str]:
    model = trace._result.density
    if not isinstance(model, GLMDensity | ModelDensity):
        return []
    x = trace._spaced(int(np.clip(1e6 / model.dim, 32, 400)), most_chains=16)
    if isinstance(model, ModelDensity):
        return _overruled(model, _pull(model, model.constrain(x)).overruled())
    x = x.reshape(-1, model.dim)
    if _is_slight(model, x, trace.stats["temperature"][-1]):
        return []
    centre = x.mean(axis=0)
    if model.dim > DENSE_LIMIT:
        together = alone = _one_at_a_time(model, centre)
    else:
        metric = trace._result.plan.metric or Metric.scaled(centre, np.ones(model.dim))
        together, alone = _against_likelihood(model, Metric(centre, metric.forward, metric.inverse))
    pinned = together.share > PINNED_SHARE
    pinned[: model.n_coefficients] = False
    # Aliased coefficients have no standard errors together, but the data may still reject them all.
    shifts = together.overruled() * ~pinned
    shifts = shifts if shifts.any() else alone.overruled() * ~pinned
    loose = (together.share > LARGEST_SHARE) & model.prior.is_default
    loose[model.n_coefficients :] = False
    return _overruled(model, shifts * ~loose) + _undetermined(model, np.flatnonzero(loose))


def _is_slight(model: GLMDensity, x: Array, temperature: float) -> bool:
    """Whether the draws alone show that the prior does little, which saves a pass over the rows."""
    gradient, moves = model.expand_prior(x)[1], x - x.mean(axis=0)
    # The sum of its shares over all directions, and a bound on how many sds it moves any of them.
    share = -(moves * gradient).sum(axis=1).mean() / temperature
    pull = (moves @ gradient.mean(axis=0)).std() / temperature**0.5
    return not (share > LARGEST_SHARE / 4 or pull > LARGEST_SHIFT / 4)


def _against_likelihood(model: GLMDensity, metric: Metric) -> tuple[Influence, Influence]:
    """Compare Newton's step with and without the prior: for all parameters together, and for each
    with the others held."""
    data = derivatives.expand_likelihood(model, metric, map, concave=True)
    prior = derivatives.expand_prior(model, metric, concave=True)
    if not np.isfinite(data.precision + prior.precision).all():
        return (Influence(np.zeros(model.dim), np.zeros(model.dim)),) * 2
    factor = whitening(data.precision + prior.precision)[0]
    # Along these axes the posterior's precision is 1, and the likelihood's is `known`.
    known, turn = np.linalg.eigh(factor @ data.precision @ factor.T)
    known, axes = np.clip(known, 1e-12, 1), metric.forward(turn.T @ factor)
    gap = axes @ data.gradient / known - axes @ (data.gradient + prior.gradient)
    variance = (1 / known) @ axes**2
    shift = np.abs(gap @ axes) / np.sqrt(variance)
    together = Influence(shift, np.maximum(0, 1 - (axes**2).sum(axis=0) / variance))
    back = np.linalg.inv(axes)
    shift = np.abs(back @ (known * gap)) / np.sqrt(back**2 @ known)
    return together, Influence(shift, np.ones(model.dim))


def _one_at_a_time(model: GLMDensity, x: Array) -> Influence:
    """As above, for each parameter with the others held, from the Hessian's diagonal alone."""
    gradient, known = derivatives.diagonal_of_likelihood(model, x)
    prior = derivatives.diagonal_of_prior(model, x)
    step = (gradient + model.expand_prior(x[None], True)[1][0]) / (known + prior)
    shift = np.abs(gradient - known * step) / np.sqrt(known)
    return Influence(np.where(known > 0, shift, 0), prior / (known + prior))


def _pull(model: ModelDensity, x: Array) -> Influence:
    """The posterior covariance times the gradient of the priors given as `prior`, in posterior sds.

    The caller's likelihood may have any shape, so only the draws are used, and only coordinates
    that lie far out in their priors are blamed.
    """
    gradient, far = np.zeros(model.dim), np.zeros(model.dim, bool)
    for at, density in model.prior.terms:
        gradient[at] = density.gradient(x[..., at]).mean(axis=(0, 1))
        scale = 1 / density.inverse_scale if density.sds is None else density.sds
        far[at] = np.abs(x[..., at].mean(axis=(0, 1)) - density.loc) > 3 * scale
    moves = (x - x.mean(axis=1, keepdims=True)).reshape(-1, model.dim)
    shift = np.abs(moves.T @ (moves @ gradient)) / len(moves) / moves.std(axis=0)
    return Influence(np.where(far, shift, 0), np.full(model.dim, 0.25))


def _overruled(model: GLMDensity | ModelDensity, shifts: Array) -> list[str]:
    worst = np.argsort(-shifts)[: np.count_nonzero(shifts)]
    if not len(worst):
        return []
    remedy = "Check that the prior suits the units of the data, and widen it"
    if isinstance(model, GLMDensity) and not model.prior.is_default:
        remedy += ", or leave it as None for a weak one"
    return [
        f"The prior overrules the data for {listing((model.names[j] for j in worst), 4)}, by "
        f"{'up to ' if len(worst) > 1 else ''}about {shifts.max():.0f} standard errors. {remedy}."
    ]


def _undetermined(model: GLMDensity, loose: Array) -> list[str]:
    if not len(loose):
        return []
    return [
        f"The data do not determine {listing((model.names[j] for j in loose), 4)}, so the default "
        "prior matters there. That comes of a level with no events, separated outcomes or "
        "columns that repeat others. Pool or drop those, or state a prior that you believe."
    ]
