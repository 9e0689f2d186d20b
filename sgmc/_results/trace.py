"""The result of a run."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, Self, overload

import numpy as np

from sgmc._adapt import bias
from sgmc._core import parameters
from sgmc._core.validation import Array, listing, positive, share, whole
from sgmc._engine.sinks import blocks, gather
from sgmc._run.absent import Absent

from . import arviz, plots, slicing
from .diagnostics import checks, stein, threshold
from .prediction import Predictor
from .result import Result
from .summary import Summary, summarise

GIVE_TARGET = (
    "Build the same target again, and give it with sgmc.load(path, target), or for a pickled trace "
    "with sgmc.load(trace, target)."
)


class Trace:
    """Draws, with what is needed to judge and use them. `sample`, `load` and `resume` make these.

    trace["name"] gives one parameter's draws, shaped (chains, draws) and then as it is itself.
    trace[chains, draws] gives a smaller trace: trace[:, 500::2] drops 500 draws a chain and thins
    the rest, and trace[[0, 2], :] keeps two chains.

    draws
        Shaped (chains, draws, dim), in the caller's units.
    names
        One for each coordinate.
    stats
        "step_size" and "temperature" for each draw. Under a Metropolis test, each chain's share
        of "acceptance" and of trajectories "blown_up", over the whole run.
    settings
        Everything that the run used. "chosen" lists what sgmc picked, and "exact" says whether a
        Metropolis test removed all bias.
    warnings
        What the checks found wrong.

    A pickle of a trace holds no row of the data and none of your code. It still predicts new rows.
    For what needs the data, give the target again with sgmc.load(trace, target).
    """

    __iter__ = None

    def __init__(
        self, draws: Array, stats: dict[str, Array], settings: dict[str, Any], result: Result, /
    ) -> None:
        self.draws, self.stats, self.settings, self._result = draws, stats, settings, result
        self.names, self._shapes = result.density.names, result.density.shapes
        self.warnings: list[str] = []

    @overload
    def __getitem__(self, key: str) -> Array: ...
    @overload
    def __getitem__(self, key: tuple[Any, slice]) -> Self: ...
    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return slicing.part(self, key)
        if self._shapes and key in self._shapes:
            return parameters.split(self._shapes, self.draws)[key]
        if key not in self.names:
            import difflib

            known = list(self._shapes or self.names)
            near = [name for name in known if key in name] or difflib.get_close_matches(key, known)
            hint = f"Did you mean {listing(near)}?" if near else f"There are {listing(known)}."
            raise KeyError(f"There is no parameter {key!r}. {hint}")
        return self.draws[..., self.names.index(key)]

    def __contains__(self, name: str) -> bool:
        return name in (self._shapes or ()) or name in self.names

    def __repr__(self) -> str:
        chains, draws, _ = self.draws.shape
        sampler = self.settings["sampler"]
        return f"<Trace: {chains:,} x {draws:,} {sampler} draws of {listing(self.names)}>"

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy keeps the target."""
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The target is shared, since no trace changes it, and it may be code or a file."""
        twin = memo[id(self)] = self.__copy__()
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        vars(twin).update(deepcopy(public, memo))
        return twin

    @property
    def weights(self) -> Array:
        """Each draw's share of its chain: its step size, over the sum of them."""
        self._need_draws()
        return self.stats["step_size"] / self.stats["step_size"].sum()

    def mean(self, function: Callable[[Array], Any] | None = None) -> Array:
        """The step-weighted mean of each parameter, or of a function of the draws.

        The function gets one chain's (draws, dim), and returns a value or an array for each draw:
        trace.mean(lambda x: x[:, 1] > 0) is a posterior probability.
        """
        self._need_matching()
        if function is None:
            return self._average(lambda x: x)
        weights, total = self.weights, 0
        for chain in self._chains():
            total += np.tensordot(weights, function(chain), 1)
        return np.divide(total, len(self.draws))

    def sd(self) -> Array:
        """The step-weighted standard deviation of each parameter."""
        mean = self.mean()
        return np.sqrt(self._average(lambda x: (x - mean) ** 2))

    def summary(self, interval: float = 0.9) -> Summary:
        """A table of estimates, under a note of the model and the settings. Print it.

        The columns are "mean", "sd", the ends of the central `interval` ("5%" and "95%"), "mcse"
        and "mcse_sd" (the Monte Carlo errors of the mean and the sd), "ess_bulk", "ess_tail" and
        "r_hat". Take one with summary["sd"], or all with summary.to_pandas().
        """
        return summarise(self, share("interval", interval))

    def check_bias(self) -> bias.BiasReport:
        """Test the draws against fresh gradients, which shows a bias that all chains share.

        The report has `biased`, a `variance_factor` that should be 1 and a `mean_shift`, in sds,
        that should be 0, with their Monte Carlo errors `variance_error` and `mean_error`.
        Only on a Gaussian are the factor and the shift the errors of the variance and the mean.
        """
        self._need_target("check_bias")
        if not self._can_check_bias():
            raise ValueError("The bias check needs 100 draws or more, at temperatures above 0.")
        x = self._spaced(self._result.affordable_points())
        temperature = self.stats["temperature"][self._places(x.shape[1]), None]
        return bias.assess(x, self._result.gradients(x) / temperature)

    def sampling_threshold(self, ess: float = 1000) -> threshold.Threshold:
        """When sampling began, and the steps still needed for an effective sample size of `ess`.

        For SGLD and SGHMC. The result has each draw's `alpha`, the ratio of the gradient's noise
        to the injected noise; the draw that sampling `began` at; the `ess` since; and `more_steps`.
        """
        self._need_target("sampling_threshold")
        return threshold.sampling_threshold(self, positive("ess", ess))

    def stein_discrepancy(self, points: int = 1000) -> float:
        """Kernel Stein discrepancy of evenly spaced draws, in whitened coordinates.

        Lower is better, between runs on one target with as many points. It takes time in
        proportion to the square of `points`.
        """
        self._need_target("stein_discrepancy")
        x = self._spaced(whole("points", points, 2))
        stein.check_points(x.size // x.shape[-1])
        g = self._result.gradients(x) / (self.stats["temperature"][-1] or 1)
        return stein.discrepancy(*(a.reshape(-1, x.shape[-1]) for a in bias.whiten(x, g)))

    def predict(
        self,
        new: Any = None,
        *,
        kind: str = "mean",
        interval: float | None = None,
        per_draw: bool = False,
        offset: Any = None,
        seed: Any = None,
    ) -> Any:
        """The posterior mean of the response at new rows, as an array.

        That is the event's probability for a binary family, and (rows, classes) for softmax.

        new
            Rows in the form that the model was fitted to, with named columns matched by name. One
            row may be a Series or a dict, and single values in a dict are repeated. By default,
            the rows of the fit.
        kind
            "mean"; "linear" for the linear predictor; or "response" for simulated responses, one a
            draw, with classes given by their place in `model.classes`.
        interval
            A share such as 0.9. Returns (mean, lower, upper) for that kind.
        per_draw
            Returns each draw's value, shaped (chains * draws, rows).
        offset
            A number, or one a row. Needed if the fit's offset was an array.
        seed
            For simulated responses.
        """
        return self._predictor(new, offset).predict(kind, interval, per_draw, seed)

    def entropy(self, new: Any = None, *, offset: Any = None) -> Array:
        """The entropy, in nats, of each row's class probabilities, as `predict` gives them."""
        return self._predictor(new, offset).entropy()

    def log_predictive_density(self, new: Any, y: Any = None, *, offset: Any = None) -> Array:
        """The log predictive density of each held-out row. A formula finds `y` in the table."""
        return self._predictor(new, offset).log_density(y)

    def to_arviz(
        self, *, log_likelihood: bool = False, posterior_predictive: bool = False, seed: Any = None
    ) -> Any:
        """InferenceData under ArviZ 0.23, and a DataTree under 1.x.

        log_likelihood
            Add that of each fitted row under each draw, for arviz.loo and arviz.compare. For a
            GLM, an MLP or a Model.
        posterior_predictive
            Add responses simulated from `seed`, for predictive checks. For a GLM or an MLP.

        Each is a variable "y" of 8 bytes a row and draw, so thin first if there are many rows.
        """
        self._need_matching()
        return arviz.to_arviz(self, log_likelihood, posterior_predictive, seed)

    def plot_traces(self, names: plots.Names = None, *, ax: Any = None) -> Any:
        """A matplotlib figure of each chain's path, for the named parameters or the first twelve.

        The name of a factor, or of a shaped parameter, stands for its first twelve coordinates.
        `ax` gives your own Axes, or an array with one for each panel.
        """
        return plots.traces(self, names, ax)

    def plot_marginals(self, names: plots.Names = None, *, ax: Any = None) -> Any:
        """A figure of histograms. `names` and `ax` are as for `plot_traces`."""
        return plots.marginals(self, names, ax)

    def plot_pairs(self, names: plots.Names = None, *, ax: Any = None) -> Any:
        """A figure of scatter plots, of the named parameters or the first five.

        `ax` is a square array of Axes, or for two parameters a single one.
        """
        return plots.pairs(self, names, ax)

    def plot_schedule(self, *, ax: Any = None) -> Any:
        """A figure of the step size by draw, then any varying temperature and sampling threshold.

        `ax` gives your own Axes, for as many of those panels as it holds.
        """
        return plots.schedule(self, ax)

    def plot_prediction(
        self,
        new: Any = None,
        row: int = 0,
        *,
        kind: str = "mean",
        offset: Any = None,
        seed: Any = None,
        ax: Any = None,
    ) -> Any:
        """A histogram of one row's prediction over the draws, on `ax` if given. See `predict`."""
        predictor = self._predictor(new, offset)
        predictor.rows.keep_only(whole("row", row, 0))
        values = np.asarray(predictor.predict(kind, None, True, seed))[:, 0]
        classes = None if predictor.rows.has_trials else predictor.model.classes
        return plots.prediction(self, values, predictor.label(kind), classes or [], ax)

    def _diagnose(self) -> list[str]:
        """What is wrong with a finished run. An optimiser makes no claim to sample."""
        return self._problems() if self.stats["temperature"][-1] else []

    def _problems(self) -> list[str]:
        return checks.diagnose(self)

    def _comparable(self) -> Array:
        """The draws, with each coordinate meaning the same in every chain."""
        return self.draws

    def _chains(self) -> Iterable[Array]:
        """The same, one chain at a time."""
        return self.draws

    def _average(self, function: Callable[[Array], Array]) -> Array:
        """Block by block, since stored draws may not fit in memory."""
        weights, draws = self.weights, np.asarray(self.draws)
        sums = ((weights[at] @ function(draws[:, at])).sum(axis=0) for at in blocks(self.draws))
        return np.divide(sum(sums), len(draws))

    def _lacks(self, method: str) -> bool:
        """Whether the method is the target's own, and the run was opened without its target."""
        return isinstance(target := self._result.density, Absent) and method in target.special

    def _need_matching(self) -> None:
        if self._lacks("mean"):
            self._need_target("Combining the chains of this model")

    def _need_draws(self) -> None:
        if not self.draws.shape[1]:
            raise ValueError("This trace has no draws: the run has not got past warm-up.")

    def _need_target(self, what: str) -> None:
        if isinstance(self._result.density, Absent):
            raise ValueError(
                f"{what} needs the target, which no stored or pickled run holds. {GIVE_TARGET}"
            )

    def _predictor(self, new: Any, offset: Any) -> Predictor:
        model = self._result.density
        if isinstance(model, Absent) and model.predictor and new is not None:
            model = model.predictor
        else:
            self._need_target("Predicting the fitted rows" if new is None else "Prediction")
        weights = np.tile(self.weights / len(self.draws), len(self.draws))
        return Predictor(model, self.draws, weights, new, offset)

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
        bounds = self._result.density.bounds
        return bounds.unconstrain(x) if bounds else x
