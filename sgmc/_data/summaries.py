"""The range, mean and sd of each column of a design, from the pass that checks its values."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sgmc import _native
from sgmc._core.device import beside, on_device, to_host
from sgmc._core.validation import Array

from .chunked import fold
from .design import block_rows, is_sparse
from .tables import DROP_OR_FILL, flagged, missing_rows_error


class Columns(NamedTuple):
    """Summaries of each column of a design, over rows whose weights add up to `total`."""

    low: Array
    high: Array
    mean: Array
    sd: Array
    total: float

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
            block, counts = parts
            # Sums about one of the rows keep their digits when a column lies far from zero.
            origin = to_host(block[0 if counts is None else int(counts.argmax())]).astype(float)
            count = block.shape[0] if counts is None else float(counts.sum())
            if on_device(block):
                return count, origin, *_sums_on_device(block, counts, origin)
            sums = _native.kernels(block.dtype.type).column_sums(block, counts, origin)
            return count, origin, *sums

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
        return cls(low, high, origin + shift, np.sqrt(np.maximum(square - shift**2, 0)), count)

    @classmethod
    def _of_sparse(cls, X: Any, weights: Any) -> "Columns":
        weights = np.broadcast_to(1.0, X.shape[0]) if weights is None else weights
        width, counts = X.shape[1], np.repeat(weights, np.diff(X.indptr))
        columns, values = X.indices[counts > 0], X.data[counts > 0]
        full = np.bincount(columns, minlength=width) == np.count_nonzero(weights)
        low, high = np.where(full, np.inf, 0), np.where(full, -np.inf, 0)
        np.minimum.at(low, columns, values)
        np.maximum.at(high, columns, values)
        total = float(weights.sum())
        mean, counts = np.bincount(X.indices, counts * X.data, width) / total, counts / total
        zeros = np.where(full, 0, 1 - np.bincount(X.indices, counts, width))
        squares = np.bincount(X.indices, counts * (X.data - mean[X.indices]) ** 2, width)
        sd = np.sqrt(squares + np.maximum(zeros, 0) * mean**2)
        return cls(low, high, mean, sd, total)

    @property
    def intercept(self) -> int | None:
        """The first constant column that is not zero."""
        constant = np.flatnonzero((self.low == self.high) & (self.low != 0))
        return int(constant[0]) if len(constant) else None

    @property
    def reach(self) -> Array:
        """How far each column's furthest value lies from its mean."""
        return np.maximum(self.high - self.mean, self.mean - self.low)

    def largest_shift(self, moves: Array) -> Array:
        """For each move of the coefficients, a bound on how far it takes any row's predictor."""
        return np.abs(moves @ self.mean) + np.abs(moves) @ self.reach

    @property
    def two_valued(self) -> Array:
        # Only a column of two values reaches this bound on the variance (Bhatia and Davis).
        bound = (self.high - self.mean) * (self.mean - self.low)
        return (self.low < self.high) & (self.sd**2 >= (1 - 1e-6) * bound)

    def typical_change(self) -> Array:
        """The gap of a column with two values, else its sd; with no intercept, its size."""
        change = np.where(self.two_valued, self.high - self.low, self.sd)
        if self.intercept is None:
            change = np.maximum(change, np.hypot(self.mean, self.sd))
        return np.where(self.low < self.high, change, np.where(self.low != 0, abs(self.low), 1))


def _not_finite(column: int, parts: list[Any], first: int) -> tuple[int, list[int]]:
    X = parts[0]
    values = X[:, [column]].toarray()[:, 0] if is_sparse(X) else to_host(X[:, column])
    return flagged(~np.isfinite(values), first)


def _sums_on_device(X: Any, weights: Any, origin: Array) -> list[Array]:
    """As the compiled column_sums."""
    block, origin = X.T.astype(float, order="C"), beside(X, origin[:, None])
    counts = beside(X, np.ones(X.shape[0]) if weights is None else weights)
    seen = block if weights is None else np.where(counts > 0, block, origin)
    low, high = seen.min(axis=1), seen.max(axis=1)
    block -= origin
    total = np.einsum("ij,j->i", block, counts)
    block *= block
    return [to_host(part) for part in (low, high, total, np.einsum("ij,j->i", block, counts))]
