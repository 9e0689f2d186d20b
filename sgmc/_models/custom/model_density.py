"""Posteriors from the caller's own likelihood, prior and data."""

from typing import Any

from sgmc._core.bounds import read_bounds
from sgmc._core.density import check_names
from sgmc._core.device import on_device
from sgmc._core.parameters import check_dim, coordinate_names, read_shapes
from sgmc._core.validation import Array, whole

from . import records
from .convention import Convention
from .model_checks import check_model
from .posterior import Posterior


class ModelDensity(Posterior):
    """It is of use once `assemble` has given it a likelihood and a prior in its `convention`."""

    def __init__(self, data: Any, dim: Any, parameters: Any, bounds: Any, names: Any) -> None:
        if (dim is None) == (parameters is None) or (parameters is not None and names is not None):
            raise ValueError(
                "Model needs either dim, with any names, or parameters, such as "
                "{'mu': (), 'theta': (8,)}."
            )
        if parameters is not None:
            self.shapes = read_shapes(parameters)
            names = coordinate_names(self.shapes)
        self.dim = len(names) if dim is None else check_dim(whole("dim", dim))
        self.names = check_names(names, self.dim)
        self.bounds = read_bounds(bounds, self.names, self.shapes)
        self.data, keys = records.read_data(data)
        self.n_rows, self.on_device = self.data[0].shape[0], any(map(on_device, self.data))
        self.convention = Convention(self.names, self.shapes, self.bounds, keys, len(self.data))

    def check_start(self, start: Array, thorough: bool) -> None:
        check_model(self, start, thorough)
