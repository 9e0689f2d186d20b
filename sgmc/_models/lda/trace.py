"""The result of sampling an LDA."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from sgmc import _native
from sgmc._core import streams
from sgmc._core.validation import Array, require_memory, whole
from sgmc._results.diagnostics.convergence import effective_size
from sgmc._results.prediction import Interval, check_options, quantile_levels
from sgmc._results.result import Result
from sgmc._results.summary import Summary, header
from sgmc._results.trace import BareTrace, Trace
from sgmc._run.absent import Absent

from . import checks
from .checks import SAMPLED_TOKENS, Fit, some_documents, top_word_draws
from .corpus import Corpus, read_parts
from .gibbs import dirichlet_weights
from .topic_model import TopicModel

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


def summarise(
    result: Result, model: TopicModel, fit: Fit, top_words: list[list[object]]
) -> Summary:
    sizes = model.topic_sizes(fit.topics, some_documents(model, 20 * SAMPLED_TOKENS), 0, 12).sum(
        axis=0
    )
    columns = {
        "share": sizes / sizes.sum(),
        "agreement": fit.agreement(model.second_mode),
        "ess_bulk": effective_size(top_word_draws(result.draws, fit), "bulk").min(axis=1),
        "top_words": np.array([" ".join(map(str, words)) for words in top_words]),
    }
    names = tuple(f"topic {k}" for k in range(model.topics))
    return TopicSummary(names, columns, header(result, KEY), list(result.warnings))


# Of the Gibbs step, for a document's shares.
SWEEPS = 100
# Tokens that one call into the Gibbs step takes on, so that Ctrl-C is heard.
PIECE = 2**17
INTERVAL_DRAWS = 200


class TopicTrace(Trace):
    """A Trace whose draws are (topics, words) matrices of probabilities, flattened.

    `draws` holds the topics as each chain numbers them. Whatever averages over chains first
    matches every chain's topics to the first chain's.
    """

    def _problems(self) -> list[str]:
        return checks.diagnose(self._result, self._model, self._fit)

    def topics(self) -> Array:
        """The posterior mean of each topic's word probabilities, shaped (topics, words)."""
        return self._fit.topics.copy()

    def top_words(self, n: int = 10) -> list[list[Any]]:
        """Each topic's likeliest words, or their column numbers if there is no vocabulary."""
        order = np.argsort(-self._fit.topics, axis=1, kind="stable")[:, : whole("n", n)]
        return [[self._model.vocabulary[j] for j in row] for row in order.tolist()]

    def predict(
        self,
        new: Any = None,
        *,
        kind: str = "mean",
        interval: float | None = None,
        per_draw: bool = False,
        offset: Any = None,
        seed: Any = None,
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
            parts = [self._model.shares(self._fit.topics, corpus, key, SWEEPS)]
            if ends is not None:
                sampled = self._sampled_shares(corpus, key, INTERVAL_DRAWS)
                parts.extend(np.quantile(sampled, ends, axis=0))
            results.append(np.stack(parts))
        joined = np.concatenate(results, axis=1)
        return joined if per_draw else joined[0] if ends is None else Interval(*joined)

    def perplexity(self, new: Any, *, seed: Any = None) -> float:
        """The perplexity of held-out documents under `topics()`, by document completion.

        A random half of each document's tokens gives its topic shares, and the other half is
        scored. Lower is better. The halves depend only on the documents and `seed`, so runs can be
        compared.
        """
        key = self._key(seed)
        random, total, tokens = np.random.default_rng(key), 0.0, 0
        for corpus in self._pieces(new):
            seen, scored = checks.halves(corpus, random)
            shares = self._model.shares(self._fit.topics, seen, key, SWEEPS)
            total += checks.log_likelihood(self._fit.topics, shares, scored).sum()
            tokens += scored.lengths.sum()
        if not tokens:
            raise ValueError("There are no words to score: the documents are empty.")
        return float(np.exp(-total / tokens))

    def mean(self, function: Callable[[Array], Any] | None = None) -> Array:
        """As for any trace, with every chain's topics matched to the first chain's."""
        if function is None:
            return self._fit.chain_means.mean(axis=0).ravel()
        return super().mean(function)

    def summary(self, interval: float = 0.9) -> Summary:
        """Each topic's share of the tokens, its stability, its draws' worth, and its top words."""
        return summarise(self._result, self._model, self._fit, self.top_words(checks.TOP_WORDS))

    def _matched(self, draws: Array, first_chain: int = 0) -> Array:
        """A copy of some draws of consecutive chains, with their topics in the common order."""
        orders = self._fit.orders[first_chain : first_chain + len(draws)]
        shaped = draws.reshape(*draws.shape[:2], self._model.topics, -1)
        ordered = [chain[:, order] for chain, order in zip(shaped, orders, strict=True)]
        return np.stack(ordered).reshape(draws.shape)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("This does not apply to an LDA. See summary, predict and perplexity.")

    check_bias = sampling_threshold = stein_discrepancy = _predictor = _refuse

    @property
    def _model(self) -> TopicModel:
        density = self._result.density
        model = density.predictor if isinstance(density, Absent) else density
        assert isinstance(model, TopicModel)
        return model

    @cached_property
    def _fit(self) -> checks.Fit:
        return checks.Fit.of(self._model, self.draws, self.weights)

    def _key(self, seed: Any) -> int:
        return streams.key_from(streams.resolve_seed(0 if seed is None else seed))

    def _pieces(self, new: Any) -> Iterator[Corpus]:
        if new is None:
            self._result.need_target("Predicting the fitted documents")
        own, words = self._model.corpus, self._model.words
        for part in [own] if new is None else read_parts(new, "new", own.width, words):
            ends = np.flatnonzero(np.diff(np.cumsum(part.lengths + 16) // PIECE)) + 1
            yield from map(part.take, np.split(np.arange(len(part.lengths)), ends))

    def _sampled_shares(self, corpus: Corpus, key: int, count: int | None) -> Array:
        """A sample of each document's shares under every draw, or under `count` spaced ones."""
        model, (chains, draws, _) = self._model, self.draws.shape
        places = np.arange(draws)
        if count:
            each = -(-count // chains)
            places = np.resize(self._result.places(each), each)
        shape = chains * len(places), len(corpus.lengths), model.topics
        require_memory(8 * np.prod(shape, dtype=float), "These shares", "Take fewer documents.")
        random, shares = np.random.default_rng(key), np.empty(shape)
        kernel = model.gibbs_kernel(_native.kernels(np.float32), corpus, sweeps=SWEEPS // 5)
        for i, (chain, at) in enumerate(np.ndindex(chains, len(places))):
            topics = self.draws[chain, places[at]].reshape(model.topics, -1)
            weights = model.kernel_weights(topics[self._fit.orders[chain]])
            seated = kernel.assign(weights, np.arange(shape[1]), key ^ i, last=True)
            gammas = dirichlet_weights(random, seated.T + model.topic_prior).T
            shares[i] = gammas / gammas.sum(axis=1, keepdims=True)
        return shares


class PickledTopicTrace(BareTrace, TopicTrace):
    """It has all of its model but the corpus."""
