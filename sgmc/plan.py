"""The plain data that passes between tuning, the driver and a backend."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .dynamics import Dynamics
from .linear import Basis
from .minibatch import Batches
from .validation import Array


@dataclass(frozen=True, eq=False)
class Plan:
    """A run with nothing left to choose.

    A chain has diverged once a coordinate passes its `limit`, in the coordinates of `basis`.
    """

    dynamics: Dynamics
    key: int
    limit: Array
    batches: Batches | None = None
    basis: Basis | None = None

    def keeping(self, warmup: int, thin: int) -> "Keeping":
        return Keeping(warmup, thin)

    def statistics(self, tallies: Array) -> dict[str, Array]:
        """A trace's figures for each chain, from the state's tallies per iteration."""
        if not self.dynamics.metropolis:
            return {}
        return {"acceptance": tallies[:, 1], "blown_up": tallies[:, 2]}


class Keeping(NamedTuple):
    """Which iterations are kept: after `warmup`, the last of every `thin` that sample.

    The first `exploring` iterations of each `period` do not sample.
    """

    warmup: int
    thin: int
    period: int = 2**62
    exploring: int = 0

    def iteration(self, draw: int) -> int:
        """The iteration that gives this draw. Both count from 0."""
        cycles, place = divmod(self.warmup, self.period)
        sampling = self.period - self.exploring
        passed = cycles * sampling + max(0, place - self.exploring)
        cycles, place = divmod(passed + (draw + 1) * self.thin - 1, sampling)
        return cycles * self.period + self.exploring + place

    def boundary(self, iteration: int) -> int:
        """Where a chunk that begins at `iteration` must end, for evenly spaced draws."""
        if iteration < self.warmup:
            return self.warmup
        return self.period * (iteration // self.period + 1)


class Chunk(NamedTuple):
    """Iterations `first` to `end`, keeping the draw of `next_kept` and of each `thin`-th after.

    The state's first row is chain number `first_chain`, whose random streams it uses.
    """

    first: int
    end: int
    next_kept: int
    thin: int
    warming_up: bool = False
    first_chain: int = 0


class State(NamedTuple):
    """All that a run changes, with a first axis of chains. Positions are in the plan's basis.

    sgmc.metropolis says what the tallies hold. `memory` is whatever else the dynamics carry.
    """

    position: Array
    momentum: Array
    tallies: Array
    memory: Array

    @classmethod
    def at(cls, plan: Plan, points: Array, dtype: type) -> "State":
        if plan.basis:
            # One product a chain, so that its rounding does not depend on how many there are.
            points = plan.basis.from_target(points[:, None])[:, 0]
        position: Array = np.array(points, dtype, order="C")
        memory: Array = np.zeros((len(points), 0), dtype)
        return cls(position, np.zeros_like(position), np.zeros((len(points), 3)), memory)


class Status(IntEnum):
    FINISHED = 0
    DIVERGED = 1
    FAILED = 2
    STOPPED = 3


class Outcome(NamedTuple):
    """Every chain finished the iterations before `iteration`. `chain` met the trouble, if any."""

    iteration: int
    chain: int = 0
    status: int = Status.FINISHED
    error: BaseException | None = None
