"""Jumps between known modes, each of which is a basis that whitens the density there.

A point belongs to the mode whose standard normal is densest at it. It is carried to the same place
in the basis of a mode picked at random, and the move is tested by Metropolis and Hastings, with the
ratio of the two volumes. So any modes leave the draws exact, and good ones are accepted often.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..linear import Basis
from ..validation import Array
from . import metropolis


class Modes:
    def __init__(self, bases: Sequence[Basis]) -> None:
        self.bases, unit = bases, np.eye(len(bases[0].centre))
        self.log_volumes = np.array([np.linalg.slogdet(b.forward(unit))[1] for b in bases])

    def owners(self, x: Array) -> tuple[Array, Array]:
        """The mode of each point, and the point in that mode's basis."""
        # One product a point, so that its rounding does not depend on how many there are.
        u = np.stack([basis.from_target(x[:, None])[:, 0] for basis in self.bases])
        owner = ((u * u).sum(axis=2) / 2 + self.log_volumes[:, None]).argmin(axis=0)
        return owner, u[owner, np.arange(len(x))]

    def jump(
        self, x: Array, log_density: Callable[[Array], Array], uniforms: Array
    ) -> tuple[Array, Array]:
        """The proposals, and which are accepted. Each point takes two uniforms."""
        (here, u), there = self.owners(x), (uniforms[:, 0] * len(self.bases)).astype(int)
        images = np.stack([basis.to_target(u[:, None])[:, 0] for basis in self.bases])
        moved = images[there, np.arange(len(x))]
        loss = log_density(x) - log_density(moved)
        loss += self.log_volumes[here] - self.log_volumes[there]
        # A jump that lands in another mode's region could not be undone.
        reversible = (there != here) & (self.owners(moved)[0] == there)
        return moved, reversible & (uniforms[:, 1] < metropolis.probability(loss, 1.0))
