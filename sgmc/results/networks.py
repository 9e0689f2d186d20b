"""The result of a run on a network."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..diagnostics import checks
from ..diagnostics.network import Review
from ..targets.network.mlp import MLP
from ..validation import share
from .trace import Trace

if TYPE_CHECKING:
    from ..diagnostics.summary import Summary


class NetworkTrace(Trace):
    """A Trace whose summary and checks concern what the network predicts, not single weights."""

    def summary(self, interval: float = 0.9) -> "Summary":
        """Single draws' fit to some training rows, under a note of mixing and temperature."""
        from ..diagnostics.summary import describe, summarise

        review, layers = self._review, self._review.model._layers
        shown = copy(self)
        columns = {"log_likelihood": review.fit.mean(axis=2)}
        if layers.regression:
            columns |= {"rms_error": review.error, "sigma": review.scales[..., -1]}
        else:
            columns["error_rate"] = review.error
        shown.names, shown.draws = tuple(columns), np.stack(list(columns.values()), axis=2)
        shown.stats = {**self.stats, "step_size": np.ones(len(review.places))}
        header = review.model._describe() + describe(self) + review.lines()
        return replace(summarise(shown, share("interval", interval)), header=header)

    @cached_property
    def _review(self) -> Review:
        model = self._origin.target
        assert isinstance(model, MLP) and len(self.weights)
        with np.errstate(all="ignore"):
            return Review(self, model)

    def _diagnose(self) -> list[str]:
        if self.stats["temperature"][-1] == 0:
            return []  # an optimiser makes no claim to sample
        if stuck := checks._stuck(self):
            return [stuck]
        return list(filter(None, [*self._review.problems(), checks._trajectories(self)]))
