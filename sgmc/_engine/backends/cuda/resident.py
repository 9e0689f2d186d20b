"""A chunk as one launch, which computes its own gradients."""

from sgmc._core import Array, DeviceArray

from ...dynamics import Friction
from ...plan import Chunk, Outcome, Plan
from . import arguments
from .arguments import Struct
from .kernels import Launch, TargetType, Variant, loop_of
from .layout import Layout


class Resident:
    def __init__(
        self, target: TargetType, layout: Layout, model: Struct, plan: Plan, dtype: type
    ) -> None:
        self.dynamics = plan.dynamics
        variant = Variant("resident", dtype, loop_of(plan.dynamics), target)
        run, metric = arguments.run(plan, dtype), arguments.metric(plan.metric, dtype)
        self.launch = Launch(variant, layout, run=run, metric=metric, model=model)

    @staticmethod
    def can_run(plan: Plan) -> bool:
        """The kernel holds one kind of estimate, so it cannot turn from batches to all the data."""
        tests_on_all_data = isinstance(plan.dynamics, Friction) and plan.dynamics.metropolis
        return not (tests_on_all_data or (plan.batches and plan.batches.recentre))

    def queue(
        self, before: Struct, after: Struct, chunk: Chunk, rows: Array, kept: DeviceArray
    ) -> Outcome:
        """The outcome is as far as the host knows, without waiting for the device."""
        span, draws = arguments.chunk(chunk, rows, self.dynamics), arguments.draws(chunk, kept)
        with self.launch.given(before=before, state=after, chunk=span, draws=draws):
            self.launch()
        return Outcome(chunk.end)
