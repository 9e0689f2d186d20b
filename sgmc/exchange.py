"""Replica exchange, around any backend's way of advancing a plan.

The state has a second axis of replicas, coldest first. A replica's fourth tally counts its swaps
with the next hotter one.
"""

from collections.abc import Callable
from functools import wraps
from itertools import pairwise
from typing import Any

import numpy as np

from . import metropolis, streams
from .plan import Chunk, Outcome, Plan, State, Status
from .streams import Stream
from .validation import Array

Advance = Callable[[Any, Plan, State, Chunk, Array, Array], Outcome]


def with_exchange(advance: Advance) -> Advance:
    """Decorates `Backend.advance`, which then sees one replica at a time."""

    @wraps(advance)
    def exchanging(
        backend: Any, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array
    ) -> Outcome:
        if not plan.hotter:
            return advance(backend, plan, state, chunk, rows, draws)
        span, every, tables = (chunk.first, chunk.end), plan.swap_every, [rows]
        for rung in plan.rungs[1:]:
            h, T = rung.dynamics.schedules(*span)
            tables.append(rung.dynamics.rows(h, T, rung.key, *span, backend.dtype))
        parts = state._replace(tallies=state.tallies[..., :3])
        replicas = [State(*(part[:, k].copy() for part in parts)) for k in range(len(tables))]
        inner = range(chunk.first // every * every + every, chunk.end, every)
        for first, end in pairwise([chunk.first, *inner, chunk.end]):
            if first % every == 0:
                try:
                    _swap(backend, plan, replicas, first // every, chunk, state.tallies)
                except BaseException as error:
                    return Outcome(first, 0, Status.FAILED, error)
            done = len(range(chunk.next_kept, first, chunk.thin))
            kept = chunk.next_kept + done * chunk.thin
            for rung, replica, table in zip(plan.rungs, replicas, tables, strict=True):
                own = table[first - chunk.first : end - chunk.first] if len(table) > 1 else table
                piece = chunk._replace(first=first, end=end, next_kept=kept)
                outcome = advance(backend, rung, replica, piece, own, draws[:, done:])
                if outcome.status != Status.FINISHED:
                    return outcome
                kept = end  # only the coldest replica has draws
        for whole, pieces in zip(parts, zip(*replicas, strict=True), strict=True):
            whole[:] = np.stack(pieces, axis=1)
        return Outcome(chunk.end)

    return exchanging


def _swap(
    backend: Any, plan: Plan, replicas: list[State], turn: int, chunk: Chunk, tallies: Array
) -> None:
    """Even and odd pairs take turns, so a replica goes on up or down the ladder once it moves."""
    T = np.array([rung.dynamics.temperature for rung in plan.rungs])
    u = np.stack([replica.position for replica in replicas], axis=1).astype(float)
    chains, count, dim = u.shape
    x = plan.basis.to_target(u) if plan.basis else u
    density = backend.target._log_density(x.reshape(-1, dim)).reshape(chains, count)
    cold = np.arange(turn % 2, count - 1, 2)
    loss = (1 / T[cold] - 1 / T[cold + 1]) * (density[:, cold] - density[:, cold + 1])
    numbers = chunk.first_chain + np.arange(chains)[:, None]
    uniform = streams.uniforms(plan.key, Stream.SWAP, numbers, turn * count + cold)
    swapped = uniform < metropolis.probability(loss, 1.0)
    tallies[:, cold, 3] += swapped
    for k, which in zip(cold, swapped.T, strict=True):
        low, high, heat = replicas[k], replicas[k + 1], np.sqrt(T[k + 1] / T[k])
        low.position[which], high.position[which] = high.position[which], low.position[which]
        cooled, heated = high.momentum[which] / heat, low.momentum[which] * heat
        low.momentum[which], high.momentum[which] = cooled, heated
