"""Which class of trace each kind of target gets."""

from typing import NoReturn

from ..targets.absent import Absent
from ..targets.base import BaseTarget
from ..targets.network.mlp import MLP
from ..targets.topics.lda import LDA
from .networks import NetworkTrace
from .topics import TopicTrace
from .trace import Trace


class BareTrace(Trace):
    """Of a run opened without its target, which lacks the methods that only its kind has."""

    def __getattr__(self, name: str) -> NoReturn:
        hint = "For a model's own methods, open the run with sgmc.load(path, target)."
        raise AttributeError(f"This trace has no attribute {name!r}. {hint}")


def trace_class(target: BaseTarget) -> type[Trace]:
    kinds = (MLP, NetworkTrace), (LDA, TopicTrace), (Absent, BareTrace)
    return next((trace for kind, trace in kinds if isinstance(target, kind)), Trace)
