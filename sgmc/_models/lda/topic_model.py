"""The posterior of latent Dirichlet allocation: a corpus, its priors, and the Gibbs step.

A chain moves unnormalised weights shaped (words, topics), which are in units of tokens.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from sgmc import _native
from sgmc._core import Array, Density, KernelFactory
from sgmc._core.parameters import check_names
from sgmc._core.validation import at_most, finite_array, positive, require_memory, whole

from .corpus import Corpus, read_corpus

# What a weight of 0 or less is read as, so that no word is ever impossible.
LEAST_WEIGHT = 1e-10
# Of the Gibbs step. The later half are averaged.
SWEEPS = 6
# What the draws of four chains may take in float32, unless the caller asks for a number.
DRAW_BYTES = 2**29
MOST_TOPICS = 10_000


class TopicModel(Density):
    n_rows: int
    special = ("summary", "mean")
    dtype = np.float32
    has_log_density = False
    topic_prior: float
    # Topics that were found apart from any run, which show how much the start matters.
    second_mode: Array

    def __init__(
        self, counts: object, topics: int, words: object, topic_prior: object, word_prior: object
    ) -> None:
        remedy = "Use fewer: most corpora support from ten to a few hundred."
        self.topics = at_most("topics", whole("topics", topics), MOST_TOPICS, remedy)
        if topic_prior is not None:
            self.topic_prior = _check_prior("topic_prior", topic_prior)
        self.word_prior = _check_prior("word_prior", word_prior)
        names = _read_vocabulary(words)
        self.corpus = corpus = read_corpus(counts, "counts", len(names) if names else None, names)
        self.tokens = int(corpus.lengths.sum())
        if not self.tokens:
            raise ValueError("counts holds no words: it has no documents, or only empty ones.")
        # The least that any run holds: a few arrays of weights, and four documents' tokens.
        require_memory(
            40 * self.topics * corpus.width + 48 * int(corpus.lengths.max()),
            f"{self.topics:,} topics over {corpus.width:,} words",
            "Use fewer topics, or drop the rarest words.",
        )
        self.words = names or corpus.names
        self.n_rows, self.dim = len(corpus.lengths), self.topics * corpus.width
        self.shapes = {"topics": (self.topics, corpus.width)}
        self.names = CellNames(self.topics, corpus.width)  # type: ignore[assignment]
        self.default_draws = int(np.clip(DRAW_BYTES // (16 * self.dim), 10, 1000))

    @property
    def vocabulary(self) -> Sequence[object]:
        return self.words or range(self.corpus.width)

    def unconstrain(self, x: object, name: str = "x") -> tuple[Array, tuple[int, ...]]:
        points = finite_array(name, self.joined(x, name))
        topics = points.reshape(-1, self.topics, self.corpus.width)
        totals = topics.sum(axis=-1, keepdims=True)
        if (topics < 0).any() or not totals.all():
            raise ValueError(
                f"{name} must hold each topic's word probabilities: none negative, and not all 0."
            )
        size = self.tokens / self.topics + self.word_prior * self.corpus.width
        return (size * topics / totals).swapaxes(1, 2).reshape(-1, self.dim), points.shape

    def probabilities(self, weights: Array) -> Array:
        """One point's topics, shaped (topics, words)."""
        weights = np.maximum(weights.reshape(-1, self.topics), LEAST_WEIGHT)
        return (weights * (1 / weights.sum(axis=0, dtype=float)).astype(weights.dtype)).T

    def converter(self) -> Callable[[Array], None]:
        def convert(weights: Array) -> None:
            for at in np.ndindex(weights.shape[:-1]):
                weights[at] = self.probabilities(weights[at]).ravel()

        return convert

    def gibbs_kernel(self, dtype: type, corpus: Corpus, sweeps: int = SWEEPS) -> Any:
        priors = self.topic_prior, self.word_prior
        return _native.kernels(dtype).LDA(corpus, self.topics, *priors, LEAST_WEIGHT, sweeps)

    def kernel(self, kernels: ModuleType, dtype: type) -> KernelFactory:
        return lambda _: self.gibbs_kernel(dtype, self.corpus)

    def shares(self, topics: Array, corpus: Corpus, key: int, sweeps: int) -> Array:
        """The posterior mean of each document's topic shares, given the topics."""
        sizes = self.assign(topics, corpus, key, sweeps) + self.topic_prior
        return sizes / sizes.sum(axis=1, keepdims=True)

    def assign(
        self, topics: Array, corpus: Corpus, key: int, sweeps: int, *, sampled: bool = False
    ) -> Array:
        """Each document's tokens by topic: those expected, or those `sampled` by the last sweep."""
        # In units of tokens, so that the kernel's least weight stays negligible.
        weights = np.multiply(topics.T, self.tokens, dtype=np.float32, order="C")
        kernel = self.gibbs_kernel(np.float32, corpus, sweeps)
        return kernel.assign(weights, np.arange(len(corpus.lengths)), key, last=sampled)

    def some_documents(self, tokens: int) -> Corpus:
        """A fixed sample with about so many tokens."""
        rows = np.flatnonzero(self.corpus.lengths)
        count = min(len(rows), max(20, tokens * len(rows) // self.tokens))
        return self.corpus.take(np.random.default_rng(0).choice(rows, count, replace=False))

    def row_arrays(self) -> tuple[Any, ...]:
        sizes = self.topics, self.corpus.width, self.topic_prior, self.word_prior
        return (*self.corpus[:3], np.array(sizes))

    def work(self, batch: int | None) -> float:
        tokens = self.tokens * (batch or self.n_rows) / self.n_rows
        return 4.0 * self.dim + tokens * SWEEPS * (20 + self.topics / 4)

    def describe(self) -> list[str]:
        topics = f"{self.topics} topics" if self.topics > 1 else "1 topic"
        return [
            f"LDA with {topics}: {self.n_rows:,} documents, {self.tokens:,} tokens, "
            f"{self.corpus.width:,} words",
            f"Priors: topic_prior {self.topic_prior:.3g}, word_prior {self.word_prior:.3g}",
        ]


class CellNames(Sequence[str]):
    """topics[0,0], topics[0,1] and so on, made when asked for, since there may be millions."""

    def __init__(self, topics: int, width: int) -> None:
        self.topics, self.width = topics, width

    def __len__(self) -> int:
        return self.topics * self.width

    def __getitem__(self, place: int | slice) -> Any:
        at = range(len(self))[place]
        if isinstance(at, range):
            return tuple(self[j] for j in at)
        return f"topics[{at // self.width},{at % self.width}]"

    def __contains__(self, name: object) -> bool:
        return self._find(name) is not None

    def index(self, name: object, start: int = 0, stop: int | None = None) -> int:
        if (place := self._find(name)) is None:
            raise ValueError(f"There is no parameter {name!r}.")
        return place

    def _find(self, name: object) -> int | None:
        match = re.fullmatch(r"topics\[(\d+),(\d+)\]", str(name))
        if match and int(match[1]) < self.topics and int(match[2]) < self.width:
            return int(match[1]) * self.width + int(match[2])
        return None


def _check_prior(name: str, value: object) -> float:
    # Beyond these, the Gibbs step's float32 products would underflow or overflow.
    if not 1e-8 <= (prior := positive(name, value)) <= 1e8:
        raise ValueError(f"{name} must lie between 1e-8 and 1e8, not {value}.")
    return prior


def _read_vocabulary(vocabulary: Any) -> Sequence[str] | None:
    if vocabulary is None:
        return None
    if hasattr(vocabulary, "get_feature_names_out"):
        vocabulary = vocabulary.get_feature_names_out()
    elif isinstance(vocabulary, Mapping):
        if set(vocabulary.values()) != set(range(len(vocabulary))):
            raise ValueError("A vocabulary dict must map each word to a column of its own, from 0.")
        vocabulary = sorted(vocabulary, key=vocabulary.get)  # type: ignore[arg-type]
    if isinstance(vocabulary, str | set | frozenset) or not hasattr(vocabulary, "__len__"):
        raise TypeError("vocabulary must list the words in the order of the columns.")
    if not len(vocabulary):
        raise ValueError("vocabulary is empty. It needs a word for each column.")
    return check_names(vocabulary, len(vocabulary))
