"""Handing a trace to ArviZ."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sgmc._core import Array
from sgmc._core.extras import optional
from sgmc._core.validation import require_memory
from sgmc._engine import Dynamics
from sgmc._run.reports import Group

from . import reported
from .prediction import HasRowValues
from .result import Result

AXES = ("chain", "draw")
# A variable as xarray takes it: the names of its axes, and its values.
Variable = tuple[tuple[str, ...], Array]


def to_arviz(result: Result, wanted: list[str], seed: object) -> Any:
    """`wanted` names the groups that have a value for each row."""
    arviz, xarray = optional("arviz", "arviz"), optional("xarray", "arviz")
    shape = result.draws.shape[:2]
    by_draw = *Dynamics.per_draw, *result.recorded
    stats: dict[str, Variable] = {
        name: (AXES, np.broadcast_to(result.stats[name], shape)) for name in by_draw
    }
    labels: Mapping[str, Sequence[str] | Array]
    if report := result.density.report:
        own = reported.arviz_groups(result, wanted)
        groups = {group: _with_axes(arrays) for group, arrays in own.items() if arrays}
        labels = {_label(axis): values for axis, values in report.labels.items()}
    else:
        parameters, labels = _parameters(result)
        groups = {"posterior": parameters}
    groups["sample_stats"] = stats
    if wanted and not report:
        for group, y in _by_row(result, wanted, seed).items():
            variable = ((*AXES, "row"), y.reshape(*shape, -1)) if y.ndim > 1 else (("row",), y)
            groups[group] = {"y": variable}
    if result.is_prior:
        del groups["sample_stats"]
        groups = {group.replace("posterior", "prior"): data for group, data in groups.items()}
    attrs = {"inference_library": "sgmc", "sampler": result.settings["sampler"]}
    datasets = {group: xarray.Dataset(data, attrs=attrs) for group, data in groups.items()}
    for data in datasets.values():
        data.coords.update({axis: labels.get(axis, np.arange(n)) for axis, n in data.sizes.items()})
    tree = xarray.DataTree.from_dict(datasets)
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree


def _parameters(result: Result) -> tuple[dict[str, Variable], dict[str, list[str]]]:
    """With the labels along any axes that have them."""
    density, variables, labels = result.density, {}, {}
    for name, values in density.parameters.split(result.draws).items():
        axes = [f"{_label(name)}_dim_{k}" for k in range(values.ndim - 2)]
        if axis := density.axes.get(name):
            is_taken = axis in density.parameters.shapes or axis == "row"
            axes = [_label(f"{axis}_level" if is_taken else axis)]
            own = result.names[density.parameters.span(name)]
            labels[axes[0]] = [full[len(name) + 1 : -1] for full in own]
        variables[_label(name)] = (*AXES, *axes), values
    return variables, labels


def _with_axes(group: Group) -> dict[str, Variable]:
    variables = {}
    for name, (variable, values) in group.items():
        axes = [_label(axis or f"{name}_dim_{k}") for k, axis in enumerate(variable.axes)]
        variables[_label(name)] = (*AXES[: values.ndim - len(axes)], *axes), values
    return variables


def _label(name: str) -> str:
    # A tree reads "/" as a path, so it becomes the division slash, which looks the same.
    return f"{name}_" if name in AXES else name.replace("/", "\u2215")


def _by_row(result: Result, wanted: list[str], seed: object) -> dict[str, Array]:
    model, draws = result.density, result.draws[..., 0].size
    result.need_target("Giving values for each row")
    if not isinstance(model, HasRowValues):
        raise TypeError("Only a GLM, an MLP or a Model has values for each row of its data.")
    require_memory(
        8.0 * draws * model.n_rows * len(wanted),
        f"Values for {model.n_rows:,} rows under each of {draws:,} draws",
        "Thin the trace first, as in trace[:, ::10].to_arviz(...).",
    )
    return model.arviz_groups(result, wanted, seed)
