"""Where kept draws go, and the point from which a run can go on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .plan import Plan, State
from .validation import Array, require_memory

# Changes draws shaped (chains, draws, dim) in place, from free coordinates to the caller's units.
Convert = Callable[[Array], None]


class Checkpoint(NamedTuple):
    """The chains' state after `iteration` iterations. Its arrays are never changed."""

    state: State
    iteration: int

    @classmethod
    def at(cls, plan: Plan, points: Array, dtype: type) -> "Checkpoint":
        return cls(State.at(plan, points, dtype), 0)

    def rates(self, warmup: int) -> Array:
        """The tallies per iteration since warm-up."""
        since = self.iteration - warmup
        return self.state.tallies / since if since > 0 else np.zeros_like(self.state.tallies)


class Draws:
    """Draws in memory, with the step size and temperature that made each.

    `earlier` counts the run's draws that came before these, and are not held here.
    """

    def __init__(
        self,
        chains: int,
        capacity: int,
        dim: int,
        dtype: type,
        convert: Convert | None = None,
        earlier: int = 0,
    ) -> None:
        check_size(chains, capacity, dim, dtype)
        self.capacity, self.count, self._convert = capacity, 0, convert
        self.earlier = earlier
        self._values: Array = np.empty((chains, capacity, dim), dtype)
        self._scheduled: dict[str, Array] = {}

    def room(self) -> Array:
        """The part that a backend may write next."""
        return self._values[:, self.count :]

    def commit(self, kept: range, step_size: Array, temperature: Array) -> None:
        """Count the draws just written, which came from the places `kept` of a chunk."""
        if not kept:
            return
        if self._convert:
            new = self._values[:, self.count : self.count + len(kept)]
            size = max(1, 2**16 // new[:, 0].size)
            for first in range(0, len(kept), size):
                self._convert(new[:, first : first + size])
        for name, values in (("step_size", step_size), ("temperature", temperature)):
            values = values[kept.start : kept.stop : kept.step] if len(values) > 1 else values
            # A value that never changes is stored once.
            stored = self._scheduled.setdefault(name, values[:1].copy())
            if len(stored) == 1 and (values != stored).any():
                stored = self._scheduled[name] = np.repeat(stored, self.capacity)
            if len(stored) > 1:
                stored[self.count : self.count + len(kept)] = values
        self.count += len(kept)

    def reached(self, checkpoint: Checkpoint) -> None:
        """Hear that a chunk has finished, and that all its draws are counted."""

    @property
    def values(self) -> Array:
        return self._values[:, : self.count]

    def scheduled(self, name: str) -> Array:
        stored = self._scheduled.get(name, np.zeros(1))
        return np.broadcast_to(stored[: max(1, self.count)], self.count)


def check_size(chains: int, capacity: int, dim: int, dtype: type) -> None:
    require_memory(
        chains * capacity * dim * np.dtype(dtype).itemsize,
        f"{chains:,} chains of {capacity:,} draws in {dim:,} dimensions",
        "Ask for fewer draws, with a larger thin to cover as many iterations, or write them to "
        "disk with store=path.",
    )
