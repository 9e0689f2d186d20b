"""Which class of trace each kind of target gets."""

from collections.abc import Iterator
from typing import Any, NoReturn

from sgmc._core.density import Density
from sgmc._models.lda.corpus import Corpus
from sgmc._models.lda.density import LDADensity
from sgmc._models.lda.trace import TopicTrace
from sgmc._models.mlp.density import MLPDensity
from sgmc._models.mlp.trace import NetworkTrace
from sgmc._run.absent import Absent

from .summary import Summary
from .trace import GIVE_TARGET, Trace


class BareTrace(Trace):
    """Of a run without its target, which lacks the methods that only its kind has."""

    # The default summary of a pickled trace, if making one takes the data.
    _summary: Summary | None = None

    def summary(self, interval: float = 0.9) -> Summary:
        """As for any trace. A pickled network's is kept only for the default interval."""
        if self._summary is None:
            return Trace.summary(self, interval)
        if interval != 0.9:
            self._need_target("This model's summary with another interval")
        return self._summary

    def __getattr__(self, name: str) -> NoReturn:
        hint = f"A model's own methods need the target. {GIVE_TARGET}"
        raise AttributeError(f"This trace has no attribute {name!r}. {hint}")


class BareTopicTrace(BareTrace, TopicTrace):
    """Of a pickled run on an LDA, which has all but the corpus."""

    @property
    def _model(self) -> LDADensity:
        target = self._result.density
        assert isinstance(target, Absent) and isinstance(target.predictor, LDADensity)
        return target.predictor

    def _need_matching(self) -> None:
        """Matching the chains' topics takes only the draws."""

    def _pieces(self, new: Any) -> Iterator[Corpus]:
        if new is None:
            self._need_target("Predicting the fitted documents")
        return super()._pieces(new)


TRACES = Trace, NetworkTrace, TopicTrace, BareTrace, BareTopicTrace


def trace_class(target: Density) -> type[Trace]:
    if isinstance(target, Absent):
        return BareTopicTrace if isinstance(target.predictor, LDADensity) else BareTrace
    kinds = (MLPDensity, NetworkTrace), (LDADensity, TopicTrace)
    return next((trace for kind, trace in kinds if isinstance(target, kind)), Trace)
