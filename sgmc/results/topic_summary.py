"""The table of an LDA's topics."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..diagnostics.topics import SAMPLED_TOKENS, some_documents
from .summary import Summary, describe

if TYPE_CHECKING:
    from .topics import TopicTrace

WORDS = 8


@dataclass(frozen=True, eq=False, repr=False)
class TopicSummary(Summary):
    def _cells(self) -> list[list[str]]:
        words = ["top_words", *self["top_words"]]
        words = [text.ljust(max(map(len, words))) for text in words]
        rows = zip(self.names, self["share"], self["agreement"], words[1:], strict=True)
        body = [[name, f"{size:.3f}", f"{same:.2f}", text] for name, size, same, text in rows]
        return [["", "share", "agreement", words[0]], *body]


def summarise(trace: "TopicTrace") -> Summary:
    model, fit = trace._model, trace._fit
    sizes = trace._sizes(fit.topics, some_documents(model, 20 * SAMPLED_TOKENS), 0, 12).sum(axis=0)
    columns = {
        "share": sizes / sizes.sum(),
        "agreement": fit.agreement(),
        "top_words": np.array([" ".join(map(str, words)) for words in trace.top_words(WORDS)]),
    }
    names = tuple(f"topic {k}" for k in range(model.topics))
    return TopicSummary(names, columns, model._describe() + describe(trace), list(trace.warnings))
