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


class Chunk(NamedTuple):
    """Iterations `first` to `end`, keeping the draw of `next_kept` and of each `thin`-th after."""

    first: int
    end: int
    next_kept: int
    thin: int


class State(NamedTuple):
    """A row a chain, in the plan's basis. sgmc.metropolis says what the tallies hold."""

    position: Array
    momentum: Array
    tallies: Array

    @classmethod
    def at(cls, points: Array, basis: Basis | None, dtype: type) -> "State":
        if basis:
            # One product a chain, so that its rounding does not depend on how many there are.
            points = basis.from_target(points[:, None])[:, 0]
        position: Array = np.array(points, dtype, order="C")
        return cls(position, np.zeros_like(position), np.zeros((len(points), 3)))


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
