"""A regression with its data on the device, where the tuner's passes then run too."""

from copy import copy
from typing import Any

import numpy as np

from sgmc._core.device import cupy, to_device
from sgmc._data.design import Rows, is_sparse

from .density import GLMDensity


class DeviceCsr:
    """Kernels read its parts. The tuner's passes take blocks of rows, which come out dense."""

    def __init__(self, matrix: Any) -> None:
        self.shape, self.nnz, self._host_indptr = matrix.shape, matrix.nnz, matrix.indptr
        self.data, self.indices = to_device(matrix.data), to_device(matrix.indices, np.int32)
        self.indptr = to_device(matrix.indptr, np.int64)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.data.__dlpack_device__()

    def __getitem__(self, rows: slice) -> Any:
        first, end, _ = rows.indices(self.shape[0])
        low, high = int(self._host_indptr[first]), int(self._host_indptr[end])
        row = np.searchsorted(self.indptr[first + 1 : end + 1], cupy().arange(low, high), "right")
        block = cupy().zeros((end - first, self.shape[1]), self.data.dtype)
        block[row, self.indices[low:high]] = self.data[low:high]
        return block


def move_data(model: GLMDensity) -> GLMDensity:
    """A copy, so that the caller's model holds no device memory that it did not bring."""
    X, *columns = model.rows
    moved = copy(model)
    moved.rows = Rows(DeviceCsr(X) if is_sparse(X) else to_device(X), *map(to_device, columns))
    return moved
