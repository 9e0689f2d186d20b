"""The moves that come between iterations: jumps between modes, and swaps between replicas.

With replicas, the state has a second axis for them, coldest first.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np

from sgmc._core import Array, Density, Metric, Stream, streams

from . import metropolis
from .jumps import Jump
from .plan import Chunk, Outcome, Plan, State, Status

# Backend.iterate, which sees one replica at a time.
Loop = Callable[[Plan, State, Chunk, Array, Array], Outcome]


def advance_with_jumps(
    loop: Loop, density: Density, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array
) -> Outcome:
    assert plan.metric
    chains = chunk.first_chain + np.arange(len(state.position))
    for iteration in range(chunk.first, chunk.end):
        try:
            jumps = zip(plan.jumps, plan.jump_keys, strict=True)
            _try_jumps(state.position, plan.metric, density.log_density, jumps, chains, iteration)
        except BaseException as error:
            return Outcome(iteration, 0, Status.FAILED, error)
        part, kept = chunk.part(iteration, iteration + 1)
        outcome = loop(plan, state, part, chunk.rows_of(part, rows), draws[:, kept])
        if outcome.status != Status.FINISHED:
            return outcome
    return Outcome(chunk.end)


def advance_with_swaps(
    loop: Loop, density: Density, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array
) -> Outcome:
    ladder, every = Ladder(density, plan, state, chunk.first_chain), plan.swap_every
    span = chunk.first, chunk.end, rows.dtype.type
    tables = [rows, *(rung.dynamics.rows(rung.key, *span) for rung in plan.rungs[1:])]
    turns = range(chunk.first // every * every + every, chunk.end, every)
    for first, end in pairwise([chunk.first, *turns, chunk.end]):
        try:
            if first % every == 0:
                ladder.swap(first // every)
            if plan.modes and first % (every * len(plan.rungs)) == 0:
                ladder.jump(first // every)
        except BaseException as error:
            return Outcome(first, 0, Status.FAILED, error)
        part, kept = chunk.part(first, end)
        for rung, replica, table in zip(plan.rungs, ladder.replicas, tables, strict=True):
            outcome = loop(rung, replica, part, chunk.rows_of(part, table), draws[:, kept])
            if outcome.status != Status.FINISHED:
                return outcome
            part = part._replace(next_kept=end)  # the hotter ones keep no draw
    for original, moved in zip(ladder.original, ladder.state, strict=True):
        original[:] = moved.swapaxes(0, 1)
    return Outcome(chunk.end)


class Ladder:
    """The replicas in the course of a chunk. It copies the state, to put their axis first."""

    def __init__(self, density: Density, plan: Plan, state: State, first_chain: int) -> None:
        self.density, self.metric, self.key = density, plan.metric, plan.key
        self.swaps = plan.tally(state.tallies, "swaps").T
        # A loop sees only the tallies that its dynamics name.
        self.original = state._replace(tallies=state.tallies[..., : len(plan.dynamics.tallied)])
        self.state = State(*(part.swapaxes(0, 1).copy() for part in self.original))
        self.replicas = [State(*parts) for parts in zip(*self.state, strict=True)]
        self.chains = first_chain + np.arange(len(state.position))
        T = np.array([[rung.dynamics.temperature] for rung in plan.rungs])
        self.gaps, self.sd_ratios = 1 / T[:-1] - 1 / T[1:], np.sqrt(T[1:] / T[:-1])[..., None]
        self.coldest = T[0, 0]
        self.jumps = [(Jump.between(plan.modes), plan.key)] if plan.modes else []

    def swap(self, turn: int) -> None:
        """Even and odd pairs take turns, so a replica that moves goes on the same way."""
        u, p = self.state.position, self.state.momentum
        count, chains, dim = u.shape
        cold, hot = slice(turn % 2, count - 1, 2), slice(turn % 2 + 1, count, 2)
        x = u.reshape(-1, dim).astype(float)
        log_density = self.density.log_density(self.metric.to_target(x) if self.metric else x)
        log_density = log_density.reshape(count, chains)
        energy_change = self.gaps[cold] * (log_density[cold] - log_density[hot])
        blocks = turn * count + np.arange(count)[cold, None]
        uniform = streams.uniforms(self.key, Stream.SWAP, self.chains, blocks)
        swapped = uniform < metropolis.probability(energy_change, 1.0)
        self.swaps[cold] += swapped
        # A momentum is rescaled to its new temperature.
        for array, ratio in ((u, 1), (p, self.sd_ratios[cold])):
            heated = array[cold] * ratio
            np.copyto(array[cold], array[hot] / ratio, where=swapped[..., None])
            np.copyto(array[hot], heated, where=swapped[..., None])

    def jump(self, turn: int) -> None:
        """The coldest replica's. It takes the turn's last random block, which no pair does."""
        assert self.metric

        def tempered(x: Array) -> Array:
            return self.density.log_density(x) / self.coldest

        block = (turn + 1) * len(self.replicas) - 1
        _try_jumps(self.state.position[0], self.metric, tempered, self.jumps, self.chains, block)


def _try_jumps(
    position: Array,
    metric: Metric,
    log_density: Callable[[Array], Array],
    jumps: Iterable[tuple[Jump, int]],
    chains: Array,
    turn: int,
) -> None:
    """Each jump in order, with its own key. `position` is in `metric`, and changes in place."""
    x = metric.to_target(position[:, None].astype(float))[:, 0]
    current, jumped = np.full(len(x), np.nan), np.zeros(len(x), bool)
    for jump, key in jumps:
        uniforms, normals = (streams.words(key, Stream.SWAP, chains, turn) + 0.5) / 2**32, None
        if jump.refresh:
            rank = jump.centres.shape[1]
            normals = streams.normals(key, Stream.NOISE, len(chains), turn, rank, int(chains[0]))
        moved, ratio = jump.propose(x, uniforms, normals)
        if not len(tried := np.flatnonzero(ratio > -np.inf)):
            continue
        # A log density may cost a pass over the data, so it is found only where it is needed.
        unknown = tried[np.isnan(current[tried])]
        found = log_density(np.concatenate([x[unknown], moved[tried]]))
        current[unknown], proposed = found[: len(unknown)], found[len(unknown) :]
        energy_change = current[tried] - proposed - ratio[tried]
        passed = uniforms[tried, 1] < metropolis.probability(energy_change, 1.0)
        taken = tried[passed]
        x[taken], current[taken], jumped[taken] = moved[taken], proposed[passed], True
    position[jumped] = metric.from_target(x[jumped, None])[:, 0]
