"""Iterations as a queue of gradients and fused updates, which the host never waits on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sgmc._core.device import cupy, to_device
from sgmc._core.validation import Array

from ...plan import Chunk, Outcome, Plan, Status
from . import arguments
from .arguments import Struct
from .estimates import Estimator
from .launch import Layout, launch
from .source import Variant


class Staged:
    def __init__(
        self, estimator: Estimator, whole: Estimator, layout: Layout, plan: Plan, dtype: type
    ) -> None:
        """`whole` is the estimator on all the data."""
        self.estimator, self.whole = estimator, whole
        self.layout, self.dynamics = layout, plan.dynamics
        self.recentre = plan.batches and plan.batches.recentre
        self.variant = Variant("staged", dtype, plan.dynamics.loop)
        self.run = arguments.run(plan, dtype)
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
        stage: Struct = {"saved": self.saved, "ledger": self.ledger, "gradient": None}
        stage["learning"] = self.dynamics.learning_rate(chunk.warming_up)
        try:
            for iteration in range(chunk.first, chunk.end):
                row = rows[(iteration - chunk.first) % len(rows)]
                due = bool(self.recentre and iteration % self.recentre == 0)
                stages = self._stages(iteration, row, iteration > chunk.first)
                for number, (index, with_density) in enumerate(stages):
                    stage.update(iteration=iteration, number=number, density=None)
                    if index is not None and with_density:
                        g, stage["density"] = self.whole(x, index, True)
                        # A rejection writes to the gradient, which may be the caller's own array.
                        stage["gradient"] = g.copy()
                    elif index is not None and self.recentre:
                        stage["gradient"], due = self._anchored(state, index, due), False
                    elif index is not None:
                        stage["gradient"] = self.estimator(x, index)[0]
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

    def _anchored(self, state: Struct, index: int, moves: bool) -> Any:
        """The estimate under a control variate whose centre, if it `moves`, comes to the chain."""
        x, dim = to_device(self.estimator.mapped(state["position"])), self.layout.dim
        anchor, whole = state["memory"][:, -2 * dim : -dim], state["memory"][:, -dim:]
        if moves:
            anchor[:], whole[:] = x, self.whole.at(x, index)[0]
        error = whole - self.estimator.at(to_device(anchor), index)[0]
        return self.estimator.pulled(error + self.estimator.at(x, index)[0])

    def _stages(
        self, iteration: int, row: Array, follows: bool
    ) -> Iterator[tuple[int | None, bool]]:
        """The number of each stage's gradient, if any, and whether the density comes with it.

        This is the order that loops.cuh expects. `follows` is false for a chunk's first iteration.
        """
        n_steps, tests = self.dynamics.n_steps, self.dynamics.metropolis
        if self.dynamics.loop != "leapfrog":
            first = iteration * n_steps
            if getattr(self.dynamics, "kicked", 0):
                yield first if tests and not follows else None, tests
            yield from ((first + step, False) for step in range(n_steps))
            if tests:
                yield first + n_steps, True
            return
        first, length = iteration * (n_steps + 1), int(row[-1, 0])
        yield None if follows and not self.random else first, tests
        yield from ((first + step, tests and step == length) for step in range(1, length + 1))
        if tests:
            yield None, False
