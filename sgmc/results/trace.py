"""The result of a run."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..diagnostics import checks, stein, threshold
from ..diagnostics.gradients import Origin
from ..running.draws import blocks, gather
from ..targets import parameters
from ..targets.absent import Absent
from ..tuning import bias
from ..validation import Array, listing, positive, share, whole
from . import export, plots
from .prediction import Predictor

if TYPE_CHECKING:
    from ..diagnostics.summary import Summary
    from ..tuning.request import Bookmark


class Trace:
    """Draws, with what is needed to judge and use them. `sample` makes these.

    draws
        Shaped (chains, draws, dim), in the caller's units. trace["name"] gives one parameter.
    stats
        "step_size" and "temperature" for each draw. Under a Metropolis test, each chain's share
        of "acceptance" and of trajectories "blown_up".
    settings
        Everything that the run used. "chosen" lists what sgmc picked, and "exact" says whether a
        Metropolis test removed all bias.
    warnings
        What the checks found wrong.
    """

    _bookmark: "Bookmark"

    def _diagnose(self) -> list[str]:
        """What is wrong with a finished run."""
        return checks.diagnose(self)

    def __init__(
        self, draws: Array, stats: dict[str, Array], settings: dict[str, Any], origin: Origin
    ) -> None:
        self.draws, self.stats, self.settings, self._origin = draws, stats, settings, origin
        self.names, self._shapes = origin.target.names, origin.target._shapes
        self.warnings: list[str] = []

    def __getitem__(self, name: str) -> Array:
        if self._shapes and name in self._shapes:
            return parameters.split(self._shapes, self.draws)[name]
        if name not in self.names:
            raise KeyError(f"There is no parameter {name!r}. There are {listing(self.names)}.")
        return self.draws[..., self.names.index(name)]

    def __repr__(self) -> str:
        chains, draws, _ = self.draws.shape
        sampler = self.settings["sampler"]
        return f"<Trace: {chains:,} x {draws:,} {sampler} draws of {listing(self.names)}>"

    @property
    def weights(self) -> Array:
        """Each draw's share of its chain: its step size, over the sum of them."""
        if not self.draws.shape[1]:
            raise ValueError("This trace has no draws: the run has not got past warm-up.")
        return self.stats["step_size"] / self.stats["step_size"].sum()

    def mean(self, function: Callable[[Array], Any] | None = None) -> Array:
        """The step-weighted mean of the draws, or of a function of each chain's (draws, dim)."""
        if self._lacks("mean"):
            self._need_target("Averaging the chains of this model")
        if function is None:
            return self._average(lambda x: x)
        weights, total = self.weights, 0
        for chain in self.draws:
            total += np.tensordot(weights, function(chain), 1)
        return np.divide(total, len(self.draws))

    def sd(self) -> Array:
        """The step-weighted standard deviation of each parameter."""
        mean = self.mean()
        return np.sqrt(self._average(lambda x: (x - mean) ** 2))

    def summary(self, interval: float = 0.9) -> "Summary":
        """Estimates, their errors and convergence, under a note of the model and the settings."""
        from ..diagnostics.summary import summarise

        return summarise(self, share("interval", interval))

    def check_bias(self) -> bias.BiasReport:
        """Test the draws against fresh gradients, which shows a bias that all chains share."""
        self._need_target("check_bias")
        if not self._can_check_bias():
            raise ValueError("The bias check needs 100 draws or more, at temperatures above 0.")
        x = self._spaced(self._origin.affordable_points())
        temperature = self.stats["temperature"][self._places(x.shape[1]), None]
        return bias.assess(x, self._origin.gradients(x) / temperature)

    def sampling_threshold(self, ess: float = 1000) -> threshold.Threshold:
        """When sampling began, and the steps still needed for an effective sample size of `ess`."""
        self._need_target("sampling_threshold")
        return threshold.sampling_threshold(self, positive("ess", ess))

    def stein_discrepancy(self, points: int = 1000) -> float:
        """Kernel Stein discrepancy of evenly spaced draws, in whitened coordinates.

        Lower is better, between runs on one target with as many points. It takes time in
        proportion to the square of `points`.
        """
        self._need_target("stein_discrepancy")
        x = self._spaced(whole("points", points, 2))
        g = self._origin.gradients(x) / (self.stats["temperature"][-1] or 1)
        return stein.discrepancy(*(a.reshape(-1, x.shape[-1]) for a in bias.whiten(x, g)))

    def predict(
        self,
        new: Any,
        *,
        kind: str = "mean",
        interval: float | None = None,
        per_draw: bool = False,
        offset: Any = None,
        seed: Any = None,
    ) -> Any:
        """The posterior mean of the response at new rows, as an array.

        That is the event's probability for a binary family, and (rows, classes) for softmax.

        kind
            "mean"; "linear" for the linear predictor; or "response" for simulated responses, one a
            draw, with classes given by their place in `model.classes`.
        interval
            A share such as 0.9. Returns (mean, lower, upper) for that kind.
        per_draw
            Returns each draw's value, shaped (chains * draws, rows).
        """
        return self._predictor(new, offset).predict(kind, interval, per_draw, seed)

    def entropy(self, new: Any, *, offset: Any = None) -> Array:
        """The entropy, in nats, of each new row's predicted class probabilities."""
        return self._predictor(new, offset).entropy()

    def log_predictive_density(self, new: Any, y: Any = None, *, offset: Any = None) -> Array:
        """The log predictive density of each held-out row. A formula finds `y` in the table."""
        return self._predictor(new, offset).log_density(y)

    def to_arviz(self) -> Any:
        """InferenceData under ArviZ 0.23, and a DataTree under 1.x."""
        if self._lacks("mean"):
            self._need_target("Comparing the chains of this model")
        return export.to_arviz(self)

    def plot_traces(self, names: plots.Names = None) -> Any:
        """Each chain's path, for the named parameters or the first twelve."""
        return plots.traces(self, names)

    def plot_marginals(self, names: plots.Names = None) -> Any:
        """Histograms of the named parameters, or of the first twelve."""
        return plots.marginals(self, names)

    def plot_pairs(self, names: plots.Names = None) -> Any:
        """Scatter plots of the named parameters, or of the first five."""
        return plots.pairs(self, names)

    def plot_schedule(self) -> Any:
        """The step size by draw, with the temperature and sampling threshold where they apply."""
        return plots.schedule(self)

    def plot_prediction(
        self, new: Any, row: int = 0, *, kind: str = "mean", offset: Any = None, seed: Any = None
    ) -> Any:
        """The histogram of one new row's prediction over the draws."""
        predictor = self._predictor(new, offset).only(whole("row", row, 0))
        values = np.asarray(predictor.predict(kind, None, True, seed))[:, 0]
        return plots.prediction(self, values, predictor.label(kind), predictor.model.classes or [])

    def _average(self, function: Callable[[Array], Array]) -> Array:
        """Block by block, since stored draws may not fit in memory."""
        weights, draws = self.weights, np.asarray(self.draws)
        parts = ((weights[at] @ function(draws[:, at])).sum(axis=0) for at in blocks(self.draws))
        return np.divide(sum(parts), len(draws))

    def _lacks(self, method: str) -> bool:
        """Whether the method is the target's own, and the run was opened without its target."""
        return isinstance(target := self._origin.target, Absent) and method in target._special

    def _need_target(self, what: str) -> None:
        if isinstance(self._origin.target, Absent):
            raise ValueError(
                f"{what} needs the target, which a stored run does not hold. Build the same target "
                "again, and open the run with sgmc.load(path, target)."
            )

    def _predictor(self, new: Any, offset: Any) -> Predictor:
        self._need_target("Prediction")
        weights = np.tile(self.weights / len(self.draws), len(self.draws))
        return Predictor(self._origin.target, self.draws, weights, new, offset)

    def _can_check_bias(self) -> bool:
        return self.draws[..., 0].size >= 100 and self.stats["temperature"].min() > 0

    def _places(self, count: int, first: int = 0) -> Array:
        """Up to `count` draws from `first` on, evenly spaced in the sum of the steps."""
        steps = self.stats["step_size"][first:]
        count = min(count, len(steps))
        if steps.min() == steps.max():
            return first + np.arange(count) * len(steps) // count
        time = np.cumsum(steps)
        return first + np.searchsorted(time, (np.arange(count) + 0.5) / count * time[-1])

    def _spaced(self, points: int, first: int = 0, most_chains: int | None = None) -> Array:
        """About `points` draws that count equally, in free coordinates: (chains, draws, dim)."""
        chains = min(len(self.draws), most_chains or points)
        x = gather(self.draws, chains, self._places(max(1, points // chains), first)).astype(float)
        bounds = self._origin.target._bounds
        return bounds.unconstrain(x) if bounds else x
