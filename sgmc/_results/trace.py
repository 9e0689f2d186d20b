"""The result of a run as the caller sees it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy, deepcopy
from pathlib import Path
from types import EllipsisType
from typing import Any, NoReturn, Self, overload

import numpy as np

from sgmc._adapt.bias import BiasReport
from sgmc._core import Array, Density
from sgmc._core.device import to_host
from sgmc._core.validation import listing, share, whole
from sgmc._run.run import Absent

from . import arviz, plots, reported
from .diagnostics import bias_check, checks
from .estimates import Estimates
from .loo import check_run, cross_validate
from .loo_result import Loo
from .names import Names, coordinates, listed, members_of, named_places, unknown
from .prediction import Predictor
from .result import GIVE_TARGET, Result
from .summary import Summary, header, of_parameters, only_rows


def _field(name: str) -> Any:
    """An attribute of a trace, which is that of its result."""
    return property(
        lambda self: getattr(self._result, name),
        lambda self, value: setattr(self._result, name, value),
    )


class Trace:
    """Draws, with what is needed to judge and use them. `sample`, `load` and `resume` make these.

    trace["name"] gives one parameter's draws, shaped (chains, draws) and then as it is itself.
    If parameters are nested, a subtree's name gives a tree of those. trace[...] gives them all.
    trace[chains, draws] gives a smaller trace: trace[:, 500::2] drops 500 draws a chain and thins
    the rest, and trace[[0, 2], :] keeps two chains.

    draws
        Shaped (chains, draws, dim), in the caller's units. For a PyMC model the last axis has the
        values of its variables, which may be more than `dim`.
    names
        One for each of those columns.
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

    draws: Array = _field("reported")
    names: tuple[str, ...] = _field("reported_names")
    stats: dict[str, Array] = _field("stats")
    settings: dict[str, Any] = _field("settings")
    warnings: list[str] = _field("warnings")
    _summary: Summary | None = None  # which a pickle brought
    __iter__ = None

    def __init__(self, result: Result, /) -> None:
        self._result = result

    @overload
    def __getitem__(self, key: str | EllipsisType) -> Any: ...
    @overload
    def __getitem__(self, key: tuple[Any, slice]) -> Self: ...
    def __getitem__(self, key: object) -> Any:
        result = self._result
        if result.density.report and (key is ... or isinstance(key, str)):
            return reported.by_name(result, key)
        if key is ...:
            return result.subtree(None)
        if isinstance(key, str):
            return result.subtree(key) if result.has_subtree(key) else result.parameter(key)
        if isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], slice):
            return type(self)(result.part(*key))
        raise TypeError(
            "Index a trace by one parameter's name, or by chains and then draws, as in "
            "trace[:, 500::2] or trace[[0, 2], :]. Its numbers are in trace.draws."
        )

    def __contains__(self, name: str) -> bool:
        result = self._result
        if report := result.density.report:
            return reported.variable_of(report, name) is not None
        is_shaped = name in (result.density.shapes or ()) or result.has_subtree(name)
        return is_shaped or name in self.names

    def __repr__(self) -> str:
        chains, draws, _ = self.draws.shape
        sampler = self.settings["sampler"]
        return f"<Trace: {chains:,} x {draws:,} {sampler} draws of {listing(self.names)}>"

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy keeps the target."""
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self), _result=copy(self._result))
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """The target is shared, since no trace changes it, and it may be code or a file."""
        twin = memo[id(self)] = copy(self)
        for name in ("draws", "names", "stats", "settings", "warnings", *self._added()):
            setattr(twin, name, deepcopy(getattr(self, name), memo))
        return twin

    def __reduce__(self) -> tuple[object, ...]:
        state = {name: getattr(self, name) for name in self._added()}
        # The draws must not be lost to data that can no longer be read, such as a closed file.
        with suppress(Exception):
            self._result.identify()
        # A model's own summary reads the data, so it is made beforehand.
        reads_data = self._result.has_target and "summary" in self._result.density.special
        with suppress(Exception):
            state["_summary"] = self.summary() if reads_data else self._summary
        return _unpickle, (self._result.portable(),), state

    @property
    def weights(self) -> Array:
        """Each draw's share of its chain: its step size, over the sum of them."""
        return self._result.weights

    def mean(self, function: Callable[[Array], Any] | None = None) -> Array:
        """The step-weighted mean of each parameter, or of a function of the draws.

        The function gets one chain's (draws, dim), and returns a value or an array for each draw:
        trace.mean(lambda x: x[:, 1] > 0) is a posterior probability.
        """
        if function is None:
            return reported.shown(self._result).average(self._matched)
        weights, total = self.weights, 0
        for chain in range(len(self.draws)):
            (draws,) = self._matched(self.draws[chain : chain + 1], chain)
            total += np.tensordot(weights, to_host(function(draws)), 1)
        return np.divide(total, len(self.draws))

    def sd(self) -> Array:
        """The step-weighted standard deviation of each parameter."""
        mean = self.mean()
        result = reported.shown(self._result)
        return np.sqrt(result.average(lambda x: (self._matched(x) - mean) ** 2))

    def summary(self, interval: float = 0.9, *, names: Names = None) -> Summary:
        """A table of estimates, under a note of the model and the settings. Print it.

        The columns are "mean", "sd", the ends of the central `interval` ("5%" and "95%"), "mcse"
        and "mcse_sd" (the Monte Carlo errors of the mean and the sd), "ess_bulk", "ess_tail" and
        "r_hat". Take one with summary["sd"], or all with summary.to_pandas().

        `names` picks the rows, and all of them are printed. The name of a factor, or of a shaped
        parameter, stands for all its coordinates. Without it, a table of over 60 rows is printed
        short, with any that have mixed badly.
        """
        interval, result = share("interval", interval), self._result
        if result.density.report:
            with np.errstate(all="ignore"):  # a derived variable need not be finite
                return Trace(reported.for_summary(result, names)).summary(interval, names=names)
        is_whole = not (listed(names) or result.density.axes)
        places = [] if is_whole else _in_order(named_places(result.density, listed(names)))
        at = np.array(places) if places else np.arange(len(self.names))
        mean, sd = self.mean()[at], self.sd()[at]
        estimates = Estimates(*self._matched_columns(at), self.weights, mean, sd, interval)
        if not places:
            return of_parameters(result, estimates)
        chosen = tuple(self.names[j] for j in places)
        return Summary(chosen, dict(estimates), header(result), list(self.warnings))

    def check_bias(self) -> BiasReport:
        """Test the draws against fresh gradients, which shows a bias that all chains share.

        The report has `biased`, a `variance_factor` that should be 1 and a `mean_shift`, in sds,
        that should be 0, with their Monte Carlo errors `variance_error` and `mean_error`.
        Only on a Gaussian are the factor and the shift the errors of the variance and the mean.
        """
        self._result.need_posterior("The bias check")
        return bias_check.check_bias(self._result)

    def sampling_threshold(self, ess: float = 1000) -> bias_check.Threshold:
        """When sampling began, and the steps still needed for an effective sample size of `ess`.

        For SGLD and SGHMC. The result has each draw's `alpha`, the ratio of the gradient's noise
        to the injected noise; the draw that sampling `began` at; the `ess` since; and `more_steps`.
        """
        self._result.need_posterior("The sampling threshold")
        return bias_check.sampling_threshold(self._result, ess)

    def stein_discrepancy(self, points: int = 1000) -> float:
        """Kernel Stein discrepancy of evenly spaced draws, in whitened coordinates.

        Lower is better, between runs on one target with as many points. It takes time in
        proportion to the square of `points`.
        """
        self._result.need_posterior("The Stein discrepancy")
        return bias_check.stein_discrepancy(self._result, points)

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
        return self._predictor(new, offset).predict(kind, seed, interval, per_draw=per_draw)

    def entropy(self, new: Any = None, *, offset: Any = None) -> Array:
        """The entropy, in nats, of each row's class probabilities, as `predict` gives them."""
        return self._predictor(new, offset).entropy()

    def log_predictive_density(self, new: Any, y: Any = None, *, offset: Any = None) -> Array:
        """The log predictive density of each held-out row. A formula finds `y` in the table."""
        return self._predictor(new, offset).log_density(y)

    def loo(self, rows: int | str | None = None) -> Loo:
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling. Print it.

        The result has `elpd`, its `se`, `p_loo`, and `pointwise` values with their `pareto_k`. To
        compare two models of one table, subtract one's result from the other's.

        rows
            How many rows to smooth, or "all". By default a table of over 1,000 rows gives a
            subsample of 300, and the result has its `subsampling_se`.
        """
        check_run(self._result)
        return cross_validate(self._predictor(None, None), rows)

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
        The groups of a trace from `sample_prior` are "prior" and "prior_predictive".
        """
        if log_likelihood:
            self._result.need_posterior("ArviZ's log likelihood")
        result = self._result.replaced(draws=self._matched(self._result.draws))
        groups = {"log_likelihood": log_likelihood, "posterior_predictive": posterior_predictive}
        return arviz.to_arviz(result, [name for name in groups if groups[name]], seed)

    def plot_traces(self, names: Names = None, *, ax: Any = None) -> Any:
        """A matplotlib figure of each chain's path, for the named parameters or the first twelve.

        The name of a factor, or of a shaped parameter, stands for its first twelve coordinates.
        `ax` gives your own Axes, or an array with one for each panel.
        """
        return plots.traces(reported.shown(self._result, names), names, ax)

    def plot_marginals(self, names: Names = None, *, ax: Any = None) -> Any:
        """A figure of histograms. `names` and `ax` are as for `plot_traces`."""
        return plots.marginals(reported.shown(self._result, names), names, ax)

    def plot_pairs(self, names: Names = None, *, ax: Any = None) -> Any:
        """A figure of scatter plots, of the named parameters or the first five.

        `ax` is a square array of Axes, or for two parameters a single one.
        """
        return plots.pairs(reported.shown(self._result, names), names, ax)

    def plot_schedule(self, *, ax: Any = None) -> Any:
        """A figure of the step size by draw, then any varying temperature and sampling threshold.

        `ax` gives your own Axes, for as many of those panels as it holds.
        """
        self._result.need_posterior("A plot of the schedule")
        return plots.schedule(self._result, ax)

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
        row, n_rows = whole("row", row, 0), predictor.rows.X.shape[0]
        if row >= n_rows:
            raise ValueError(f"row is {row}, but new has only {n_rows} rows.")
        predictor.rows.keep_only(slice(row, row + 1))
        return plots.prediction(self._result, predictor, kind, seed, ax)

    def _problems(self) -> list[str]:
        return checks.diagnose(self._result)

    def _matched(self, draws: Array, first_chain: int = 0) -> Array:
        """Some draws of consecutive chains, with each coordinate meaning the same in all."""
        if "mean" in self._result.density.special:
            self._result.need_target("Combining the chains of this model")
        return draws

    def _matched_columns(self, columns: Array) -> tuple[Array, Array]:
        """Draws that hold those coordinates as `_matched` would, and the columns where they do."""
        return self.draws, columns

    def _named_rows(self, own: Summary, interval: float, names: Names) -> Summary:
        """For a model with a summary of its own: the rows that are named, of that or of the table
        of its parameters."""
        if not (wanted := listed(names)):
            return own
        others = [name for name in wanted if not members_of(name, own.names)]
        if not others:
            return only_rows(own, _in_order(coordinates(wanted, own.names)))
        if strange := [name for name in others if name not in self]:
            raise unknown(strange[0], [*own.names, *(self._result.density.shapes or ())])
        if rows := [name for name in wanted if name not in others and name not in self]:
            raise ValueError(
                f"The row {listing(rows)} is of another table than {listing(others)}. Ask for them "
                "in two summaries."
            )
        return Trace.summary(self, interval, names=wanted)

    def _predictor(self, new: object, offset: object) -> Predictor:
        return Predictor.of(self._result, new, offset)

    def _added(self) -> list[str]:
        """The attributes that the caller has added."""
        return [name for name in vars(self) if not name.startswith("_")]


class BareTrace(Trace):
    """Of a run without its target, which lacks the methods that only its model has."""

    def summary(self, interval: float = 0.9, *, names: Names = None) -> Summary:
        """As for any trace. A pickled network's is kept only for the default interval."""
        if self._summary is not None:
            if interval != 0.9:
                self._result.need_target("This model's summary with another interval")
            return self._named_rows(self._summary, interval, names)
        if "summary" not in self._result.density.special:
            return Trace.summary(self, interval, names=names)
        # A table of a network's weights, or of topics that each chain numbers anew, would mislead.
        share("interval", interval)
        if listed(names):
            self._result.need_target("Picking rows of this model's summary")
        hint = "For this model's estimates, open the run with sgmc.load(path, target)."
        columns = {"mean": np.empty(0), "sd": np.empty(0)}
        return Summary((), columns, header(self._result, hint), list(self.warnings))

    def __getattr__(self, name: str) -> NoReturn:
        hint = f"A model's own methods need the target. {GIVE_TARGET}"
        raise AttributeError(f"This trace has no attribute {name!r}. {hint}")


class HasOwnTrace(Density):
    """A model whose runs have their own summary, checks or methods."""

    trace_class: type[Trace]
    pickled_trace_class: type[BareTrace] = BareTrace


def _in_order(groups: Iterable[Iterable[int]]) -> list[int]:
    """Their places, each once."""
    return list(dict.fromkeys(j for group in groups for j in group))


def trace_of(result: Result) -> Trace:
    density = result.density
    if not isinstance(density, Absent):
        return (density.trace_class if isinstance(density, HasOwnTrace) else Trace)(result)
    model = density.model_without_rows
    return (model.pickled_trace_class if isinstance(model, HasOwnTrace) else BareTrace)(result)


def result_of(trace: Trace) -> Result:
    return trace._result


def _unpickle(result: Result) -> Trace:
    # Away from its folder, a stored run's trace is one in memory.
    if result.folder and not Path(result.folder, "manifest.json").exists():
        result.folder = None
    return trace_of(result)
