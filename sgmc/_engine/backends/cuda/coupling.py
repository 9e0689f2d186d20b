"""A linear map's part off its diagonal, applied to a vector for each point."""

from sgmc._core import DeviceArray
from sgmc._core.device import cupy, to_device

from .arguments import Struct
from .layout import LAUNCH_BYTES

MOST_RANK = 48  # as in coupling.cuh


def by_kernels(linear: Struct, points: int, parts: int) -> Struct | None:
    """The struct in coupling.cuh, for `parts` blocks to a point, or None if cuBLAS does better.

    The kernels read both factors for each point. cuBLAS reads them once, but takes two launches,
    and each point's vector and its result are written and read.
    """
    left, right = linear["left"], linear["right"]
    rank, size = right.shape
    by_cublas = 2 * right.nbytes + 4 * points * size * right.itemsize + 2 * LAUNCH_BYTES
    if left is None or rank > MOST_RANK or 2 * points * right.nbytes > by_cublas:
        return None
    inner = cupy().empty((points, rank, parts), float)
    return {"rank": rank, "left": to_device(left.T), "inner": inner, "vectors": None}


class ByCublas:
    """The next call overwrites the result."""

    def __init__(self, linear: Struct) -> None:
        self.factors = [linear[name] for name in ("left", "right") if linear[name] is not None]
        self.products: dict[int, list[DeviceArray]] = {}

    def __call__(self, x: DeviceArray) -> DeviceArray:
        if (count := len(x)) not in self.products:
            shapes = [(count, factor.shape[1]) for factor in self.factors]
            self.products[count] = [cupy().empty(shape, x.dtype) for shape in shapes]
        for factor, product in zip(self.factors, self.products[count], strict=True):
            x.dot(factor, product)
            x = product
        return x
