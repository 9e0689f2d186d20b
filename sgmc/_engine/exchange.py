"""Replica exchange and jumps between modes, around any backend's way of advancing a plan.

With replicas, the state has a second axis for them, coldest first. A replica's fourth tally counts
its swaps with the next hotter one.
"""

from collections.abc import Callable
from functools import partial, wraps
from itertools import pairwise
from typing import Any

import numpy as np

from sgmc._core import streams
from sgmc._core.density import Density
from sgmc._core.streams import Stream
from sgmc._core.validation import Array

from . import metropolis
from .jumps import Jump, try_jumps
from .plan import Chunk, Outcome, Plan, State, Status

Advance = Callable[[Any, Plan, State, Chunk, Array, Array], Outcome]


def with_exchange(advance: Advance) -> Advance:
    """Decorates `Backend.advance`, which then sees one replica at a time."""

    @wraps(advance)
    def exchanging(
        backend: Any, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array
    ) -> Outcome:
        if plan.jumps:
            plain = partial(advance, backend, plan, state)
            return _advance_with_jumps(plain, backend.density, plan, state, chunk, rows, draws)
        if not plan.hotter:
            return advance(backend, plan, state, chunk, rows, draws)
        ladder, every = Ladder(backend, plan, state, chunk, rows), plan.swap_every
        inner = range(chunk.first // every * every + every, chunk.end, every)
        for first, end in pairwise([chunk.first, *inner, chunk.end]):
            try:
                if first % every == 0:
                    ladder.swap(first // every)
                if plan.modes and first % (every * len(plan.rungs)) == 0:
                    ladder.jump(first // every)
            except BaseException as error:
                return Outcome(first, 0, Status.FAILED, error)
            piece, kept = chunk.part(first, end)
            hot = piece._replace(next_kept=end)  # which keeps no draw
            for rung, replica, table in zip(plan.rungs, ladder.replicas, ladder.rows, strict=True):
                own = chunk.rows_of(piece, table)
                outcome = advance(backend, rung, replica, piece, own, draws[:, kept])
                if outcome.status != Status.FINISHED:
                    return outcome
                piece = hot
        ladder.write_to(state)
        return Outcome(chunk.end)

    return exchanging


def _advance_with_jumps(
    advance: Callable[[Chunk, Array, Array], Outcome],
    target: Density,
    plan: Plan,
    state: State,
    chunk: Chunk,
    rows: Array,
    draws: Array,
) -> Outcome:
    assert plan.metric
    chains = chunk.first_chain + np.arange(len(state.position))
    jump = partial(try_jumps, state.position, plan.metric, target.log_density, plan.jumps)
    for iteration in range(chunk.first, chunk.end):
        try:
            jump(plan.jump_keys, chains, iteration)
        except BaseException as error:
            return Outcome(iteration, 0, Status.FAILED, error)
        piece, kept = chunk.part(iteration, iteration + 1)
        outcome = advance(piece, chunk.rows_of(piece, rows), draws[:, kept])
        if outcome.status != Status.FINISHED:
            return outcome
    return Outcome(chunk.end)


class Ladder:
    """The replicas in the course of a chunk. Its arrays have their axis first."""

    def __init__(self, backend: Any, plan: Plan, state: State, chunk: Chunk, rows: Array) -> None:
        self.target, self.metric, span = backend.density, plan.metric, (chunk.first, chunk.end)
        self.rows = [rows, *(r.dynamics.rows(r.key, *span, backend.dtype) for r in plan.rungs[1:])]
        self.state = State(*(part.swapaxes(0, 1).copy() for part in _plain(state)))
        self.replicas = [State(*parts) for parts in zip(*self.state, strict=True)]
        self.swaps = state.tallies[..., 3].T
        self.key, self.chains = plan.key, chunk.first_chain + np.arange(len(state.position))
        T = np.array([[rung.dynamics.temperature] for rung in plan.rungs])
        self.gaps, self.heat = 1 / T[:-1] - 1 / T[1:], np.sqrt(T[1:] / T[:-1])[..., None]
        self.coldest, self.jumps = T[0, 0], [Jump.between(plan.modes)] if plan.modes else []

    def swap(self, turn: int) -> None:
        """Even and odd pairs take turns, so a replica that moves goes on the same way."""
        u, p = self.state.position, self.state.momentum
        count, chains, dim = u.shape
        cold, hot = slice(turn % 2, count - 1, 2), slice(turn % 2 + 1, count, 2)
        x = u.reshape(-1, dim).astype(float)
        density = self.target.log_density(self.metric.to_target(x) if self.metric else x)
        density = density.reshape(count, chains)
        loss = self.gaps[cold] * (density[cold] - density[hot])
        blocks = turn * count + np.arange(count)[cold, None]
        uniform = streams.uniforms(self.key, Stream.SWAP, self.chains, blocks)
        swapped = uniform < metropolis.probability(loss, 1.0)
        self.swaps[cold] += swapped
        for array, heat in ((u, 1), (p, self.heat[cold])):
            heated = array[cold] * heat
            np.copyto(array[cold], array[hot] / heat, where=swapped[..., None])
            np.copyto(array[hot], heated, where=swapped[..., None])

    def jump(self, turn: int) -> None:
        """The coldest replica's. It takes the turn's last block, which no pair does."""
        assert self.metric

        def tempered(x: Array) -> Array:
            return self.target.log_density(x) / self.coldest

        position, block = self.state.position[0], (turn + 1) * len(self.replicas) - 1
        try_jumps(position, self.metric, tempered, self.jumps, [self.key], self.chains, block)

    def write_to(self, state: State) -> None:
        for whole, own in zip(_plain(state), self.state, strict=True):
            whole[:] = own.swapaxes(0, 1)


def _plain(state: State) -> State:
    return state._replace(tallies=state.tallies[..., :3])
