"""The topic of every token, which is what a chain of the collapsed Gibbs sampler moves."""

import tempfile

import numpy as np

from sgmc._core.validation import Array

from .corpus import Corpus

# The tallies are 32-bit.
MOST_TOKENS = 2**31 - 1


class Seating:
    """Empty at first, for the kernel to fill. `starts` is the place of each document's first seat.

    The seats of a corpus that is in temporary files are kept in one too.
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


def dirichlet_weights(random: np.random.Generator, shapes: Array) -> Array:
    """Each column, once normalised, is a draw from the Dirichlet with that column of `shapes`.

    A Gamma(a) variate is a Gamma(a + 1) times U^(1/a). That power underflows when a is small, so
    it is taken relative to the column's largest.
    """
    powers = random.standard_exponential(shapes.shape) / shapes
    return random.standard_gamma(shapes + 1) * np.exp(powers.min(axis=0) - powers)
