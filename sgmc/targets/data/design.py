"""Design matrices: from the caller's data to a C-ordered array, CSR matrix or Chunked of floats."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...chunked import add, fold, is_large, wrap
from ...device import as_cupy, beside, on_device, to_device, to_host
from ...validation import Array, listing
from .matrices import check_matrix, chunked_columns, chunked_matrix, float_type
from .tables import (
    DROP_OR_FILL,
    check_aligned,
    flagged,
    missing_rows_error,
    named_columns,
    read_column,
)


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
    and a large array in a file or on a cluster is not read.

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
        array = X if np.ma.isMA(X) else np.asarray(X)
    except ValueError:
        raise ValueError(f"The rows of {label} differ in length.") from None
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2:
        raise ValueError(f"{label} must have rows and columns, but has shape {array.shape}.")
    if array.dtype.kind in "biuf" and not np.ma.is_masked(array):
        return np.require(np.asarray(array), float_type([array.dtype]), ["C", "A"]), None
    return _assemble({f"Column {j} of {label}": column for j, column in enumerate(array.T)}), None


def _read_device_design(array: Any, label: str) -> Any:
    check_matrix(array, label)
    return to_device(array[:, None] if array.ndim == 1 else array, float_type([array.dtype]))


def _assemble(columns: dict[str, Any]) -> Array:
    values = {label: read_column(label, data).numbers() for label, data in columns.items()}
    n_rows = len(next(iter(values.values()), ()))
    check_aligned(n_rows, **columns)
    matrix: Array = np.empty((n_rows, len(values)), float_type([v.dtype for v in values.values()]))
    for rows in blocks(matrix):
        for j, column in enumerate(values.values()):
            matrix[rows, j] = column[rows]
    return matrix


class Columns(NamedTuple):
    """Summaries of each column of a design."""

    low: Array
    high: Array
    mean: Array
    sd: Array

    @classmethod
    def of(cls, X: Any, label: str, names: Sequence[str] | None, weights: Any = None) -> "Columns":
        """One pass, which also refuses values that are not finite. Weights count as repeats."""
        with np.errstate(invalid="ignore", over="ignore"):
            summary = (cls._of_sparse if is_sparse(X) else cls._of_dense)(X, weights)
        for j in np.flatnonzero(~np.isfinite(summary.sd))[:1]:
            where = f"Column {repr(names[j]) if names else j} of {label}"
            missing = fold(partial(_not_finite, int(j)), [X], block_rows(X))
            if not missing[0]:
                raise ValueError(f"{where} holds values too large to square. Rescale it.")
            raise missing_rows_error(where, missing, DROP_OR_FILL)
        return summary

    @classmethod
    def _of_dense(cls, X: Any, weights: Any) -> "Columns":
        def of_block(parts: list[Any], _: int) -> tuple[Any, ...]:
            block = parts[0].T.astype(float, order="C")
            given = np.ones(block.shape[1]) if parts[1] is None else parts[1]
            counts = beside(block, given)
            # Sums about one of the rows keep their digits when a column lies far from zero.
            origin = block[:, int(given.argmax())].copy()
            seen = block if given.all() else np.where(counts > 0, block, origin[:, None])
            low, high = seen.min(axis=1), seen.max(axis=1)
            block -= origin[:, None]
            total = np.einsum("ij,j->i", block, counts)
            block *= block
            squares = np.einsum("ij,j->i", block, counts)
            return given.sum(), *map(to_host, (origin, low, high, total, squares))

        def merge(earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
            kept, added = (earlier, later) if earlier[0] else (later, earlier)
            count, origin, low, high, total, squares = kept
            more, other, lower, higher, their_total, their_squares = added
            gap = other - origin
            if more:
                low, high = np.minimum(low, lower), np.maximum(high, higher)
            squares = squares + their_squares + gap * (2 * their_total + more * gap)
            return count + more, origin, low, high, total + their_total + more * gap, squares

        sums = fold(of_block, [X, weights], block_rows(X), combine=merge)
        count, origin, low, high, total, squares = sums
        shift, square = total / count, squares / count
        return cls(low, high, origin + shift, np.sqrt(np.maximum(square - shift**2, 0)))

    @classmethod
    def _of_sparse(cls, X: Any, weights: Any) -> "Columns":
        weights = np.broadcast_to(1.0, X.shape[0]) if weights is None else weights
        width, counts = X.shape[1], np.repeat(weights, np.diff(X.indptr))
        columns, values = X.indices[counts > 0], X.data[counts > 0]
        full = np.bincount(columns, minlength=width) == np.count_nonzero(weights)
        low, high = np.where(full, np.inf, 0), np.where(full, -np.inf, 0)
        np.minimum.at(low, columns, values)
        np.maximum.at(high, columns, values)
        counts = counts / weights.sum()
        mean = np.bincount(X.indices, counts * X.data, width)
        zeros = np.where(full, 0, 1 - np.bincount(X.indices, counts, width))
        squares = np.bincount(X.indices, counts * (X.data - mean[X.indices]) ** 2, width)
        return cls(low, high, mean, np.sqrt(squares + np.maximum(zeros, 0) * mean**2))

    @property
    def intercept(self) -> int | None:
        """The first constant column that is not zero."""
        constant = np.flatnonzero((self.low == self.high) & (self.low != 0))
        return int(constant[0]) if len(constant) else None

    def typical_change(self) -> Array:
        """The gap of a column with two values, else its sd; with no intercept, its size."""
        # Only a column of two values reaches this bound on the variance (Bhatia and Davis).
        two_values = self.sd**2 >= (1 - 1e-6) * (self.high - self.mean) * (self.mean - self.low)
        change = np.where(two_values, self.high - self.low, self.sd)
        if self.intercept is None:
            change = np.maximum(change, np.hypot(self.mean, self.sd))
        return np.where(self.low < self.high, change, np.where(self.low != 0, abs(self.low), 1))


def _not_finite(column: int, parts: list[Any], first: int) -> tuple[int, list[int]]:
    X = parts[0]
    values = X[:, [column]].toarray()[:, 0] if is_sparse(X) else to_host(X[:, column])
    return flagged(~np.isfinite(values), first)
