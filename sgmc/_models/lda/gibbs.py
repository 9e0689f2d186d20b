"""An LDA's collapsed Gibbs sampler: its dynamics, and the loop that runs them.

A chain's seating is as large as the corpus and tells of each document, so it is no part of the
state. It is kept here between chunks, and is replayed from the last renewal when it is missing.
"""

import tempfile
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sgmc import _native
from sgmc._core import Array
from sgmc._engine import Chunk, Plan, State, Status
from sgmc._engine.dynamics import OwnDynamics
from sgmc._engine.integrators import Coefficient

from .corpus import Corpus
from .topic_model import TopicModel

# The counts are 32-bit.
MOST_TOKENS = 2**31 - 1
# Tokens that one call into the kernel takes on, so that Ctrl-C can interrupt.
PIECE = 2**17


@dataclass(frozen=True, eq=False, kw_only=True)
class Gibbs(OwnDynamics):
    """Collapsed Gibbs sampling of an LDA (Griffiths and Steyvers, 2004).

    An iteration draws the topic of each token of a batch anew, given those of all the other tokens
    of the corpus. A draw is from the topics' Dirichlet posterior given the tokens' topics.
    `step_size` is the share of the documents in a batch, and only weights the draws.

    Every `renewal` iterations, the tokens are forgotten and seated afresh under a draw, by `sweeps`
    over each document. That draw is the chain's position, from which all the rest can be replayed.
    """

    loop = "gibbs"
    stored_counts = ("renewal", "sweeps")

    renewal: int = 1
    sweeps: int = 1

    def coefficients(self, h: Array, T: Array, uniform: Array) -> list[Coefficient]:
        return []


class Seating:
    """Each token's topic, or seat, and the counts of those by word and topic, and by topic.

    It is empty at first, for the kernel to fill. `starts` is the place of each document's first
    seat. The seats of a corpus that is in temporary files are kept in one too.
    """

    def __init__(self, corpus: Corpus, starts: Array, topics: int) -> None:
        self.starts, dim = starts, corpus.width * topics
        if isinstance(corpus.words, np.memmap):
            with tempfile.TemporaryFile() as file:
                self.seats: Array = np.memmap(file, np.uint16, "w+", shape=int(starts[-1]))
        else:
            self.seats = np.empty(starts[-1], np.uint16)
        # The kernel reads whole vectors of eight.
        self.counts = np.zeros(dim + 8, np.int32)[:dim].reshape(corpus.width, topics)
        self.totals = np.zeros(topics, np.int32)


def dirichlet_weights(rng: "np.random.Generator", shapes: Array) -> Array:
    """Each column, once normalised, is a draw from the Dirichlet with that column of `shapes`.

    A Gamma(a) variate is a Gamma(a + 1) times U^(1/a). That power underflows when a is small, so
    it is taken relative to the column's largest.
    """
    powers = rng.standard_exponential(shapes.shape) / shapes
    return rng.standard_gamma(shapes + 1) * np.exp(powers.min(axis=0) - powers)


class Stopped(Exception):
    """Ends a thread's chunk after `stop`."""


class Held(NamedTuple):
    """A chain's seating before `iteration`, and the weights that it was last renewed from."""

    seating: Seating
    weights: Array
    iteration: int


class GibbsRunner:
    """Has the methods of the compiled Runner. Threads may advance different chains at once."""

    def __init__(self, model: TopicModel, plan: Plan, dtype: type) -> None:
        assert isinstance(plan.dynamics, Gibbs)
        self.model, self.key, self.batches = model, plan.key, plan.batches
        self.renewal, self.kernels = plan.dynamics.renewal, _native.kernels(dtype)
        self.kernel = model.gibbs_kernel(dtype, model.corpus, plan.dynamics.sweeps)
        self.starts = np.append(0, np.cumsum(model.corpus.lengths))
        self.all_rows = np.arange(model.n_rows)
        self.held: dict[int, Held] = {}
        self.stopped = False

    def stop(self) -> None:
        self.stopped = True

    def advance(
        self,
        dynamics: Gibbs,
        chunk: Chunk,
        rows: Array,
        state: State,
        draws: Array,
        place: int,
        end: int,
        lanes: int,
    ) -> tuple[int, int, int]:
        try:
            for at in range(place, end):
                self._advance(chunk.first_chain + at, chunk, state.position[at], draws[at])
        except Stopped:
            return chunk.first, place, Status.STOPPED
        return chunk.end, 0, Status.FINISHED

    def _advance(self, chain: int, chunk: Chunk, weights: Array, draws: Array) -> None:
        # It is taken out while it changes, so that an interrupted chunk leaves nothing behind.
        held, renewed = self.held.pop(chain, None), chunk.first - chunk.first % self.renewal
        if held and renewed < held.iteration <= chunk.first and (held.weights == weights).all():
            seating, first = held.seating, held.iteration
        else:
            seating, first = self.seat(chain, renewed, weights), renewed
        kept = chunk.kept
        for iteration in range(first, chunk.end):
            if iteration > first and iteration % self.renewal == 0:
                seating = self.seat(chain, iteration, weights)
            self.reseat(chain, iteration, seating)
            if iteration in kept:
                draws[kept.index(iteration)] = self.draw(chain, iteration, seating)
            if (iteration + 1) % self.renewal == 0:
                weights[:] = self.draw(chain, iteration, seating)
        self.held[chain] = Held(seating, weights.copy(), chunk.end)

    def seat(self, chain: int, iteration: int, weights: Array) -> Seating:
        seating = Seating(self.model.corpus, self.starts, self.model.topics)
        rng = np.random.default_rng([self.key, chain, iteration, 0])
        firsts = np.searchsorted(self.starts, np.arange(0, self.starts[-1], PIECE))
        for first, end in pairwise([*firsts, self.model.n_rows]):
            self._raise_if_stopped()
            self.kernel.seat(seating, weights, first, end, int(rng.integers(2**63)))
        return seating

    def reseat(self, chain: int, iteration: int, seating: Seating) -> None:
        self._raise_if_stopped()
        rows = self.all_rows
        if self.batches:
            rows = self.kernels.draw_batches(self.batches, self.key, chain, 1, iteration, 1)[0]
        self.kernel.reseat(seating, rows.ravel(), self.key, chain, iteration)

    def draw(self, chain: int, iteration: int, seating: Seating) -> Array:
        rng = np.random.default_rng([self.key, chain, iteration, 1])
        return dirichlet_weights(rng, seating.counts + self.model.word_prior).ravel()

    def _raise_if_stopped(self) -> None:
        if self.stopped:
            raise Stopped
