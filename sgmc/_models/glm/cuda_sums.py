"""What several kernels that share a regression's gradient have in common, whatever X is.

cuda_products.py or cuda_scatter.py fills in the `Sums` of glm_sums.cuh. A last kernel then adds the
prior and any control variate, with each point's coordinates spread over the GPU.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from sgmc._core import DeviceArray
from sgmc._core.device import cupy
from sgmc._engine.backends.cuda.arguments import Request, Struct
from sgmc._engine.backends.cuda.coupling import ByCublas, by_kernels
from sgmc._engine.backends.cuda.kernels import Estimates, Launch, Variant
from sgmc._engine.backends.cuda.layout import Layout

ROW_SUMS = 3  # as in glm_sums.cuh


def n_coefficients(model: Struct) -> int:
    return model["predictors"] * model["X"]["columns"]


def empty_estimates(request: Request, by_coordinate: Layout) -> Estimates:
    points, empty = request.points, cupy().empty
    density = empty((len(points), by_coordinate.parts), float) if request.with_density else None
    return Estimates(empty((len(points), 1, by_coordinate.dim), points.dtype), density)


class Sums:
    """The first kernel has `parts` blocks for each point.

    The totals are `copies` in float64, or else in fixed point with each column's `factors`.
    """

    def __init__(
        self,
        model: Struct,
        request: Request,
        estimates: Estimates,
        by_coordinate: Layout,
        parts: int,
        *,
        copies: int = 0,
        factors: DeviceArray | None = None,
    ) -> None:
        points, empty, expansion = request.points, cupy().empty, model["expansion"]
        shape, self._dtype = (len(points), n_coefficients(model)), points.dtype.type
        prior, self._by_prior = _coupling(model["prior"]["coupling"], len(points), parts)
        hessian, self._by_hessian = _coupling(expansion and expansion["hessian"], shape[0], parts)
        self.struct = {
            "prior": prior,
            "hessian": hessian,
            "parts": parts,
            "of_rows": empty((len(points), ROW_SUMS, parts), float),
            "copies": copies,
            "floating": empty((copies, *shape), float) if copies else None,
            "fixed": None if copies else empty(shape, np.uint64),
            "factors": factors,
        }
        self._structs = {"request": request.struct(*estimates), "model": model, "sums": self.struct}
        self._close = self.launch("glm_close", by_coordinate)

    def launch(self, kernel: str, layout: Layout) -> Launch:
        return Launch(Variant(kernel, self._dtype), layout, **self._structs)

    def close(self) -> None:
        self._close(self._by_prior and self._by_prior(), self._by_hessian and self._by_hessian())


def _coupling(
    linear: Struct | None, points: int, parts: int
) -> tuple[Struct | None, Callable[[], DeviceArray] | None]:
    """The kernels' struct for a map's part off its diagonal, and any work left to cuBLAS."""
    if not linear or linear["right"] is None:
        return None, None
    if struct := by_kernels(linear, points, parts):
        return struct, None
    vectors = cupy().empty((points, linear["right"].shape[1]), linear["right"].dtype)
    struct = {"rank": 0, "left": None, "inner": None, "vectors": vectors}
    return struct, partial(ByCublas(linear), vectors)
