"""A dense regression's gradients on all its rows, as matrix products that many points share.

For each block of rows, cuBLAS gives the linear predictors, a kernel turns them into scores, and
cuBLAS multiplies those by the rows. That product is taken for each short strip of rows apart. The
strips fill the GPU where one tall, thin product would not, and their results are added in float64,
so no float32 sum runs over more rows than a strip has.
"""

from dataclasses import replace
from math import ceil, isqrt
from typing import NamedTuple

from sgmc._core import DeviceArray
from sgmc._core.device import cupy, to_device
from sgmc._engine.backends.cuda.arguments import Request, Struct
from sgmc._engine.backends.cuda.kernels import Estimates, Launch, Variant
from sgmc._engine.backends.cuda.layout import BUFFER_BYTES, LAUNCH_BYTES, MOST_WARPS, WARP, Planner

from .cuda_sums import Sums, empty_estimates, n_coefficients

SHORTEST_STRIP, LONGEST_STRIP = 128, 1024
# About the side of the square of a product that cuBLAS gives to one block of threads.
TILE = 64
# The most entries of X in one product, whose sizes cuBLAS takes in 32 bits.
MOST_ENTRIES = 2**30
# For each block of rows; and besides, for the last strip, the prior and the update.
BLOCK_LAUNCHES, OTHER_LAUNCHES = 4, 3


class Blocking(NamedTuple):
    """A product takes at most this many `points` and `rows`, in strips of `strip` rows."""

    points: int
    rows: int
    strip: int

    @classmethod
    def of(cls, model: Struct, planner: Planner, points: int) -> "Blocking":
        """The predictors, the scores and the strips' products together fit in the buffer."""
        columns, predictors = model["X"]["columns"], model["predictors"]
        tiles = ceil(points * predictors / TILE) * ceil(columns / TILE)
        strips_to_fill, strip = ceil(planner.warps / (MOST_WARPS * tiles)), LONGEST_STRIP
        while strip > SHORTEST_STRIP and planner.rows < strip * strips_to_fill:
            strip //= 2
        fit = max(1, BUFFER_BYTES // (planner.itemsize * predictors * (2 * strip + columns)))
        points = ceil(points / ceil(points / fit))
        strips = max(1, min(fit // points, MOST_ENTRIES // (strip * columns)))
        return cls(points, min(strips * strip, planner.rows), strip)


def products_pay(model: Struct, planner: Planner, points: int) -> bool:
    """Whether they should be quicker than the kernels that read X for each point.

    Both costs are in bytes moved. Those kernels read X once for each predictor of each point, at a
    rate in proportion to the share of the GPU that they fill. The products read it twice for each
    group of points, write and read each predictor and each score, and pay for their launches.
    """
    columns, predictors = model["X"]["columns"], points * model["predictors"]
    column_bytes, layout = planner.rows * planner.itemsize, planner.gradients(points)
    filled = min(1, layout.blocks * layout.threads / (WARP * planner.warps))
    apart = column_bytes * columns * predictors / filled

    blocking = Blocking.of(model, planner, points)
    groups, blocks = ceil(points / blocking.points), ceil(planner.rows / blocking.rows)
    launches = groups * (BLOCK_LAUNCHES * blocks + OTHER_LAUNCHES)
    return column_bytes * (2 * columns * groups + 4 * predictors) + launches * LAUNCH_BYTES < apart


class Products:
    """An Estimator. The planner's `warp_bytes` are those of a warp's scores."""

    def __init__(self, model: Struct, planner: Planner, request: Request) -> None:
        count = len(request.points)
        blocking = Blocking.of(model, planner, count)
        by_coordinate = planner.elementwise(blocking.points)
        self.estimates = gradient, density = empty_estimates(request, by_coordinate)
        self.groups = []
        for first in range(0, count, blocking.points):
            own = slice(first, first + blocking.points)
            some = request._replace(points=request.points[own])
            estimates = Estimates(gradient[own], None if density is None else density[own])
            self.groups.append(Group(model, planner, blocking, some, estimates))

    def __call__(self, index: int) -> Estimates:
        for group in self.groups:
            group.estimate()
        return self.estimates


class Group:
    """Points that share each read of X."""

    def __init__(
        self,
        model: Struct,
        planner: Planner,
        blocking: Blocking,
        request: Request,
        estimates: Estimates,
    ) -> None:
        self.X, self.blocking, points = model["X"]["values"], blocking, request.points
        self.coefficients = points[:, : n_coefficients(model)]
        by_row = replace(planner, rows=blocking.rows).over_rows(len(points))
        by_coordinate = planner.elementwise(blocking.points)._replace(chains=len(points))
        # Few totals would leave few threads to add up many strips, so copies of them share those.
        size = self.coefficients.size
        copies = max(1, min(isqrt(blocking.rows // blocking.strip), planner.warps * WARP // size))
        self.sums = Sums(model, request, estimates, by_coordinate, by_row.parts, copies=copies)
        self.score = self.sums.launch("glm_scores", by_row)
        by_total = replace(planner, dim=copies * size).elementwise(1)
        variant = Variant("glm_strips", points.dtype.type)
        self.add_strips = Launch(variant, by_total, sums=self.sums.struct)

    def estimate(self) -> None:
        beta = to_device(self.coefficients).reshape(-1, self.X.shape[1])
        for first in range(0, len(self.X), self.blocking.rows):
            self._add_block(beta, first)
        self.sums.close()

    def _add_block(self, beta: DeviceArray, first: int) -> None:
        """Its arrays come from CuPy's pool, so all estimators share that memory."""
        X, strip, lines = self.X[first : first + self.blocking.rows], self.blocking.strip, len(beta)
        rows, columns = X.shape
        scores = cupy().empty(lines * rows, X.dtype)
        self.score(first, rows, strip, beta.dot(X.T), scores)

        whole, rest = divmod(rows, strip)
        terms, end = cupy().empty((ceil(rows / strip), lines, columns), X.dtype), rows - rest
        if whole:
            by_strip = scores[: lines * end].reshape(whole, lines, strip)
            cupy().matmul(by_strip, X[:end].reshape(whole, strip, columns), out=terms[:whole])
        if rest:
            scores[lines * end :].reshape(lines, rest).dot(X[end:], out=terms[whole])
        self.add_strips(terms, terms.size, int(first > 0))
