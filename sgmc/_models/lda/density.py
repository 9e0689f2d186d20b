"""A topic model, with the abilities that it offers to a run."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from sgmc._core.minibatch import Minibatch
from sgmc._core.validation import Array
from sgmc._engine.backends import Backend
from sgmc._engine.backends.cpu import HasOwnLoop
from sgmc._engine.dynamics import Gibbs
from sgmc._engine.plan import Plan
from sgmc._results.prediction import Predicts
from sgmc._results.trace import HasOwnTrace
from sgmc._samplers.base import Sampler, Tuned, WarmsUp
from sgmc._store.abilities import HasKnownLikelihood

from .gibbs import GibbsRunner
from .topic_model import TopicModel
from .trace import PickledTopicTrace, TopicTrace
from .warm_up import tune_topics


class LDADensity(TopicModel, WarmsUp, HasOwnLoop, HasKnownLikelihood, Predicts, HasOwnTrace):
    trace_class, pickled_trace_class = TopicTrace, PickledTopicTrace
    needed_to_predict = (
        "dim",
        "tokens",
        "topics",
        "topic_prior",
        "word_prior",
        "vocabulary",
        "words",
    )

    def warm_up(
        self,
        backend: Backend,
        sampler: Sampler | None,
        minibatch: Minibatch | int | None,
        init: Array | None,
        chains: int,
        key: int,
    ) -> Tuned:
        return tune_topics(self, backend, sampler, minibatch, init, chains, key)

    def runner(self, plan: Plan, dtype: type) -> GibbsRunner | None:
        return GibbsRunner(self, plan, dtype) if isinstance(plan.dynamics, Gibbs) else None

    def column_words(self) -> Sequence[object] | None:
        return self.words

    def without_rows(self) -> Self:
        twin = super().without_rows()
        twin.corpus, twin.n_rows = self.corpus.take(np.empty(0, int)), self.n_rows
        return twin
