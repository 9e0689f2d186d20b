"""Runs of iterations that take one launch each."""

from sgmc._core.device import cupy, to_device
from sgmc._core.validation import Array

from ...plan import Chunk, Outcome, Plan
from . import arguments
from .arguments import Struct
from .launch import Layout, launch
from .source import Variant


class Resident:
    def __init__(self, name: str, layout: Layout, model: Struct, plan: Plan, dtype: type) -> None:
        self.variant, self.layout = Variant("resident", dtype, plan.dynamics.loop, name), layout
        metric = arguments.metric(plan.metric, dtype)
        self.fixed = {"run": arguments.run(plan, dtype), "metric": metric, "model": model}

    def advance(self, state: Struct, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        """`draws` has room for just those of this chunk."""
        chains, count, dim = draws.shape
        side_by_side = self.layout.parts == 0
        shape = (count, dim, chains) if side_by_side else (count, chains, dim)
        kept = cupy().empty(shape, draws.dtype)
        launch(
            self.variant,
            self.layout,
            state=state,
            chunk=arguments.chunk(chunk.first, chunk.end, to_device(rows)),
            draws={"next_kept": chunk.next_kept, "thin": chunk.thin, "values": kept},
            **self.fixed,
        )
        if count:
            draws[:] = to_device(kept.transpose((2, 0, 1) if side_by_side else (1, 0, 2))).get()
        return arguments.divergence(state, chunk.first) or Outcome(chunk.end)
