"""Plots of a trace. Each returns its matplotlib Figure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..targets.absent import Absent
from ..targets.parameters import spans
from ..validation import Array, optional

if TYPE_CHECKING:
    from .trace import Trace

Names = str | Sequence[str] | None
MOST_CHAINS = 8
MOST_POINTS = 4000


def traces(trace: "Trace", names: Names) -> Any:
    names = _chosen(trace, names, 12)
    figure, axes = _figure(len(names), 1, 9, 1.5, sharex=True)
    every = -(-trace.draws.shape[1] // MOST_POINTS)
    at = np.arange(0, trace.draws.shape[1], every)
    for axis, name in zip(axes.flat, names, strict=True):
        axis.plot(at, trace[name][:MOST_CHAINS, ::every].T, linewidth=0.6, alpha=0.8)
        axis.set_title(name, loc="left", fontsize="medium", parse_math=False)
    axes[-1, 0].set_xlabel("draw")
    return figure


def marginals(trace: "Trace", names: Names) -> Any:
    names = _chosen(trace, names, 12)
    columns = min(4, len(names))
    figure, axes = _figure(-(-len(names) // columns), columns, 3, 2.3)
    for axis, name in zip(axes.flat, names, strict=False):
        _histogram(axis, trace, trace[name])
        axis.set_xlabel(name, parse_math=False)
    for axis in axes.flat[len(names) :]:
        axis.remove()
    return figure


def pairs(trace: "Trace", names: Names) -> Any:
    names = _chosen(trace, names, 5)
    figure, axes = _figure(len(names), len(names), 2.2, 2.2, sharex="col")
    places = trace._places(max(1, MOST_POINTS // min(MOST_CHAINS, len(trace.draws))))
    for (row, column), axis in np.ndenumerate(axes):
        if column > row:
            axis.remove()
            continue
        if column == row:
            _histogram(axis, trace, trace[names[row]])
        else:
            x, y = (trace[names[k]][:MOST_CHAINS, places].ravel() for k in (column, row))
            axis.scatter(x, y, s=3, alpha=0.25, linewidths=0)
            axis.tick_params(labelleft=column == 0)
        if row == len(names) - 1:
            axis.set_xlabel(names[column], parse_math=False)
        if column == 0 and row:
            axis.set_ylabel(names[row], parse_math=False)
    return figure


def schedule(trace: "Trace") -> Any:
    """With the sampling threshold, where gradients are noisy and the sampler has one."""
    origin = trace._origin
    panels = {"step size": trace.stats["step_size"]}
    if np.ptp(trace.stats["temperature"]):
        panels["temperature"] = trace.stats["temperature"]
    noisy = origin.plan.batches or origin.target._gradient_noise
    noisy = noisy and not isinstance(origin.target, Absent)
    if noisy and trace.settings["sampler"] != "HMC" and trace.stats["temperature"].any():
        panels["sampling threshold"] = trace.sampling_threshold().alpha
    figure, axes = _figure(len(panels), 1, 7, 2.4, sharex=True)
    for axis, (label, values) in zip(axes.flat, panels.items(), strict=True):
        axis.plot(values)
        axis.set(ylabel=label, yscale="linear" if label == "temperature" else "log")
        if label == "sampling threshold":
            axis.axhline(0.1, color="grey", linestyle="--", label="sampling below this line")
            axis.legend(frameon=False)
    axes[-1, 0].set_xlabel("draw")
    return figure


def prediction(trace: "Trace", values: Array, label: str, classes: list[Any]) -> Any:
    """`values` has one for each draw, or for softmax a column for each of the last classes."""
    figure, axes = _figure(1, 1, 6, 3.5)
    if values.ndim == 1:
        _histogram(axes[0, 0], trace, values)
    else:
        for column, name in zip(values.T, classes[-values.shape[1] :], strict=True):
            _histogram(axes[0, 0], trace, column, label=str(name).replace("$", r"\$"))
        axes[0, 0].legend(frameon=False)
    axes[0, 0].set_xlabel(label, parse_math=False)
    return figure


def _chosen(trace: "Trace", names: Names, most: int) -> list[str]:
    """A parameter with a shape stands for its first `most` coordinates."""
    chosen, places = [], spans(trace._shapes or {})
    for name in [names] if isinstance(names, str) else names or trace.names[:most]:
        trace[name]  # refuse an unknown name before a figure is opened
        chosen += list(trace.names[places[name]][:most]) if name in places else [name]
    return chosen


def _figure(
    rows: int, columns: int, width: float, height: float, **options: Any
) -> tuple[Any, Any]:
    pyplot = optional("matplotlib.pyplot", "plot")
    size = (columns * width, rows * height + 0.4)
    figure, axes = pyplot.subplots(
        rows, columns, figsize=size, squeeze=False, layout="constrained", **options
    )
    for axis in axes.flat:
        axis.spines[["top", "right"]].set_visible(False)
        axis.ticklabel_format(scilimits=(-2, 5))
    return figure, axes


def _histogram(axis: Any, trace: "Trace", values: Array, label: str | None = None) -> None:
    weights = np.tile(trace.weights, len(trace.draws))
    bins: Any = 50
    if values.dtype.kind == "i" and np.ptp(values) < 100:
        bins = np.arange(values.min() - 0.5, values.max() + 1)
    axis.hist(values.ravel(), bins, weights=weights, density=True, alpha=0.75, label=label)
    axis.set_yticks([])
    axis.spines["left"].set_visible(False)
    axis.locator_params(axis="x", nbins=4)
