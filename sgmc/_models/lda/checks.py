"""Matching topics across chains, and the checks on a run of an LDA.

R-hat means little here: most word probabilities are nearly 0, and a topic's number is arbitrary.
"""

from typing import NamedTuple

import numpy as np

from sgmc._adapt.bias import BATCHES, mean_and_error
from sgmc._core.validation import Array, listing
from sgmc._engine.dynamics import Langevin
from sgmc._results.diagnostics.convergence import effective_size
from sgmc._results.result import Result

from .topic_model import TopicModel

SAMPLED_TOKENS = 30_000
# Of the Gibbs step, where rough shares will do.
QUICK_SWEEPS = 12
# Of the log likelihood a token. 0.02 is 2% of the perplexity.
LARGEST_GAP = 0.02
LEAST_AGREEMENT = 0.5
# It leaves an sd with an error of 10%.
LEAST_EFFECTIVE_SIZE = 50
TOP_WORDS = 8


class MatchedTopics(NamedTuple):
    """Topic k is topic orders[chain, k] of each chain. `chain_means` are in the common order."""

    orders: Array
    chain_means: Array
    topics: Array

    @classmethod
    def of(cls, model: TopicModel, draws: Array, weights: Array) -> "MatchedTopics":
        means = np.stack([average(model, chain, weights) for chain in draws])
        orders = np.stack([match(means[0], mean) for mean in means])
        means = np.take_along_axis(means, orders[..., None], axis=1)
        # No posterior mean is below this, though a short run's average of a rare word may be.
        least = model.word_prior / (model.tokens + model.word_prior * means.shape[-1])
        topics = np.maximum(means.mean(axis=0), least)
        return cls(orders, means, topics / topics.sum(axis=1, keepdims=True))

    def top_words(self, count: int) -> Array:
        return np.argsort(-self.topics, axis=1, kind="stable")[:, :count]

    def agreement(self, other: Array) -> Array:
        """The probability that each topic keeps in every chain, and in a fit from another start.

        Chains from one start agree whether or not the documents determine a topic.
        """
        shared = np.minimum(self.topics, other[match(self.topics, other)]).sum(axis=1)
        return np.minimum(shared, self.chains_agreement())

    def chains_agreement(self) -> Array:
        """The least, over the chains, of the probability that a topic shares with the others'."""
        count, total = len(self.chain_means), self.chain_means.sum(axis=0)
        if count == 1:
            return np.ones(len(total))
        shared = (np.minimum(own, (total - own) / (count - 1)) for own in self.chain_means)
        return np.min([part.sum(axis=1) for part in shared], axis=0)


def average(model: TopicModel, chain: Array, weights: Array) -> Array:
    """One chain's mean, shaped (topics, words), with no float64 copy of all its draws."""
    size, total = max(1, 2**20 // model.dim), np.zeros(model.dim)
    for first in range(0, len(chain), size):
        total += weights[first : first + size] @ chain[first : first + size]
    return total.reshape(model.topics, -1) / weights.sum()


def match(reference: Array, topics: Array) -> Array:
    """The order of `topics` that is nearest to `reference`, in Hellinger distance."""
    overlap = np.sqrt(reference) @ np.sqrt(topics).T
    if (overlap.argmax(axis=1) == np.arange(len(topics))).all():
        return np.arange(len(topics))
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(overlap, maximize=True)[1]


def top_word_draws(draws: Array, matched: MatchedTopics) -> Array:
    """Of each topic's likeliest words, over their means. Shaped (chains, draws, topics, words)."""
    top = matched.top_words(TOP_WORDS)
    places = matched.orders[..., None] * matched.topics.shape[1] + top
    x = np.stack([chain[:, own] for chain, own in zip(draws, places, strict=True)])
    # arviz-stats takes a series of tiny range for a constant, whatever its units.
    return x / np.take_along_axis(matched.topics, top, axis=1)


def diagnose(result: Result, model: TopicModel, matched: MatchedTopics) -> list[str]:
    mixing = _length(result) or _fits(result, model) or _agreement(matched)
    return list(filter(None, [_step(result), mixing or _effective_size(result, matched)]))


def _step(result: Result) -> str | None:
    if not isinstance(result.plan.dynamics, Langevin):
        return None
    h, batches = float(result.weights @ result.stats["step_size"]), result.plan.batches
    # The variance that the step and the batches add, as a share of the posterior's, if no word
    # repeats within a document. Within a shuffled pass, most of the batches' noise cancels.
    renewal = h * (batches.n_rows / batches.size - 1) if batches else 0
    shuffled = batches and batches.scheme == "shuffle"
    excess = h / 2 + (min(renewal / 2, renewal**2 / 6) if shuffled else renewal / 2)
    if excess < 0.15:
        return None
    or_batch = "use a larger minibatch, " if batches else ""
    return (
        f"The draws are too spread out: step_size {h:.3g} adds about {excess:.0%} or more to their "
        f"variance. Divide it by {np.ceil(excess / 0.05):.0f}, {or_batch}or leave it as None to "
        "have it chosen."
    )


def _length(result: Result) -> str | None:
    chains, draws, _ = result.draws.shape
    # A chain cannot forget its past before the steps add up to 1.
    time = result.stats["step_size"].sum() * result.thin
    if chains * draws >= 10 and time >= 0.2:
        return None
    return (
        f"The run is too short to show the posterior's spread, with {chains * draws:,} draws and "
        f"steps that add up to {time:.2g} a chain. Raise draws or thin."
    )


def _fits(result: Result, model: TopicModel) -> str | None:
    """Compare how well each half of each chain fits the same documents."""
    middle = result.draws.shape[1] // 2
    if model.topics == 1 or not middle:
        return None
    corpus, scores = model.some_documents(SAMPLED_TOKENS), []
    for chain in result.draws[:8]:
        for part in slice(-2 * middle, -middle), slice(-middle, None):
            topics = average(model, chain[part], result.weights[part])
            scores.append(
                corpus.log_likelihood(topics, model.shares(topics, corpus, 0, QUICK_SWEEPS))
            )
    early, late = np.array(scores[::2]), np.array(scores[1::2])

    def gap(differences: Array) -> float:
        """For a token, or 0 if the choice of documents could explain it."""
        clear = differences.sum() > 3 * differences.std() * np.sqrt(len(differences))
        return differences.sum() / corpus.lengths.sum() if clear else 0

    if (rise := gap((late - early).mean(axis=0))) > LARGEST_GAP:
        return (
            f"The chains have not converged: the second half of the draws fits the documents "
            f"better than the first, by {-np.expm1(-rise):.0%} in perplexity. Raise warmup."
        )
    both = (early + late) / 2
    worst, best = both.sum(axis=1).argmin(), both.sum(axis=1).argmax()
    if (lag := gap(both[best] - both[worst])) > 2 * LARGEST_GAP:
        return (
            f"Chain {worst} fits the documents worse than chain {best}, by {np.expm1(lag):.0%} in "
            "perplexity, so it may be caught in a poor mode. Raise warmup, or leave init as None."
        )
    return None


def _agreement(matched: MatchedTopics) -> str | None:
    loose = np.flatnonzero(matched.chains_agreement() < LEAST_AGREEMENT)
    if not len(loose):
        return None
    return (
        f"The chains disagree on topic {listing(loose)}, so the average blurs different topics. "
        "The documents may not support so many: use fewer topics, or raise draws or thin."
    )


def _effective_size(result: Result, matched: MatchedTopics) -> str | None:
    """Whether the spacing that was chosen for the draws proved far too close."""
    count = result.draws[..., 0].size
    if "step_size" not in result.settings["chosen"] or count < 100:
        return None
    x, least = top_word_draws(result.draws, matched), min(LEAST_EFFECTIVE_SIZE, count / 10)
    # Batch means overstate a small size by up to their number, but spare most runs a slow import.
    if np.median(x.var(axis=(0, 1)).ravel() - (least + BATCHES) * mean_and_error(x)[1] ** 2) >= 0:
        return None
    if not (size := np.median(effective_size(x, "bulk"))) < least:
        return None
    stated = "" if "sampler" in result.settings["chosen"] else ", or leave the sampler out"
    return (
        f"The topics change slowly, so their sds are unreliable: for a typical top word, the "
        f"{count:,} draws are worth {size:.0f} independent ones. Raise thin{stated}."
    )
