"""Metropolis jumps between known modes, each of which is described by a normal approximation.

A point belongs to the mode whose normal is densest at it. It is carried to the same standardised
place in a mode picked at random, or to a fresh draw from that mode's normal, and the move is tested
on the exact density. So any modes leave the draws exact, and good ones are accepted often
(Pompe, Holmes and Latuszynski, 2020, call these deterministic and independent jumps).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sgmc._core import Array, Metric


@dataclass(frozen=True, eq=False)
class Jump:
    """In mode k, z = centres[k] + u @ forward[k] for standard normal u, and `inverse` undoes that.

    Mode k is proposed with probability `chances[k]`, and a share `refresh` of proposals draw a
    new u. With no `project`, z is the whole point. Otherwise z = x @ project, and a change in z
    moves x by that change @ `lift`: the jump then moves one block, and leaves the rest alone.
    """

    centres: Array
    forward: Array
    inverse: Array
    chances: Array
    refresh: float = 0.0
    project: Array | None = None
    lift: Array | None = None

    @classmethod
    def between(cls, modes: Sequence[Metric]) -> "Jump":
        unit = np.eye(len(modes[0].centre))
        return cls(
            centres=np.array([mode.centre for mode in modes]),
            forward=np.array([mode.forward(unit) for mode in modes]),
            inverse=np.array([mode.inverse(unit) for mode in modes]),
            chances=np.full(len(modes), 1 / len(modes)),
        )

    def fits(self, dim: int) -> bool:
        """Whether the shapes agree with each other, and with a target's dimension."""
        count, rank = self.centres.shape
        arrays = self.forward, self.inverse, self.chances, self.project, self.lift
        block = [(), ()] if self.project is None and rank == dim else [(dim, rank), (rank, dim)]
        shapes = [() if array is None else array.shape for array in arrays]
        return shapes == [*[(count, rank, rank)] * 2, (count,), *block]

    @cached_property
    def log_volumes(self) -> Array:
        return np.linalg.slogdet(self.forward)[1]

    def owners(self, x: Array) -> tuple[Array, Array]:
        """The mode of each point, and the point's u in that mode."""
        if len(x) > 1 and len(x) * self.centres.size > 2**22:
            owners, places = zip(*map(self.owners, np.array_split(x, 2)), strict=True)
            return np.concatenate(owners), np.concatenate(places)
        u = _times(self._block_of(x)[:, None] - self.centres, self.inverse)
        owner = ((u * u).sum(axis=2) / 2 + self.log_volumes).argmin(axis=1)
        return owner, u[np.arange(len(x)), owner]

    def placed(self, x: Array, modes: Array, u: Array) -> Array:
        """Each point, moved to the place u in one of the modes."""
        z = self.centres[modes] + _times(u, self.forward[modes])
        return z if self.lift is None else x + _times(z - self._block_of(x), self.lift)

    def propose(self, x: Array, uniforms: Array, normals: Array | None) -> tuple[Array, Array]:
        """New points, and the log of the Hastings ratio, which is -inf if no test is needed."""
        here, u = self.owners(x)
        there = self.chances[:-1].cumsum().searchsorted(uniforms[:, 0])
        fresh = uniforms[:, 2] < self.refresh
        wanted = fresh | (there != here)
        if not wanted.any():
            return x, np.full(len(x), -np.inf)
        v = u if normals is None else np.where(fresh[:, None], normals, u)
        moved = self.placed(x, there, v)
        gain = self.log_volumes - np.log(self.chances)
        ratio = gain[there] - gain[here] + (v * v - u * u).sum(axis=1) / 2
        # A jump that lands in another mode's region could not be undone.
        wanted &= self.owners(moved)[0] == there
        return moved, np.where(wanted, ratio, -np.inf)

    def _block_of(self, x: Array) -> Array:
        return x if self.project is None else _times(x, self.project)


def _times(vectors: Array, matrices: Array) -> Array:
    """One product a vector, so that its rounding does not depend on how many there are."""
    return (vectors[..., None, :] @ matrices)[..., 0, :]
