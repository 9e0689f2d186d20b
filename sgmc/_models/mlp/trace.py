"""The result of a run on a network."""

from functools import cached_property

import numpy as np

from sgmc._results.diagnostics import checks
from sgmc._results.summary import Summary, estimates, header
from sgmc._results.trace import Trace

from .checks import Review
from .network import Network


class NetworkTrace(Trace):
    """A Trace whose summary and checks concern what the network predicts, not single weights."""

    def summary(self, interval: float = 0.9) -> Summary:
        """Single draws' fit to some training rows, under a note of mixing and temperature.

        The rows are the `log_likelihood` of a row, and the `error_rate`, or for a regression the
        `rms_error` and `sigma`. The columns are as for any trace.
        """
        review = self._review
        series = review.series
        x = np.stack(list(series.values()), axis=2)
        even = np.full(x.shape[1], 1 / x.shape[1])
        columns = estimates(x, even, x.mean(axis=(0, 1)), x.std(axis=(0, 1)), interval)
        lines = header(self._result, *review.lines())
        return Summary(tuple(series), columns, lines, list(self.warnings))

    @cached_property
    def _review(self) -> Review:
        self._result.need_draws()
        model = self._result.density
        assert isinstance(model, Network)
        with np.errstate(all="ignore"):
            return Review(self._result, model)

    def _problems(self) -> list[str]:
        if frozen := checks.stuck(self._result):
            return [frozen]
        return list(filter(None, [*self._review.problems(), checks.trajectories(self._result)]))
