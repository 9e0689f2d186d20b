"""The result of sampling an LDA."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from sgmc._core import streams
from sgmc._core.validation import Array, require_memory, whole
from sgmc._results.diagnostics.convergence import effective_size
from sgmc._results.prediction import Interval, check_options, quantile_levels
from sgmc._results.summary import Summary, header
from sgmc._results.trace import BareTrace, Trace
from sgmc._run.absent import Absent

from . import checks
from .corpus import Corpus, read_parts
from .gibbs import PIECE, dirichlet_weights
from .topic_model import TopicModel

# Of the Gibbs step, for a document's shares.
SWEEPS = 100
INTERVAL_DRAWS = 200
STYLES = {"share": ".3f", "agreement": ".2f", "ess_bulk": ".0f"}
KEY = (
    "agreement: the share of a topic that is the same in every chain, and in a separate fit from "
    "another random start. ess_bulk: the least among its top words."
)


@dataclass(frozen=True, eq=False, repr=False)
class TopicSummary(Summary):
    def _cells(self) -> list[list[str]]:
        words = ["top_words", *self["top_words"]]
        words = [text.ljust(max(map(len, words))) for text in words]
        numbers = (
            [name, *(format(value, style) for value in self[name])]
            for name, style in STYLES.items()
        )
        return [list(row) for row in zip(["", *self.names], *numbers, words, strict=True)]


class TopicTrace(Trace):
    """A Trace whose draws are (topics, words) matrices of probabilities, flattened.

    `draws` holds the topics as each chain numbers them. Whatever averages over chains first
    matches every chain's topics to the first chain's.
    """

    def _problems(self) -> list[str]:
        return checks.diagnose(self._result, self._model, self._matching)

    def topics(self) -> Array:
        """The posterior mean of each topic's word probabilities, shaped (topics, words)."""
        return self._matching.topics.copy()

    def top_words(self, n: int = 10) -> list[list[Any]]:
        """Each topic's likeliest words, or their column numbers if there is no vocabulary."""
        order = self._matching.top_words(whole("n", n))
        return [[self._model.vocabulary[j] for j in row] for row in order.tolist()]

    def predict(
        self,
        new: object = None,
        *,
        kind: str = "mean",
        interval: float | None = None,
        per_draw: bool = False,
        offset: object = None,
        seed: object = None,
    ) -> Any:
        """Topic shares of new documents under `topics()`, shaped (documents, topics).

        `new` is counts in any form that LDA takes, or by default the fitted documents. An empty
        document gets equal shares.

        interval
            A share such as 0.9. Returns (mean, lower, upper).
        per_draw
            Returns shares sampled under each draw, shaped (chains * draws, documents, topics).
        """
        check_options(kind, ("mean",), interval, per_draw)
        if offset is not None:
            raise ValueError("An LDA takes no offset.")
        ends = None if interval is None else quantile_levels(interval)
        key, results = self._key(seed), []
        for corpus in self._pieces(new):
            if per_draw:
                results.append(self._sampled_shares(corpus, key, None))
                continue
            parts = [self._model.shares(self._matching.topics, corpus, key, SWEEPS)]
            if ends is not None:
                sampled = self._sampled_shares(corpus, key, INTERVAL_DRAWS)
                parts.extend(np.quantile(sampled, ends, axis=0))
            results.append(np.stack(parts))
        joined = np.concatenate(results, axis=1)
        if per_draw:
            return joined
        return joined[0] if ends is None else Interval(*joined)

    def perplexity(self, new: object, *, seed: object = None) -> float:
        """The perplexity of held-out documents under `topics()`, by document completion.

        A random half of each document's tokens gives its topic shares, and the other half is
        scored. Lower is better. The halves depend only on the documents and `seed`, so runs can be
        compared.
        """
        key = self._key(seed)
        rng, total, tokens = np.random.default_rng(key), 0.0, 0
        for corpus in self._pieces(new):
            seen, scored = corpus.halves(rng)
            shares = self._model.shares(self._matching.topics, seen, key, SWEEPS)
            total += scored.log_likelihood(self._matching.topics, shares).sum()
            tokens += scored.lengths.sum()
        if not tokens:
            raise ValueError("There are no words to score: the documents are empty.")
        return float(np.exp(-total / tokens))

    def mean(self, function: Callable[[Array], Any] | None = None) -> Array:
        """As for any trace, with every chain's topics matched to the first chain's."""
        if function is None:
            return self._matching.chain_means.mean(axis=0).ravel()
        return super().mean(function)

    def summary(self, interval: float = 0.9) -> Summary:
        """Each topic's share of the tokens, its stability, its draws' worth, and its top words."""
        model, matched = self._model, self._matching
        some = model.some_documents(20 * checks.SAMPLED_TOKENS)
        sizes = model.assign(matched.topics, some, 0, checks.QUICK_SWEEPS).sum(axis=0)
        top_words = self.top_words(checks.TOP_WORDS)
        columns = {
            "share": sizes / sizes.sum(),
            "agreement": matched.agreement(model.second_mode),
            "ess_bulk": effective_size(checks.top_word_draws(self.draws, matched), "bulk").min(1),
            "top_words": np.array([" ".join(map(str, words)) for words in top_words]),
        }
        names = tuple(f"topic {k}" for k in range(model.topics))
        return TopicSummary(names, columns, header(self._result, KEY), list(self.warnings))

    def _matched(self, draws: Array, first_chain: int = 0) -> Array:
        """A copy of some draws of consecutive chains, with their topics in the common order."""
        orders = self._matching.orders[first_chain : first_chain + len(draws)]
        shaped = draws.reshape(*draws.shape[:2], self._model.topics, -1)
        ordered = [chain[:, order] for chain, order in zip(shaped, orders, strict=True)]
        return np.stack(ordered).reshape(draws.shape)

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("This does not apply to an LDA. See summary, predict and perplexity.")

    check_bias = sampling_threshold = stein_discrepancy = _predictor = _refuse

    @property
    def _model(self) -> TopicModel:
        density = self._result.density
        model = density.predictor if isinstance(density, Absent) else density
        assert isinstance(model, TopicModel)
        return model

    @cached_property
    def _matching(self) -> checks.MatchedTopics:
        return checks.MatchedTopics.of(self._model, self.draws, self.weights)

    def _key(self, seed: object) -> int:
        return streams.key_from(streams.resolve_seed(0 if seed is None else seed))

    def _pieces(self, new: object) -> Iterator[Corpus]:
        if new is None:
            self._result.need_target("Predicting the fitted documents")
        own, words = self._model.corpus, self._model.words
        for part in [own] if new is None else read_parts(new, "new", own.width, words):
            # A document costs about 16 tokens more than it holds.
            ends = np.flatnonzero(np.diff(np.cumsum(part.lengths + 16) // PIECE)) + 1
            yield from map(part.take, np.split(np.arange(len(part.lengths)), ends))

    def _sampled_shares(self, corpus: Corpus, key: int, count: int | None) -> Array:
        """A sample of each document's shares under every draw, or under `count` spaced ones."""
        model, (chains, draws, _) = self._model, self.draws.shape
        places = np.arange(draws)
        if count:
            each = math.ceil(count / chains)
            places = np.resize(self._result.places(each), each)
        shape = chains * len(places), len(corpus.lengths), model.topics
        require_memory(8 * np.prod(shape, dtype=float), "These shares", "Take fewer documents.")
        rng, shares = np.random.default_rng(key), np.empty(shape)
        for i, (chain, at) in enumerate(np.ndindex(chains, len(places))):
            topics = self.draws[chain, places[at]].reshape(model.topics, -1)
            topics = topics[self._matching.orders[chain]]
            sizes = model.assign(topics, corpus, key ^ i, SWEEPS // 5, sampled=True)
            gammas = dirichlet_weights(rng, sizes.T + model.topic_prior).T
            shares[i] = gammas / gammas.sum(axis=1, keepdims=True)
        return shares


class PickledTopicTrace(BareTrace, TopicTrace):
    """It has all of its model but the corpus."""
