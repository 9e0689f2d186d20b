"""A Model with its data and its parameters read, and the abilities that it offers to a run."""

from typing import Any

import numpy as np

from sgmc._adapt.abilities import SMALL_WORK, HasControlVariate, HasLaplace
from sgmc._adapt.curvature import LaplaceFit
from sgmc._adapt.optimisation import NEAR
from sgmc._adapt.walls import Walls
from sgmc._core.device import on_device
from sgmc._core.metric import Metric
from sgmc._core.minibatch import Minibatch, Weighting, needs_mode
from sgmc._core.parameters import check_dim, check_names, coordinate_names, read_bounds, read_shapes
from sgmc._core.priors import Kind
from sgmc._core.validation import Array, Mapper, whole
from sgmc._results.prediction import HasRowValues
from sgmc._results.result import Result

from . import checks, mode, records
from .checks import HasUnknownSupport
from .convention import Convention
from .posterior import Posterior


class ModelDensity(Posterior, HasLaplace, HasControlVariate, HasUnknownSupport, HasRowValues):
    def __init__(
        self, data: object, dim: object, parameters: object, bounds: object, names: Any
    ) -> None:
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

    def cuda_binding(self) -> type:
        from .cuda import PosteriorBinding

        return PosteriorBinding

    def check_start(self, start: Array, thorough: bool) -> None:
        checks.check_start(self, start, thorough=thorough)

    @property
    def has_kinked_prior(self) -> bool:
        return any(prior.kind == Kind.LAPLACE for _, prior in self.prior.terms)

    def laplace(self, mapper: Mapper, tolerance: float = NEAR) -> LaplaceFit | None:
        return mode.search(self, None, tolerance)

    def laplace_for_tuning(
        self, mapper: Mapper, minibatch: Minibatch | int | None, starts: Array | None
    ) -> LaplaceFit | None:
        # The caller's likelihood may have any shape. Where all the data is cheap, assume none.
        if minibatch is None and self.work(None) <= SMALL_WORK:
            mode.check_proper(self, starts)
            return None
        return mode.search(self, starts, NEAR, only_if_alone=not needs_mode(minibatch))

    def walls(self, metric: Metric, temperature: float, mapper: Mapper) -> Walls:
        return mode.find_walls(self, metric, temperature)

    def row_probabilities(self, weighting: Weighting, mapper: Mapper) -> tuple[Array, Array | None]:
        return mode.row_probabilities(self, weighting)

    def diagnose(self, result: Result) -> list[str]:
        return checks.prior_conflicts(self, result)

    def arviz_groups(self, result: Result, wanted: list[str], seed: object) -> dict[str, Array]:
        if "posterior_predictive" in wanted or not self.likelihood.has_values:
            raise ValueError(
                "A Model cannot simulate responses, and has a log_likelihood only if given one."
            )
        points = result.draws.reshape(-1, self.dim).astype(float)
        # A sum of lists joins them.
        blocks = self.fold(
            lambda batch: [np.stack([self.likelihood.values(x, batch) for x in points])]
        )
        return {"log_likelihood": np.concatenate(blocks, axis=1)}
