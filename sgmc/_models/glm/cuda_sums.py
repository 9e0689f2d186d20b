"""What comes before and after the rows, where several kernels share a regression's gradient.

These kernels spread each point's coordinates over the GPU. Between them, cuda_products.py or
cuda_scatter.py fills in the `Sums` of glm_sums.cuh.
"""

import numpy as np

from sgmc._core import DeviceArray
from sgmc._core.device import cupy
from sgmc._engine.backends.cuda.arguments import Request, Struct
from sgmc._engine.backends.cuda.kernels import Estimates, Launch, Variant
from sgmc._engine.backends.cuda.layout import Layout
from sgmc._engine.backends.cuda.staged import Coupling

ROW_SUMS = 3  # as in glm_sums.cuh


def n_coefficients(model: Struct) -> int:
    return model["predictors"] * model["X"]["columns"]


def empty_estimates(request: Request, by_coordinate: Layout) -> Estimates:
    points, empty = request.points, cupy().empty
    density = empty((len(points), by_coordinate.parts), float) if request.with_density else None
    return Estimates(empty((len(points), 1, by_coordinate.dim), points.dtype), density)


class Sums:
    """The totals are `copies` in float64, or else in fixed point with each column's `factors`."""

    def __init__(
        self,
        model: Struct,
        request: Request,
        estimates: Estimates,
        by_coordinate: Layout,
        by_row: Layout,
        *,
        copies: int = 0,
        factors: DeviceArray | None = None,
    ) -> None:
        points, empty, expansion = request.points, cupy().empty, model["expansion"]
        shape, self._dtype = (len(points), n_coefficients(model)), points.dtype.type
        self._prior = _off_diagonal(model["prior"]["coupling"])
        self._hessian = _off_diagonal(expansion and expansion["hessian"])
        self._difference = empty(shape, points.dtype) if self._prior else None
        self._move = empty(points.shape, points.dtype) if expansion else None
        self.struct = {
            "difference": self._difference,
            "move": self._move,
            "parts": by_row.parts,
            "of_rows": empty((by_row.blocks, ROW_SUMS), float),
            "copies": copies,
            "floating": empty((copies, *shape), float) if copies else None,
            "fixed": None if copies else empty(shape, np.uint64),
            "factors": factors,
        }
        self._structs = {"request": request.struct(*estimates), "model": model, "sums": self.struct}
        has_work = self._prior or expansion or not copies
        self._open = self.launch("glm_open", by_coordinate) if has_work else None
        self._close = self.launch("glm_close", by_coordinate)

    def launch(self, kernel: str, layout: Layout) -> Launch:
        return Launch(Variant(kernel, self._dtype), layout, **self._structs)

    def open(self) -> None:
        if self._open:
            self._open()

    def close(self) -> None:
        by_prior = self._prior(self._difference) if self._prior else None
        self._close(by_prior, self._hessian(self._move) if self._hessian else None)


def _off_diagonal(linear: Struct | None) -> Coupling | None:
    return Coupling(linear) if linear and linear["right"] is not None else None
