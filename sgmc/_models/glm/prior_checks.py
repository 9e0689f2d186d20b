"""Noticing where a prior overrules the data, or where a default prior has to stand in for them."""

import numpy as np

from sgmc._adapt.curvature import DENSE_LIMIT, Local, whitening
from sgmc._core import Array, LinearMap, Metric
from sgmc._core.validation import listing
from sgmc._results.diagnostics.checks import LARGEST_SHIFT, Influence, overruled_warning, some_draws
from sgmc._results.result import Result

from . import derivatives
from .regression import Regression

# The share of a coefficient's precision that a default prior may supply.
LARGEST_SHARE = 0.2
# A prior that supplies more of a scale's precision is the way to state that the scale is known.
PINNED_SHARE = 0.999
# Beyond this a dense Hessian would take a large share of a run whose own cost is linear.
WIDEST_ARROW = 500


@np.errstate(all="ignore")
def diagnose(model: Regression, result: Result) -> list[str]:
    x = some_draws(result).reshape(-1, model.dim)
    if is_slight(x, model.parameters.expand_prior(x)[1], result.stats["temperature"][-1]):
        return []
    is_default = np.zeros(model.dim, bool)
    is_default[model.coefficients] = model.prior.defaults
    # Where some priors are stated and some are not, each part answers for its own parameters.
    is_mixed = is_default.any() and not model.prior.is_default
    parts = [~is_default, is_default] if is_mixed else [np.ones(model.dim, bool)]
    shifts, loose = np.zeros(model.dim), np.zeros(model.dim, bool)
    found = influences(model, result.plan.metric, x.mean(axis=0), parts)
    for part, (together, alone) in zip(parts, found, strict=True):
        pinned = together.share > PINNED_SHARE
        pinned[model.coefficients] = False
        # Aliased coefficients have no standard errors together, but the data may reject them all.
        own = together.overruled() * (part & ~pinned)
        shifts += own if own.any() else alone.overruled() * (part & ~pinned)
        loose |= (together.share > LARGEST_SHARE) & part & is_default
    remedy = "" if model.prior.is_default else ", or leave it as None for a weak one"
    if is_mixed:
        remedy = ", or leave it out for a weak one" if shifts[~is_default].any() else ""
    undetermined = undetermined_warning([model.names[j] for j in np.flatnonzero(loose)])
    return overruled_warning(model.names, shifts * ~loose, remedy) + undetermined


def undetermined_warning(names: list[str]) -> list[str]:
    if not names:
        return []
    return [
        f"The data do not determine {listing(names, 4)}, so the default prior matters there. That "
        "comes of a level with no events, separated outcomes or columns that repeat others. Pool "
        "or drop those, or state a prior that you believe."
    ]


def is_slight(x: Array, gradient: Array, temperature: float) -> bool:
    """Whether some draws and the prior's gradient there show that it does little, which saves a
    pass over the rows."""
    moves = x - x.mean(axis=0)
    # The sum of its shares over all directions, and a bound on how many sds it moves any of them.
    share = -np.vdot(moves, gradient) / (len(x) * temperature)
    along = moves @ gradient.sum(axis=0) / len(x)
    shift = np.sqrt(along @ along / (len(x) * temperature))
    return not (share > LARGEST_SHARE / 4 or shift > LARGEST_SHIFT / 4)


def influences(
    model: Regression, metric: Metric | None, centre: Array, parts: list[Array]
) -> list[tuple[Influence, Influence]]:
    """Of each of one or two independent parts of the prior, with any other part counted as data."""
    is_arrow = metric and metric.kind == "arrow"
    if model.dim > (WIDEST_ARROW if is_arrow else DENSE_LIMIT):
        return [(_one_at_a_time(model, centre),) * 2] * len(parts)
    metric = metric or Metric.scaled(centre, np.ones(model.dim))
    metric = Metric(centre, metric.forward, metric.inverse)
    data = derivatives.expand_likelihood(model, metric, map, concave=True)
    priors = [_expand_part(model, metric, part) for part in parts]
    if len(priors) == 1:
        return [_against_likelihood(metric, data, *priors)]
    return [
        _against_likelihood(metric, _sum(data, other), own) for own, other in (priors, priors[::-1])
    ]


def _expand_part(model: Regression, metric: Metric, part: Array) -> Local:
    """The log prior of the parameters where `part` is true."""
    forward = LinearMap(model.dim, right=metric.forward(np.eye(model.dim)) * part)
    within = Metric(metric.centre, forward, metric.inverse)
    local = derivatives.expand_log_prior(model, within, concave=True)
    return local._replace(gradient=local.gradient * part)


def _sum(a: Local, b: Local) -> Local:
    return Local(a.value + b.value, a.gradient + b.gradient, a.precision + b.precision)


def _against_likelihood(metric: Metric, data: Local, prior: Local) -> tuple[Influence, Influence]:
    """Compare Newton's step with and without the prior: for all parameters together, and for each
    with the others held."""
    dim = len(metric.centre)
    if not np.isfinite(data.precision + prior.precision).all():
        return (Influence(np.zeros(dim), np.zeros(dim)),) * 2
    factor = whitening(data.precision + prior.precision)[0]
    # Along these axes the posterior's precision is 1, and the likelihood's is `known`.
    known, rotation = np.linalg.eigh(factor @ data.precision @ factor.T)
    known, axes = np.clip(known, 1e-12, 1), metric.forward(rotation.T @ factor)
    gap = axes @ data.gradient / known - axes @ (data.gradient + prior.gradient)
    variance = (1 / known) @ axes**2
    shift = np.abs(gap @ axes) / np.sqrt(variance)
    together = Influence(shift, np.maximum(0, 1 - (axes**2).sum(axis=0) / variance))
    back = np.linalg.inv(axes)
    shift = np.abs(back @ (known * gap)) / np.sqrt(back**2 @ known)
    return together, Influence(shift, np.ones(dim))


def _one_at_a_time(model: Regression, x: Array) -> Influence:
    """As above, for each parameter with the others held, from the Hessian's diagonal alone."""
    gradient, known, prior = derivatives.diagonals(model, x)
    step = (gradient + derivatives.rounded_prior(model, x)[1]) / (known + prior)
    shift = np.abs(gradient - known * step) / np.sqrt(known)
    return Influence(np.where(known > 0, shift, 0), prior / (known + prior))
