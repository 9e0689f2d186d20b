"""A chunk as a queue of gradients and fused updates, which the host never waits on.

The chains' arrays stay where they are, so a step packs no struct.
"""

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum

import numpy as np

from sgmc._core import Array, DeviceArray
from sgmc._core.device import cupy

from ...plan import Chunk, Outcome, Plan, Status
from . import arguments
from .arguments import Request, Struct
from .binding import Binding
from .kernels import Estimates, Launch, Variant, loop_of
from .staged_metric import NO_DRAW, StagedMetric, lay_out


class Need(Enum):
    NOTHING, GRADIENT, GRADIENT_AND_DENSITY = range(3)


class Staged:
    """The update kernel also adds up the parts of each estimate, and keeps the draws."""

    def __init__(self, binding: Binding, plan: Plan, chains: int) -> None:
        self.dynamics, dynamics, dtype = plan.dynamics, plan.dynamics, binding.dtype
        self.is_random = bool(plan.batches or binding.density.gradient_noise)
        team, layout = lay_out(binding.planner(plan), plan, chains)
        shape, empty = (chains, layout.dim), cupy().empty
        self.momentum = empty(shape, dtype) if dynamics.loop == "leapfrog" else None
        stage = {"gradient": empty(shape, dtype), "saved": None, "ledger": None}
        if dynamics.metropolis:
            stage["saved"] = empty((chains, 2, layout.dim), dtype)
            stage["ledger"] = cupy().zeros((chains, layout.parts or 1, 3), np.float64)
        self.metric = StagedMetric(plan, team, layout, dtype, stage)
        variant = Variant("staged", dtype, loop_of(dynamics), defines=(("TEAM", team),))
        self.update = Launch(variant, layout, run=arguments.run(plan, dtype), **self.metric.structs)

        request = Request(self.metric.points, plan.key)
        moves = plan.batches and plan.batches.recentre
        self.moving = MovingControlVariate(binding, plan, request) if moves else None
        self.estimate = self.moving or binding.estimator(plan, request)
        if dynamics.metropolis:
            whole = replace(plan, batches=None), request._replace(with_density=True)
            self.with_density = binding.estimator(*whole)

    def queue(
        self, before: Struct, after: Struct, chunk: Chunk, rows: Array, kept: DeviceArray
    ) -> Outcome:
        """As Resident.queue."""
        arguments.copy_state(before, after)
        state = after if self.momentum is None else after | {"momentum": self.momentum}
        span, draws = arguments.chunk(chunk, rows, self.dynamics), arguments.draws(chunk, kept)
        lengths, iteration = rows[:, -1, 0], chunk.first
        with (
            self.update.given(state=state, chunk=span, draws=draws),
            self.metric.to_target.given(draws=draws),
        ):
            try:
                self.metric.begin(after["position"])
                if self.moving:
                    self.moving.load(after["memory"])
                for iteration in range(chunk.first, chunk.end):
                    place = iteration - chunk.first
                    stages = list(self._stages(iteration, lengths[place % len(rows)], place > 0))
                    draw, skipped = divmod(iteration - chunk.next_kept, chunk.thin)
                    self._iterate(iteration, stages, NO_DRAW if skipped or draw < 0 else draw)
            except cupy().cuda.memory.OutOfMemoryError:
                raise
            except BaseException as error:
                return Outcome(iteration, 0, Status.FAILED, error)
        if self.moving:
            self.moving.store(after["memory"])
        return Outcome(chunk.end)

    def _iterate(self, iteration: int, stages: list[tuple[Need, int]], draw: int) -> None:
        if self.moving:
            self.moving.begin(iteration)
        for number, (need, index) in enumerate(stages):
            gradient = coupled = density = None
            parts = density_parts = 0
            if need is not Need.NOTHING:
                self.metric.catch_up()
                estimate = self.estimate if need is Need.GRADIENT else self.with_density
                gradient, density = estimate(index)
                parts, density_parts = gradient.shape[1], 0 if density is None else density.shape[1]
                coupled = self.metric.couple(gradient)
            own = draw if number == len(stages) - 1 else NO_DRAW
            self.update(iteration, number, own, gradient, coupled, parts, density, density_parts)
            self.metric.updated()
        if draw != NO_DRAW:
            self.metric.catch_up(draw)

    def _stages(self, iteration: int, length: float, follows: bool) -> Iterator[tuple[Need, int]]:
        """What each stage needs first, and that gradient's number, in the order of loops.cuh.

        `length` is a leapfrog trajectory's. `follows` is false for a chunk's first iteration.
        """
        n_steps, tests = self.dynamics.n_steps, self.dynamics.metropolis
        first = iteration * self.dynamics.gradients
        at_an_end = Need.GRADIENT_AND_DENSITY if tests else Need.GRADIENT
        if self.dynamics.loop == "leapfrog":
            yield (Need.NOTHING if follows and not self.is_random else at_an_end), first
            yield from ((Need.GRADIENT, first + step) for step in range(1, int(length)))
            yield at_an_end, first + int(length)
            if tests:
                yield Need.NOTHING, first
            return
        if getattr(self.dynamics, "kicked", 0):
            yield (at_an_end if tests and not follows else Need.NOTHING), first
        yield from ((Need.GRADIENT, first + step) for step in range(n_steps))
        if tests:
            yield at_an_end, first + n_steps


class MovingControlVariate:
    """Estimates under a control variate whose centre comes to the chain now and then."""

    def __init__(self, binding: Binding, plan: Plan, request: Request) -> None:
        assert plan.batches and plan.batches.recentre
        self.period, self.points, self.is_due = plan.batches.recentre, request.points, False
        self.centre, self.exact = cupy().empty((2, *self.points.shape), binding.dtype)
        self.at_chain = binding.estimator(plan, request)
        self.at_centre = binding.estimator(plan, request._replace(points=self.centre))
        self.on_all_data = binding.estimator(replace(plan, batches=None), request)

    def load(self, memory: DeviceArray) -> None:
        self.centre[...], self.exact[...] = self._places(memory)
        # The exact gradient as the first of an estimate's parts.
        self.padded: DeviceArray | None = None

    def store(self, memory: DeviceArray) -> None:
        centre, exact = self._places(memory)
        centre[...], exact[...] = self.centre, self.exact

    def begin(self, iteration: int) -> None:
        self.is_due = iteration % self.period == 0

    def __call__(self, index: int) -> Estimates:
        if self.is_due:
            self.centre[...], self.exact[...] = self.points, self.on_all_data(index).totals()[0]
            self.is_due, self.padded = False, None
        gradient = self.at_chain(index).gradient - self.at_centre(index).gradient
        if self.padded is None:
            self.padded = cupy().zeros(gradient.shape, gradient.dtype)
            self.padded[:, 0] = self.exact
        gradient += self.padded
        return Estimates(gradient, None)

    def _places(self, memory: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        dim = self.points.shape[1]
        return memory[:, -2 * dim : -dim], memory[:, -dim:]
