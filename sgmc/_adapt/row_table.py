"""Making the table of weighted rows again, for a run that was stored or pickled without it."""

from dataclasses import replace

import numpy as np

from sgmc._core.blas import one_blas_thread
from sgmc._engine.backends import Backend
from sgmc._engine.dynamics import Subsampled
from sgmc._engine.plan import Plan
from sgmc._samplers.subsampled_mh import bound_table, row_bounds

from .batches import weigh_by_noise


@np.errstate(all="ignore")
def with_table(plan: Plan, backend: Backend) -> Plan:
    """On the same build and machine, the table has the bits that tuning gave it.

    Elsewhere it may round otherwise. The run is as sound on it, since each row's factor comes from
    the table that drew the row.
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
            return replace(plan, batches=weigh_by_noise(backend.density, batches, backend.map))
        alias, total = bound_table(row_bounds(backend, batches.weighting.metric))
    dynamics = replace(dynamics, total_bound=total)
    return replace(plan, dynamics=dynamics, batches=replace(batches, alias=alias))


def without_table(plan: Plan) -> Plan:
    return replace(plan, batches=plan.batches and replace(plan.batches, alias=None, heavy=None))
