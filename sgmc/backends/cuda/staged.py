"""Iterations as a queue of gradients and fused updates, which the host never waits on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...device import cupy, to_device
from ...plan import Chunk, Outcome, Plan, Status
from ...validation import Array
from . import arguments
from .arguments import Struct
from .estimates import Estimator
from .launch import Layout, launch
from .source import Variant


class Staged:
    def __init__(self, estimator: Estimator, layout: Layout, plan: Plan, dtype: type) -> None:
        self.estimator, self.layout, self.dynamics = estimator, layout, plan.dynamics
        self.variant, self.run = (
            Variant("staged", dtype, plan.dynamics.loop),
            arguments.run(plan, dtype),
        )
        self.random = bool(plan.batches or estimator.target.gradient_noise)
        self.momentum = self.saved = self.ledger = None
        if plan.dynamics.loop == "leapfrog":
            self.momentum = cupy().empty((layout.chains, layout.dim), dtype)
        if plan.dynamics.metropolis:
            self.saved = cupy().empty((layout.chains, 2, layout.dim), dtype)
            self.ledger = cupy().zeros((layout.blocks, 3), np.float64)

    def advance(self, state: Struct, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        """`draws` has room for just those of this chunk."""
        x, kept = state["position"], cupy().empty(draws.shape, draws.dtype)
        if self.momentum is not None:
            state = {**state, "momentum": self.momentum}
        fixed = {"run": self.run, "state": state}
        fixed["chunk"] = arguments.chunk(chunk.first, chunk.end, to_device(rows))
        outcome, iteration = Outcome(chunk.end), chunk.first
        g: Any = None
        try:
            for iteration in range(chunk.first, chunk.end):
                row = rows[(iteration - chunk.first) % len(rows)]
                carried = iteration > chunk.first and not self.random
                for number, (index, with_density) in enumerate(
                    self._stages(iteration, row, carried)
                ):
                    density = None
                    if index is not None:
                        g, density = self.estimator(x, index, with_density)
                        # A rejection writes to the gradient, which may be the caller's own array.
                        g = g.copy() if with_density else g
                    stage = {"iteration": iteration, "number": number, "gradient": g}
                    stage.update(density=density, saved=self.saved, ledger=self.ledger)
                    launch(self.variant, self.layout, stage=stage, **fixed)
                draw, skipped = divmod(iteration - chunk.next_kept, chunk.thin)
                if draw >= 0 and not skipped:
                    kept[:, draw] = self.estimator.mapped(x)
        except cupy().cuda.memory.OutOfMemoryError:
            raise
        except BaseException as error:
            outcome = Outcome(iteration, 0, Status.FAILED, error)
        draws[:] = kept.get()
        # A function that was handed a diverged chain may well have raised because of it.
        return arguments.divergence(state, chunk.first) or outcome

    def _stages(
        self, iteration: int, row: Array, carried: bool
    ) -> Iterator[tuple[int | None, bool]]:
        """The number of each stage's gradient, if any, and whether the density comes with it.

        This is the order that `stages`, `first_index` and `need` give in loops.cuh.
        """
        n_steps, tests = self.dynamics.n_steps, self.dynamics.metropolis
        if self.dynamics.loop != "leapfrog":
            yield from ((iteration * n_steps + step, False) for step in range(n_steps))
            return
        first, length = iteration * (n_steps + 1), int(row[-1, 0])
        yield None if carried else first, tests
        yield from ((first + step, tests and step == length) for step in range(1, length + 1))
        if tests:
            yield None, False
