"""The table of an LDA's topics."""

from dataclasses import dataclass

import numpy as np

from sgmc._results.diagnostics.convergence import effective_size
from sgmc._results.result import Result
from sgmc._results.summary import Summary, header

from .checks import SAMPLED_TOKENS, Fit, some_documents, top_word_draws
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
