"""Evaluating a row's formula from Python: in NumPy, and for long passes in compiled code."""

from ctypes import c_int64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np

from sgmc._core.bounds import Bounds
from sgmc._core.device import to_host
from sgmc._core.validation import Array, require_memory
from sgmc._data.chunked import fold

from .. import records
from ..likelihood import Likelihood
from ..records import Batch
from .formula import Formula
from .lookups import Lookup


@dataclass(frozen=True, eq=False)
class RowFormula(Likelihood):
    """The formula's parameters are the coordinates in `fixed`, and then one for each lookup.

    Its columns are those of `picks`, each an array of the batch and a column of that, and then the
    coordinate that each lookup finds. With no `picks`, a batch is already one table of them all.
    """

    formula: Formula
    fixed: list[int]
    lookups: list[Lookup]
    picks: list[tuple[int, int]] | None

    def code(self, bounds: Bounds | None, order: int, dim: int) -> str:
        places = self.fixed + [lookup.choices[0] for lookup in self.lookups]
        return self.formula.row_code(bounds, order, places, len(self.lookups), dim)

    def table(self, batch: Batch) -> Array:
        if self.picks is None:
            return np.ascontiguousarray(batch[0], float)
        arrays = [to_host(records.dense(part)) for part in batch]
        columns = [arrays[k].reshape(len(arrays[k]), -1)[:, j] for k, j in self.picks]
        table = np.stack(columns, axis=1, dtype=float)
        return np.c_[table, *(lookup(table) for lookup in self.lookups)] if self.lookups else table

    def whole_table(self, data: Batch, dtype: type) -> Array:
        if self.picks is None:
            return np.ascontiguousarray(data[0], dtype)
        shape, size = (data[0].shape[0], len(self.formula.columns)), records.block_rows(data)
        remedy = "Use backend='cpu' with minibatches, which reads the rows where they lie."
        require_memory(shape[0] * shape[1] * np.dtype(dtype).itemsize, "A copy of data", remedy)
        table: Array = np.empty(shape, dtype)
        for first in range(0, len(table), size):
            rows = slice(first, first + size)
            table[rows] = self.table(records.take(data, rows))
        return table

    def used(self, data: Batch, dim: int) -> list[int]:
        """The coordinates that any row reads."""

        def count(block: list[Any], _: int) -> Array:
            return np.bincount(self._chosen(self.table(tuple(block))).ravel(), minlength=dim)

        counts = fold(count, data, records.block_rows(data)) if self.lookups else ()
        return self.fixed + np.flatnonzero(counts).tolist()

    def values(self, x: Array, batch: Batch) -> Array:
        table = self.table(batch)
        return self.formula.value(x[self.fixed], x[self._chosen(table)], table)

    def scores(self, x: Array, batch: Batch) -> Array:
        table = self.table(batch)
        chosen, scores = self._chosen(table), np.zeros((len(table), len(x)))
        slopes = self.formula.gradient(x[self.fixed], x[chosen], table)
        scores[:, self.fixed] = slopes[:, : len(self.fixed)]
        np.add.at(scores, (np.arange(len(table))[:, None], chosen), slopes[:, len(self.fixed) :])
        return scores

    def _chosen(self, table: Array) -> Array:
        return table[:, table.shape[1] - len(self.lookups) :].astype(int)


class Passes:
    """The float64 functions of sweeps.h. Points are in free coordinates, and there is no prior."""

    def __init__(self, library: Any) -> None:
        self.library = library
        library.sum_rows.argtypes = [c_void_p, c_int64, *[c_void_p] * 6]
        library.score_rows.argtypes = [c_void_p, c_int64, c_void_p, c_void_p]

    def values(self, u: Array, table: Array) -> Array:
        out = np.empty((len(u), 1))
        for point, value in zip(np.ascontiguousarray(u, float), out, strict=True):
            self._sum(table, point, None, value.ctypes.data)
        return out[:, 0]

    def gradients(self, u: Array, table: Array) -> Array:
        out = np.empty(u.shape)
        for point, gradient in zip(np.ascontiguousarray(u, float), out, strict=True):
            self._sum(table, point, gradient.ctypes.data, None)
        return out

    def scores(self, u: Array, table: Array) -> Array:
        point, out = np.ascontiguousarray(u, float), np.zeros((len(table), len(u)))
        self.library.score_rows(table.ctypes.data, len(table), point.ctypes.data, out.ctypes.data)
        return out

    def _sum(self, table: Array, point: Array, *outputs: int | None) -> None:
        rows = table.ctypes.data, len(table), None, None
        self.library.sum_rows(*rows, point.ctypes.data, None, *outputs)
