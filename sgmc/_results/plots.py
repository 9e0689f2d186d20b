"""Plots of a trace. Each returns its matplotlib Figure, and draws on `ax` if that is given."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from sgmc._core import Array
from sgmc._core.extras import optional

from .diagnostics import bias_check
from .names import Names, listed, named_places
from .prediction import Predictor
from .result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CHAINS = 8
MOST_POINTS = 4000


def traces(result: Result, names: Names, ax: Any) -> "Figure":
    names, title = _chosen(result, names, 12)
    axes = axes_for(ax, len(names), 1, (9, 1.5), title, sharex=True)
    every = math.ceil(result.draws.shape[1] / MOST_POINTS)
    at = np.arange(0, result.draws.shape[1], every)
    for axis, name in zip(axes, names, strict=True):
        paths = result.parameter(name)[:MOST_CHAINS, ::every]
        lines = axis.plot(at, paths.T, linewidth=0.6, alpha=0.8)
        axis.set_title(name, loc="left", fontsize="medium", parse_math=False)
    axes[-1].set_xlabel("draw")
    if ax is None and lines[1:]:
        labels = [f"chain {k}" for k in range(len(lines))]
        axes[0].figure.legend(lines, labels, loc="outside lower center", ncols=8, frameon=False)
    return axes[0].figure


def marginals(result: Result, names: Names, ax: Any) -> "Figure":
    names, title = _chosen(result, names, 12)
    axes = axes_for(ax, len(names), min(4, len(names)), (3, 2.3), title)
    for axis, name in zip(axes, names, strict=True):
        _histogram(axis, result, result.parameter(name))
        axis.set_xlabel(name, parse_math=False)
    return axes[0].figure


def pairs(result: Result, names: Names, ax: Any) -> "Figure":
    names, title = _chosen(result, names, 5)
    places = result.places(max(1, MOST_POINTS // min(MOST_CHAINS, len(result.draws))))

    def scatter(axis: Any, *pair: str) -> None:
        x, y = (result.parameter(name)[:MOST_CHAINS, places].ravel() for name in pair)
        axis.scatter(x, y, s=3, alpha=0.25, linewidths=0)

    if len(names) == 2 and ax is not None and np.size(ax) == 1:
        axis = np.ravel(ax)[0]
        scatter(axis, *names)
        axis.set_xlabel(names[0], parse_math=False)
        axis.set_ylabel(names[1], parse_math=False)
        return axis.figure
    axes = axes_for(ax, len(names) ** 2, len(names), (2.2, 2.2), title, sharex="col")
    for (row, column), axis in np.ndenumerate(axes.reshape(len(names), -1)):
        if column > row:
            axis.remove()
            continue
        if column == row:
            _histogram(axis, result, result.parameter(names[row]))
        else:
            scatter(axis, names[column], names[row])
            axis.tick_params(labelleft=column == 0)
        if row == len(names) - 1:
            axis.set_xlabel(names[column], parse_math=False)
        if column == 0 and row:
            axis.set_ylabel(names[row], parse_math=False)
    return axes[0].figure


def schedule(result: Result, ax: Any) -> "Figure":
    """With the sampling threshold, where gradients are noisy and the sampler has one."""
    temperature = result.stats["temperature"]
    panels = {"step size": result.stats["step_size"]}
    if np.ptp(temperature):
        panels["temperature"] = temperature
    noisy = result.plan.batches or result.density.gradient_noise
    if noisy and result.has_target and bias_check.has_threshold(result) and temperature.any():
        panels["sampling threshold"] = bias_check.sampling_threshold(result).alpha
    # How many panels there are is hard to foresee, so fewer axes get the first few.
    count = len(panels) if ax is None else min(np.size(ax), len(panels))
    axes = axes_for(ax, count, 1, (7, 2.4), sharex=True)
    for axis, (label, values) in zip(axes, panels.items(), strict=False):
        axis.plot(values)
        varies = label != "temperature" and np.ptp(values) != 0
        axis.set(ylabel=label, yscale="log" if varies else "linear")
        if label == "sampling threshold":
            below = "sampling below this line"
            axis.axhline(bias_check.SAMPLING, color="grey", linestyle="--", label=below)
            axis.legend(frameon=False)
    axes[-1].set_xlabel("draw")
    return axes[0].figure


def prediction(result: Result, predictor: Predictor, kind: str, seed: object, ax: Any) -> "Figure":
    """A histogram for the predictor's one row, or under softmax for each of its last classes."""
    values = np.asarray(predictor.predict(kind, seed, per_draw=True))[:, 0]
    # Simulated classes are places in this list.
    classes = [] if predictor.rows.has_trials else predictor.model.classes or []
    (axis,) = axes_for(ax, 1, 1, (6, 3.5))
    names = [str(name).replace("$", r"\$") for name in classes]
    if values.ndim == 1:
        _histogram(axis, result, values)
        if names and values.dtype.kind == "i":
            axis.set_xticks(range(len(names)), names)
    else:
        for column, name in zip(values.T, names[-values.shape[1] :], strict=True):
            _histogram(axis, result, column, label=name)
        axis.legend(frameon=False)
    under = ", under the prior" if result.is_prior else ""
    axis.set_xlabel(predictor.label(kind) + under, parse_math=False)
    return axis.figure


def _chosen(result: Result, names: Names, most: int) -> tuple[list[str], str]:
    """The coordinates to show, and a title if some were left out.

    A shaped parameter, or a formula's factor, stands for its first `most` coordinates.
    """
    result.need_draws()
    groups = named_places(result.density, listed(names))
    chosen = [result.names[j] for group in groups for j in group[:most]]
    total = sum(map(len, groups))
    title = f"{len(chosen)} of {total:,} parameters" if len(chosen) < total else ""
    return chosen, f"Prior draws of {title or 'the parameters'}" if result.is_prior else title


def axes_for(
    ax: Any, count: int, columns: int, size: tuple[float, float], title: str = "", **options: Any
) -> Array:
    """`count` of the caller's axes, or else of a new figure's, in a flat array."""
    pyplot = optional("matplotlib.pyplot", "plot")
    if ax is not None:
        given = np.ravel(ax)
        if not all(isinstance(axis, pyplot.Axes) for axis in given):
            raise TypeError("ax must be a matplotlib Axes, or an array of them.")
        if len(given) < count:
            raise ValueError(
                f"This plot has {count} panels, but ax has {len(given)}. Give more axes, or fewer "
                "names."
            )
        return given[:count]
    rows = math.ceil(count / columns)
    inches = (columns * size[0], rows * size[1] + 0.4)
    figure, axes = pyplot.subplots(
        rows, columns, figsize=inches, squeeze=False, layout="constrained", **options
    )
    if title:
        figure.suptitle(title, fontsize="medium", color="grey")
    for axis in axes.flat:
        axis.spines[["top", "right"]].set_visible(False)
        axis.ticklabel_format(scilimits=(-4, 5))
    for axis in axes.flat[count:]:
        axis.remove()
    return axes.ravel()[:count]


def _histogram(axis: Any, result: Result, values: Array, label: str | None = None) -> None:
    weights = np.tile(result.weights, len(result.draws))
    counts = values.dtype.kind == "i" and np.ptp(values) < 100
    bins: Any = np.arange(values.min() - 0.5, values.max() + 1) if counts else 50
    # A derived variable may be infinite in places, or constant but for its rounding.
    is_finite = np.isfinite(values.ravel())
    values, weights = values.ravel()[is_finite], weights[is_finite]
    if len(values) and np.ptp(values) < 1e-13 * abs(values[0]):
        values, bins = np.full_like(values, values[0]), 1
    axis.hist(values, bins, weights=weights, density=True, alpha=0.75, label=label)
    axis.set_yticks([])
    axis.spines["left"].set_visible(False)
    inches = axis.bbox.width / axis.figure.dpi
    axis.locator_params(axis="x", nbins=round(1 + inches), integer=counts)
