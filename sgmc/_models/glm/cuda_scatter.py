"""A wide, sparse regression's gradients, in time and memory that follow the stored entries.

Each point has one vector of totals, which all its rows add to. See glm_scatter.cu.
"""

from dataclasses import replace

import numpy as np

from sgmc._core import Array, DeviceArray
from sgmc._data.design import DeviceCsr
from sgmc._engine.backends.cuda.arguments import Request, Struct
from sgmc._engine.backends.cuda.kernels import Estimates
from sgmc._engine.backends.cuda.layout import Planner

from .cuda_sums import Sums, empty_estimates

ENTRIES_AT_ONCE = 2**22


class Scatter:
    """An Estimator. The planner's `warp_bytes` are those of a warp's tile and its scores."""

    def __init__(
        self, model: Struct, planner: Planner, request: Request, factors: DeviceArray
    ) -> None:
        count = len(request.points)
        by_coordinate, by_row = planner.elementwise(count), planner.over_rows(count)
        # The first launch also clears the totals, which may be far more than a batch has rows.
        by_either = replace(planner, rows=max(planner.rows, planner.dim)).over_rows(count)
        self.estimates = empty_estimates(request, by_coordinate)
        self.sums = Sums(
            model, request, self.estimates, by_coordinate, by_either.parts, factors=factors
        )
        self.measure = self.sums.launch("glm_scatter", by_either)
        self.add = self.sums.launch("glm_scatter", by_row)

    def __call__(self, index: int) -> Estimates:
        self.measure(index, 0)
        self.add(index, 1)
        self.sums.close()
        return self.estimates


def column_factors(X: DeviceCsr) -> Array:
    """1 over the size of each column's largest entry, so that its units cost its total no digits.

    A model's summaries of its columns would not do, since sufficient rows lie outside them.
    """
    largest = np.full(X.shape[1], np.finfo(float).tiny)
    for first in range(0, X.nnz, ENTRIES_AT_ONCE):
        own = slice(first, first + ENTRIES_AT_ONCE)
        np.maximum.at(largest, X.indices[own].get(), np.abs(X.data[own].get(), dtype=float))
    return 1 / largest
