"""`LDA`, and the abilities that a topic model offers to a run."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np

from sgmc._core import Array, BaseTarget
from sgmc._core.density import shown
from sgmc._engine import Plan
from sgmc._engine.backends.cpu import HasOwnLoop
from sgmc._results.result import Predicts
from sgmc._results.trace import HasOwnTrace
from sgmc._store.identity import HasKnownLikelihood

from .gibbs import Gibbs, GibbsRunner
from .mode import find_mode, fit_topic_prior
from .trace import PickledTopicTrace, TopicTrace
from .warm_up import WarmsUpTopics


class LDA(BaseTarget):
    """Latent Dirichlet allocation (Blei, Ng and Jordan, 2003). `sample` gives its topics.

    counts
        Whole numbers shaped (documents, words): a SciPy sparse matrix, an array or a frame. Or
        an iterable of those, which must end. It is read once, here, into temporary files.
    topics
        How many, up to 10,000.
    vocabulary
        The words in column order, a dict from word to column, or a fitted CountVectorizer. By
        default a frame's column names, or else the column numbers.
    topic_prior, word_prior
        The parameters of the symmetric Dirichlet priors on a document's topic shares and on a
        topic's word probabilities. `topic_prior` is by default fitted to the documents.

    A draw is the (topics, words) matrix of word probabilities, flattened. The trace also has
    `topics()`, `top_words()`, `predict(counts)` for topic shares, and `perplexity(counts)`.

    The default sampler is collapsed Gibbs (Griffiths and Steyvers, 2004). A step draws the topics
    of a batch's tokens anew, given those of all the others, so a batch adds no noise.

    `SGLD` gives stochastic gradient Riemannian Langevin dynamics (Patterson and Teh, 2013), which
    keeps nothing for each token. It moves weights w whose positive parts, normalised, are the
    probabilities:

        w += h (word_prior + (N/n) c - max(w, 0)) + sqrt(2 h T max(w, 0)) z

    c is the batch's expected count of each word in each topic, from Gibbs sampling within each of
    its n documents. The step size h is at most 1. The sds are too wide by about h/4, and by the
    batch's noise once h N/n nears 1.

    That differs from the paper in two ways. A weight that crosses zero is read as zero, since
    reflecting it would add mass and swamp a small prior. And a topic's weights add up to its number
    of tokens, so that h is the share of them that a step replaces, for a topic of any size.
    """

    topics: int = shown("topics")
    vocabulary: Sequence[Any] = shown("vocabulary")
    topic_prior: float = shown("topic_prior")
    word_prior: float = shown("word_prior")

    def __init__(
        self,
        counts: object,
        topics: int,
        *,
        vocabulary: object = None,
        topic_prior: float | None = None,
        word_prior: float = 0.05,
    ) -> None:
        self._density = LDADensity(counts, topics, vocabulary, topic_prior, word_prior)

    def log_density(self, x: object) -> NoReturn:
        raise TypeError(
            "An LDA has no exact log density or gradient. Score a run with trace.perplexity."
        )

    gradient = log_density


class LDADensity(WarmsUpTopics, HasOwnLoop, HasKnownLikelihood, Predicts, HasOwnTrace):
    trace_class, pickled_trace_class = TopicTrace, PickledTopicTrace
    needed_to_predict = ("dim", "tokens", "topics", "topic_prior", "word_prior", "words")
    topic_prior = cached_property(fit_topic_prior)  # unless it was given

    @cached_property
    def second_mode(self) -> Array:  # type: ignore[override]
        return self.probabilities(find_mode(self, 1))

    def runner(self, plan: Plan, dtype: type) -> GibbsRunner | None:
        return GibbsRunner(self, plan, dtype) if isinstance(plan.dynamics, Gibbs) else None

    def column_words(self) -> Sequence[object] | None:
        return self.words

    def without_rows(self) -> Self:
        twin = super().without_rows()
        twin.corpus, twin.n_rows = self.corpus.take(np.empty(0, int)), self.n_rows
        return twin
