"""Chains in the course of a run. A backend that keeps them elsewhere has a subclass."""

from collections.abc import Callable

import numpy as np

from sgmc._core import Array

from .dynamics import Statistics
from .plan import Checkpoint, Chunk, Outcome, Plan, State
from .sinks import Draws

# As Backend.advance.
Advance = Callable[[Plan, State, Chunk, Array, Array], Outcome]


class RunningChains:
    """For each chunk the driver calls `advance`, `commit` and, if the chunk finished, `reached`.

    `checkpoint` is the latest state on the host. It is never further on than the `draws`.
    """

    def __init__(self, advance: Advance, plan: Plan, start: Checkpoint, draws: Draws) -> None:
        self._advance, self.plan, self.checkpoint, self.draws = advance, plan, start, draws

    def room(self) -> int:
        """The most draws that the next chunk may keep."""
        return self.draws.room().shape[1]

    def advance(self, chunk: Chunk, rows: Array) -> Outcome:
        """The time that this takes decides the length of the next chunk."""
        # A chunk that fails spoils the state that it works on.
        self._moved = self.checkpoint.state.copy()
        return self._advance(self.plan, self._moved, chunk, rows, self._place(chunk))

    def _place(self, chunk: Chunk) -> Array:
        """Where the loop writes."""
        return self.draws.room()

    def commit(self, kept: range, statistics: Statistics) -> None:
        """As Draws.commit."""
        self.draws.commit(kept, statistics)

    def reached(self, iteration: int, *, clear_tallies: bool) -> None:
        if clear_tallies:
            self._moved.tallies[:] = 0
        self.checkpoint = Checkpoint(self._moved, iteration)
        self.draws.reached(self.checkpoint)

    def settle(self) -> None:
        """Bring `draws` and `checkpoint` up to date. If interrupted, it may be called again."""


class RecordingChains(RunningChains):
    """For a loop that writes statistics after each draw, which are parted from it here."""

    def _place(self, chunk: Chunk) -> Array:
        room = self.draws.room()
        size = room.shape[2] + len(self.plan.dynamics.recorded)
        self._written: Array = np.empty((len(room), len(chunk.kept), size), room.dtype)
        return self._written

    def commit(self, kept: range, statistics: Statistics) -> None:
        room, written = self.draws.room(), self._written[:, : len(kept)]
        room[:, : len(kept)], records = np.split(written, [room.shape[2]], axis=2)
        columns = enumerate(self.plan.dynamics.recorded.items())
        super().commit(kept, statistics | {n: records[..., k].astype(t) for k, (n, t) in columns})
