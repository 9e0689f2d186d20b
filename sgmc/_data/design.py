"""Design matrices: from the caller's data to a C-ordered array, CSR matrix or Chunked of floats."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sgmc._core.device import as_cupy, on_device, to_device
from sgmc._core.validation import Array, listing

from .chunked import add, fold, is_large, load, wrap
from .matrices import check_matrix, chunked_columns, chunked_matrix, float_type
from .tables import check_aligned, has_mask, named_columns, read_column


class Rows(NamedTuple):
    """A regression's data, or a block of it."""

    X: Any
    y: Array
    offset: Array | None
    weights: Array | None

    def take(self, rows: slice | Array) -> "Rows":
        return Rows(*(None if part is None else part[rows] for part in self))  # type: ignore[arg-type]

    def fold(
        self,
        function: Callable[["Rows", int], Any],
        per_row: int = 0,
        mapper: Any = map,
        combine: Callable[[Any, Any], Any] = add,
    ) -> Any:
        """A full pass: the sum of function(block, number of its first row). See chunked.fold."""
        size = block_rows(self.X, per_row)
        return fold(lambda block, first: function(Rows(*block), first), self, size, mapper, combine)


def is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def blocks(X: Any, per_row: int = 0) -> Iterator[slice]:
    size = block_rows(X, per_row)
    return (slice(start, start + size) for start in range(0, X.shape[0], size))


def block_rows(X: Any, per_row: int = 0) -> int:
    """How many rows fit the cache, along with `per_row` numbers of working space a row."""
    width = X.nnz // max(1, X.shape[0]) if is_sparse(X) else X.shape[1]
    size = int(np.clip(2**17 // (1 + width + per_row), 1024, 8192))
    size = max(1, min(size, 2**22 // (1 + per_row)))
    if on_device(X):
        # There a block need only be small beside the data, and long enough to fill the GPU.
        size = max(1, 2**24 // (8 + width + per_row))
    return size


def read_design(
    X: Any, label: str, wanted: Sequence[str] | None = None
) -> tuple[Any, list[str] | None]:
    """The matrix, and its column names if it has any. Data in the right form is not copied,
    and an array in a file that is too large to load, or on a cluster, is not read.

    `wanted` picks and orders named columns.
    """
    if "cupyx.scipy.sparse" in sys.modules and sys.modules["cupyx.scipy.sparse"].issparse(X):
        X = X.get()
    if on_device(X):
        return _read_device_design(as_cupy(X), label), None
    if is_sparse(X):
        matrix = sys.modules["scipy.sparse"].csr_array(X, dtype=float_type([X.dtype]))
        matrix.check_format()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix, None
    large = wrap(X) if is_large(X) else None
    X = X if large else load(X)
    columns = dict.fromkeys(large.dtype.names) if large and large.dtype.names else named_columns(X)
    if columns is not None:
        if absent := [name for name in wanted or () if name not in columns]:
            raise ValueError(f"{label} lacks the column {listing(absent)}, which the model uses.")
        names = list(wanted or columns)
        if large:
            return chunked_matrix(large, label, names), names
        labelled = {f"Column {name!r} of {label}": columns[name] for name in names}
        return (chunked_columns if is_large(*labelled.values()) else _assemble)(labelled), names
    if large:
        return chunked_matrix(large, label), None
    try:
        array = X if has_mask(X) else np.asarray(X)
    except ValueError:
        raise ValueError(f"The rows of {label} differ in length.") from None
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2:
        raise ValueError(f"{label} must have rows and columns, but has shape {array.shape}.")
    if array.dtype.kind in "biuf" and not (has_mask(array) and np.ma.is_masked(array)):
        return np.require(np.asarray(array), float_type([array.dtype]), ["C", "A"]), None
    return _assemble({f"Column {j} of {label}": column for j, column in enumerate(array.T)}), None


def _read_device_design(array: Any, label: str) -> Any:
    check_matrix(array, label)
    return to_device(array[:, None] if array.ndim == 1 else array, float_type([array.dtype]))


def _assemble(columns: dict[str, Any]) -> Array:
    values = {label: read_column(label, load(data)).numbers() for label, data in columns.items()}
    n_rows = len(next(iter(values.values()), ()))
    check_aligned(n_rows, **columns)
    matrix: Array = np.empty((n_rows, len(values)), float_type([v.dtype for v in values.values()]))
    for rows in blocks(matrix):
        for j, column in enumerate(values.values()):
            matrix[rows, j] = column[rows]
    return matrix
