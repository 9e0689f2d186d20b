"""A topic model, with the abilities that it offers to a run."""

from collections.abc import Sequence

from sgmc._core.minibatch import Minibatch
from sgmc._core.validation import Array
from sgmc._engine.backends import Backend
from sgmc._engine.backends.cpu import HasOwnLoop
from sgmc._engine.dynamics import Gibbs
from sgmc._engine.plan import Plan
from sgmc._samplers.base import Sampler, Tuned, WarmsUp
from sgmc._store.abilities import HasKnownLikelihood

from .gibbs import GibbsRunner
from .topic_model import TopicModel
from .warm_up import tune_topics


class LDADensity(TopicModel, WarmsUp, HasOwnLoop, HasKnownLikelihood):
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
