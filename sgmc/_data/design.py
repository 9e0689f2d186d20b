"""A design matrix's products and summaries, whether it is dense or sparse, and wherever it is."""

import sys
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from sgmc import _native
from sgmc._core import Array, DeviceArray, Mapper
from sgmc._core.device import beside, cupy, on_device, to_device, to_host

from .chunked import add, fold
from .response import BLOCK_ROWS

# An array, a CSR matrix or a Chunked, or on a GPU a CuPy array or a DeviceCsr.
Matrix = Any
Total = TypeVar("Total")

# BLAS spends its time on packing a narrow matrix. On wider ones it beats the compiled sums.
NARROW = 100


class Design:
    """The matrix X, with the operations of glum's tabmat. The formulas here are for dense rows.

    One that is on disk is only read: its products are those of the blocks from `take` or `fold`.
    Results with a value for each row stay beside X, and sums over the rows come to the host.
    """

    # Whether compiled code takes its products, and can take several in one read of the rows.
    is_compiled = False

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, (self.n_rows, self.n_columns) = matrix, matrix.shape

    @property
    def row_entries(self) -> float:
        """How many numbers a block holds for each row."""
        return self.n_columns

    @property
    def row_work(self) -> float:
        """Very roughly, the nanoseconds that a kernel takes over a row's two products."""
        return self.n_columns / 2

    def block_rows(self, per_row: int = 0) -> int:
        """How many rows fit the cache, along with `per_row` numbers of working space a row."""
        size = min(max(2**17 // (1 + int(self.row_entries) + per_row), 1024), 8192)
        return max(1, min(size, 2**22 // (1 + per_row)))

    def pass_rows(self) -> int:
        """The rows of a block that is read only once, and so need not fit the cache."""
        return min(4 * self.block_rows(), 2**14) if self.is_compiled else self.block_rows()

    def blocks(self, per_row: int = 0) -> Iterator[slice]:
        size = self.block_rows(per_row)
        return (slice(start, start + size) for start in range(0, self.n_rows, size))

    def fold(
        self,
        function: Callable[["Design", Array | None, int], Total],
        weights: Array | None = None,
        combine: Callable[..., Any] = add,
    ) -> Total:
        """A full pass: the sum of function(block, its weights, number of its first row)."""

        def of_block(parts: list[Any], first: int) -> Total:
            return function(design_of(parts[0]), parts[1], first)

        return fold(of_block, [self.matrix, weights], self.pass_rows(), combine=combine)

    def take(self, rows: slice | Array) -> "Design":
        return design_of(self.matrix[rows])

    def to_array(self, columns: slice | Array = slice(None)) -> Array:
        """Dense, and on the host."""
        return to_host(self.matrix)[:, columns]

    def squared(self) -> Self:
        """Entry by entry."""
        return type(self)(self.matrix * self.matrix)

    def centred(self, columns: Array, centre: Array) -> "Design":
        """Some columns of dense rows in float64, less their centre."""
        block = np.take(self.matrix, self.beside(columns), axis=1).astype(float, copy=False)
        block -= self.beside(centre)
        return type(self)(block)

    def above(self, columns: Array, low: Array) -> tuple[Array, Array]:
        """The entries of some columns that exceed `low`, by rows: their rows, and their places in
        `columns`. For dense rows."""
        raised = to_host(self.matrix > self.beside(low)).take(columns, axis=1)
        return np.divmod(np.flatnonzero(raised), len(columns))

    def nonzero(self, columns: Array) -> tuple[Array, Array, Array]:
        """The entries of some columns that are not zero, in order of their rows and then of their
        places in `columns`: those rows and places, and the values. All are on the host."""
        block = self.to_array(columns)
        row, place = np.nonzero(block)
        return row, place, block[row, place]

    def densified(self) -> Array:
        """Beside X."""
        return self.matrix

    def beside(self, array: Array) -> Array:
        return beside(self.matrix, array)

    def matmul(self, right: Array) -> Array:
        """X @ right."""
        return self.matrix @ self.beside(right)

    def matvec(self, coefficients: Array) -> Array:
        """X b, for a vector b or for each row b of a matrix."""
        return self.beside(coefficients) @ self.matrix.T

    def rmatvec(self, values: Array) -> Array:
        """X' v, for a vector v or for each row v of a matrix."""
        return to_host(values @ self.matrix)

    def sandwich(self, weights: Array) -> Array:
        """X' diag(weights) X."""
        X = self.matrix
        if not (weights.min() >= 0 or weights.max() <= 0):
            return to_host(X.T @ (X * weights[:, None]))
        rooted = X * np.sqrt(np.abs(weights))[:, None]
        return design_of(rooted).gram() * np.sign(float(weights.sum()))

    def gram(self) -> Array:
        """X' X. NumPy spots a product with the transpose, and does half the work."""
        return to_host(self.matrix.T @ self.matrix)

    def sandwich_rows(self, weights: Array, columns: Array) -> Matrix:
        """The rows of the sandwich for some columns. They are sparse if X is."""
        some = np.take(self.matrix, self.beside(columns), axis=1)
        return to_host((some.T * weights) @ self.matrix)

    def squared_norms(self, lower: Array) -> Array:
        """Of the rows of X @ lower, for a lower triangular matrix."""
        return _row_squares(self.matmul(lower))

    def project(self, coefficients: Array, lower: Array) -> tuple[Array, Array]:
        """X b for a vector b, and those squared norms."""
        return self.matvec(coefficients), self.squared_norms(lower)

    def column_sums(self, weights: Array | None, origin: Array) -> list[Array]:
        """Each column's least and greatest value, and its sum and sum of squares about `origin`."""
        raise NotImplementedError

    def summaries(self, weights: Array | None) -> tuple[Array, Array, Array, Array, float]:
        """Each column's least and greatest value, mean and sd; and the total of the weights."""

        def of_block(block: Design, counts: Array | None, _: int) -> tuple[Any, ...]:
            # Sums about one of the rows keep their digits when a column lies far from zero.
            row = 0 if counts is None else int(counts.argmax())
            origin = to_host(block.matrix[row]).astype(float)
            count = block.n_rows if counts is None else float(counts.sum())
            return count, origin, *block.column_sums(counts, origin)

        def merge(earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
            kept, added = (earlier, later) if earlier[0] else (later, earlier)
            count, origin, low, high, total, squares = kept
            more, other, lower, higher, their_total, their_squares = added
            gap = other - origin
            if more:
                low, high = np.minimum(low, lower), np.maximum(high, higher)
            squares = squares + their_squares + gap * (2 * their_total + more * gap)
            return count + more, origin, low, high, total + their_total + more * gap, squares

        count, origin, low, high, total, squares = self.fold(of_block, weights, merge)
        shift, square = total / count, squares / count
        return low, high, origin + shift, np.sqrt(np.maximum(square - shift**2, 0)), count


class DenseDesign(Design):
    """On the host, in memory or on disk."""

    def __init__(self, matrix: Matrix) -> None:
        super().__init__(matrix)
        self.is_compiled = 0 < self.n_columns <= NARROW

    def matmul(self, right: Array) -> Array:
        if self.is_compiled and right.ndim == 1:
            return _native.kernels().project(self.matrix, right, None)[0]
        return super().matmul(right)

    def sandwich(self, weights: Array) -> Array:
        if self.is_compiled:
            return _native.kernels().sandwich(self.matrix, weights)
        return super().sandwich(weights)

    def project(self, coefficients: Array, lower: Array) -> tuple[Array, Array]:
        if self.is_compiled:
            return _native.kernels().project(self.matrix, coefficients, lower)
        return super().project(coefficients, lower)

    def squared_norms(self, lower: Array) -> Array:
        if self.is_compiled:
            return _native.kernels().project(self.matrix, None, lower)[1]
        # Strips leave out most of the zeros.
        X, starts = self.matrix.astype(float, copy=False), range(0, self.n_columns, NARROW)
        return reduce(np.add, (_row_squares(X[:, j:] @ lower[j:, j : j + NARROW]) for j in starts))

    def column_sums(self, weights: Array | None, origin: Array) -> list[Array]:
        kernels = _native.kernels(self.matrix.dtype.type)
        return list(kernels.column_sums(self.matrix, weights, origin))


class SparseDesign(Design):
    @property
    def row_entries(self) -> float:
        return self.matrix.nnz / max(1, self.n_rows)

    @property
    def row_work(self) -> float:
        return 2 * self.row_entries

    def block_rows(self, per_row: int = 0) -> int:
        """A sum over a block has a value for each column, so a block has at least as many rows."""
        return max(super().block_rows(per_row), min(self.n_columns, 2**22 // (1 + per_row)))

    def nonzero(self, columns: Array) -> tuple[Array, Array, Array]:
        block = self.matrix[:, columns].sorted_indices().tocoo()
        kept = block.data != 0
        return block.row[kept], block.col[kept], block.data[kept]

    def densified(self) -> Array:
        return self.matrix.toarray()

    def sandwich_rows(self, weights: Array, columns: Array) -> Matrix:
        return (self.matrix[:, columns] * weights[:, None]).T.tocsr() @ self.matrix

    def to_array(self, columns: slice | Array = slice(None)) -> Array:
        return self.matrix[:, columns].toarray()

    def sandwich(self, weights: Array) -> Array:
        return (self.matrix.T @ (self.matrix * weights[:, None])).toarray()


class DeviceDesign(Design):
    @property
    def row_work(self) -> float:
        X = self.matrix
        return 2 * X.nnz / self.n_rows if isinstance(X, DeviceCsr) else super().row_work

    def block_rows(self, per_row: int = 0) -> int:
        """Here a block need only be small beside the data, and long enough to fill the GPU."""
        return max(1, 2**24 // (8 + self.n_columns + per_row))

    def column_sums(self, weights: Array | None, origin: Array) -> list[Array]:
        block, origin = self.matrix.T.astype(float, order="C"), self.beside(origin[:, None])
        counts = self.beside(np.ones(self.n_rows) if weights is None else weights)
        seen = block if weights is None else np.where(counts > 0, block, origin)
        low, high = seen.min(axis=1), seen.max(axis=1)
        block -= origin
        total = np.einsum("ij,j->i", block, counts)
        block *= block
        return [to_host(part) for part in (low, high, total, np.einsum("ij,j->i", block, counts))]


class DeviceCsr:
    """Kernels read its parts. The tuner's passes take blocks of rows, which come out dense."""

    def __init__(self, matrix: Any) -> None:
        self.shape, self.nnz, self._host_indptr = matrix.shape, matrix.nnz, matrix.indptr
        self.data, self.indices = to_device(matrix.data), to_device(matrix.indices, np.int32)
        self.indptr = to_device(matrix.indptr, np.int64)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.data.__dlpack_device__()

    def __getitem__(self, rows: slice) -> DeviceArray:
        first, end, _ = rows.indices(self.shape[0])
        low, high = int(self._host_indptr[first]), int(self._host_indptr[end])
        row = np.searchsorted(self.indptr[first + 1 : end + 1], cupy().arange(low, high), "right")
        block = cupy().zeros((end - first, self.shape[1]), self.data.dtype)
        block[row, self.indices[low:high]] = self.data[low:high]
        return block


def design_of(X: Matrix) -> Design:
    return (SparseDesign if is_sparse(X) else DeviceDesign if on_device(X) else DenseDesign)(X)


def is_sparse(X: object) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def _row_squares(matrix: Array) -> Array:
    return np.einsum("ij,ij->i", matrix, matrix)


class Rows(NamedTuple):
    """A regression's data, or a block of it."""

    X: Matrix
    y: Array
    offset: Array | None
    weights: Array | None

    @property
    def design(self) -> Design:
        return design_of(self.X)

    def take(self, rows: slice | Array) -> "Rows":
        return Rows._make(None if part is None else part[rows] for part in self)

    def in_float64(self) -> "Rows":
        return self._replace(X=self.X.astype(float, copy=False))

    def weighted(self, terms: Array) -> Array:
        return terms if self.weights is None else terms * self.weights

    def fold(
        self, function: Callable[["Rows", int], Total], per_row: int = 0, mapper: Mapper = map
    ) -> Total:
        """A full pass: the sum of function(block, number of its first row). See chunked.fold."""
        size = self.design.block_rows(per_row)
        return fold(lambda block, first: function(Rows(*block), first), self, size, mapper)

    def fold_responses(self, function: Callable[["Rows", int], Total]) -> Total:
        """A pass that does not read X, which is None in its blocks."""
        arrays = self._replace(X=None)
        return fold(lambda block, first: function(Rows(*block), first), arrays, BLOCK_ROWS)
