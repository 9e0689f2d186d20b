"""Handing a trace to ArviZ."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sgmc._core.parameters import split
from sgmc._core.validation import Array, optional, require_memory
from sgmc._models.custom.model_density import ModelDensity
from sgmc._models.glm.density import GLMDensity
from sgmc._models.mlp.density import MLPDensity

from .slicing import BY_DRAW

if TYPE_CHECKING:
    from .trace import Trace

AXES = ("chain", "draw")


def to_arviz(trace: "Trace", log_likelihood: bool, predictive: bool, seed: Any) -> Any:
    arviz, xarray = optional("arviz", "arviz"), optional("xarray", "arviz")
    shape = trace.draws.shape[:2]
    groups: dict[str, Any] = {
        "posterior": dict(_parameters(trace)),
        "sample_stats": {
            name: (AXES, np.broadcast_to(trace.stats[name], shape)) for name in BY_DRAW
        },
    }
    if log_likelihood or predictive:
        for group, values in _by_row(trace, log_likelihood, predictive, seed).items():
            each = (*AXES, "row") if values.ndim > 1 else ("row",)
            groups[group] = {"y": (each, values.reshape(*shape[: len(each) - 1], -1))}
    attrs = {"inference_library": "sgmc", "sampler": trace.settings["sampler"]}
    datasets = {group: xarray.Dataset(data, attrs=attrs) for group, data in groups.items()}
    tree = xarray.DataTree.from_dict(
        {
            group: data.assign_coords({axis: np.arange(n) for axis, n in data.sizes.items()})
            for group, data in datasets.items()
        }
    )
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree


def _parameters(trace: "Trace") -> Any:
    shapes = trace._shapes or dict.fromkeys(trace.names, ())
    for name, values in split(shapes, trace._comparable()).items():
        # A tree reads "/" as a path, so it becomes the division slash, which looks the same.
        label = name.replace("/", "\u2215") + "_" * (name in AXES)
        yield label, ((*AXES, *(f"{label}_dim_{k}" for k in range(values.ndim - 2))), values)


def _by_row(trace: "Trace", log_likelihood: bool, predictive: bool, seed: Any) -> dict[str, Array]:
    """Groups shaped (chains * draws, rows), and the observed responses."""
    model, draws = trace._result.density, trace.draws[..., 0].size
    trace._need_target("Giving values for each row")
    if not isinstance(model, GLMDensity | MLPDensity | ModelDensity):
        raise TypeError("Only a GLM, an MLP or a Model has values for each row of its data.")
    require_memory(
        8.0 * draws * model.n_rows * (bool(log_likelihood) + bool(predictive)),
        f"Values for {model.n_rows:,} rows under each of {draws:,} draws",
        "Thin the trace first, as in trace[:, ::10].to_arviz(...).",
    )
    if isinstance(model, ModelDensity):
        if predictive or not model.likelihood.has_values:
            raise ValueError(
                "A Model cannot simulate responses, and has a log_likelihood only if given one."
            )
        return {"log_likelihood": _own_log_likelihood(model, trace.draws.reshape(draws, -1))}
    predictor = trace._predictor(None, None)
    y = predictor.rows.responses()
    y = y[:, 0] if predictor.rows.has_trials else y
    groups = {"observed_data": y if predictor.family.response == "real" else y.astype(int)}
    if log_likelihood:
        groups["log_likelihood"] = predictor.log_likelihood()
    if predictive:
        groups["posterior_predictive"] = np.asarray(predictor.predict("response", None, True, seed))
    return groups


def _own_log_likelihood(model: ModelDensity, points: Array) -> Array:
    def of_block(batch: Any) -> list[Array]:
        return [np.stack([model.likelihood.values(x, batch) for x in points.astype(float)])]

    return np.concatenate(model.fold(of_block), axis=1)
