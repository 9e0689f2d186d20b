"""Making a Minibatch ready for a target: its control variate, and its rows' probabilities."""

from dataclasses import replace

import numpy as np

from sgmc._core import Array, Batches, Density, Mapper, Minibatch, Weighting
from sgmc._core.machine import one_blas_thread
from sgmc._core.minibatch import alias_table, needs_mode
from sgmc._engine import Backend, Plan, Subsampled
from sgmc._engine.metropolis import HasRowBounds

from .abilities import HasControlVariate
from .curvature import DENSE_LIMIT, LaplaceFit
from .row_weights import most_heavy


def prepare_batches(
    model: Density, minibatch: Minibatch, fit: LaplaceFit | None, mapper: Mapper
) -> Batches:
    assert model.n_rows
    batches = Batches(minibatch.size, minibatch.scheme, model.n_rows, recentre=minibatch.recentre)
    if not needs_mode(minibatch):
        return batches
    if fit is None or fit.expansion is None:
        raise ValueError(
            "Weighted rows and control variates need the posterior's mode, and none was found. "
            "Use a plain Minibatch, or all the data."
        )
    order = minibatch.control_variate
    if order > fit.expansion.order and model.dim <= DENSE_LIMIT:
        raise ValueError(
            "control_variate=2 needs a reliable Hessian at the mode, and this model has none: it "
            "has kinks, is far from quadratic, or is computed in float32. Use control_variate=1."
        )
    if order > fit.expansion.order:
        raise ValueError(
            f"control_variate=2 needs a dense {model.dim:,} x {model.dim:,} Hessian "
            f"({model.dim**2 * 8 / 1e9:.2g} GB), and is offered up to {DENSE_LIMIT:,} parameters. "
            "Use control_variate=1."
        )
    if order and not minibatch.recentre:
        expansion = fit.expansion if order == 2 else replace(fit.expansion, hessian=None)
        batches = replace(batches, expansion=expansion)
    if minibatch.scheme == "weighted":
        weighting = Weighting(fit.metric, order, most_heavy(model.row_arrays()), walled=True)
        batches = _with_weights(model, replace(batches, weighting=weighting), mapper)
    return batches


def _with_weights(model: Density, batches: Batches, mapper: Mapper) -> Batches:
    """Add the table that the batches' `weighting` describes."""
    assert batches.weighting and isinstance(model, HasControlVariate)
    probabilities, heavy = model.row_probabilities(batches.weighting, mapper)
    return replace(batches, alias=alias_table(probabilities), heavy=heavy)


def bound_table(bounds: Array) -> tuple[Array, float]:
    """The alias table that draws rows in proportion to `bounds`, which it spoils, and their sum."""
    bounds += 1e-9 * bounds.mean() + 1e-300  # the table needs a probability above 0
    total = float(bounds.sum())
    return alias_table(np.divide(bounds, total, out=bounds)), total


@np.errstate(all="ignore")
def with_table(plan: Plan, backend: Backend) -> Plan:
    """Make the table of weighted rows again, for a run that was stored or pickled without it.

    On the same build and machine it has the bits that tuning gave it. Elsewhere it may round
    otherwise, which is as sound, since each row's factor comes from the table that drew the row.
    """
    batches, dynamics = plan.batches, plan.dynamics
    if not (batches and batches.lacks_table):
        return plan
    if not batches.weighting:
        raise ValueError(
            "This run's weights for its rows are only in its folder. Give the folder's path in "
            "place of this trace."
        )
    with one_blas_thread():
        if not isinstance(dynamics, Subsampled):
            return replace(plan, batches=_with_weights(backend.density, batches, backend.map))
        assert isinstance(backend.density, HasRowBounds)
        bounds = backend.density.row_bounds(batches.weighting.metric, backend.map)
        alias, total = bound_table(bounds)
    dynamics = replace(dynamics, total_bound=total)
    return replace(plan, dynamics=dynamics, batches=replace(batches, alias=alias))


def without_table(plan: Plan) -> Plan:
    return replace(plan, batches=plan.batches and replace(plan.batches, alias=None, heavy=None))
