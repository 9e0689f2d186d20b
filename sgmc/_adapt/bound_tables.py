"""The table from which the subsampled test draws rows, in proportion to their bounds."""

from dataclasses import replace

from sgmc._core import Array, Batches
from sgmc._core.minibatch import Cumulative, alias_table
from sgmc._engine import Backend, Plan, Subsampled
from sgmc._engine.metropolis import HasRowBounds


def bound_table(batches: Batches, bounds: Array) -> tuple[Batches, float]:
    """Batches that draw rows in proportion to `bounds`, which it spoils, and their sum."""
    bounds += 1e-9 * bounds.mean() + 1e-300  # the table needs a probability above 0
    total = float(bounds.sum())
    if batches.weighting and batches.weighting.summed:
        return replace(batches, cumulative=Cumulative.of(bounds)), total
    # A run that was stored with an alias table goes on with the same rows.
    return replace(batches, alias=alias_table(bounds / total)), total


def with_bound_table(plan: Plan, backend: Backend) -> Plan:
    """Make the table again, from the plan's `weighting`."""
    batches, dynamics, model = plan.batches, plan.dynamics, backend.density
    assert batches and batches.weighting and isinstance(dynamics, Subsampled)
    assert isinstance(model, HasRowBounds)
    batches, total = bound_table(batches, model.row_bounds(batches.weighting, backend.map).each)
    return replace(plan, dynamics=replace(dynamics, total_bound=total), batches=batches)
