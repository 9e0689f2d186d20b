"""The log likelihood of one row of data, from a SymPy expression in parameters and columns."""

from collections.abc import Iterator, Mapping, Sequence
from ctypes import CDLL, c_int64, c_void_p
from dataclasses import dataclass

import numpy as np
from sympy import Expr, Symbol

from sgmc._core import Array, Bounds, DeviceArray
from sgmc._core.device import as_cupy, cupy, host_values, on_device, upload
from sgmc._core.validation import require_memory
from sgmc._data.chunked import fold
from sgmc._data.tables import named_columns

from .. import records
from ..likelihood import Likelihood
from ..records import Batch
from . import check_expression
from .codegen import SymbolicFunction
from .lowering import lower
from .symbols import ENTRIES, ParameterSymbols, numbered


def _choices(node: Expr, symbols: Sequence[Expr]) -> list[int]:
    """The coordinates that an entry such as beta[group, 0] could stand for."""

    def fits(symbol: Expr) -> bool:
        if type(symbol) is not type(node) or len(symbol.args) != len(node.args):
            return False
        indices = zip(node.args[1:], symbol.args[1:], strict=True)
        return symbol.args[0] == node.args[0] and all(
            own.is_Integer and (own == asked or not asked.is_Number) for asked, own in indices
        )

    return [j for j, s in enumerate(symbols) if fits(s)] if isinstance(node, ENTRIES) else []


class Lookup:
    """A parameter that each row chooses, as in alpha[group]. `indices` are functions of the row.

    Python turns a row's indices into the number of a coordinate, which it checks, and which becomes
    one more column of the row. So generated code cannot read past the end of a point.
    """

    def __init__(self, node: Expr, indices: list[SymbolicFunction], symbols: list[Expr]) -> None:
        self.label, self.indices, self.choices = str(node), indices, _choices(node, symbols)
        self.known = f"{symbols[self.choices[0]]} to {symbols[self.choices[-1]]}"
        entries = np.array([symbols[j].args[1:] for j in self.choices], int)
        self.least = entries.min(axis=0)
        # By index, counted from the least. An entry that is no parameter has -1.
        self.coordinates = np.full(entries.max(axis=0) - self.least + 1, -1)
        self.coordinates[tuple((entries - self.least).T)] = self.choices

    def __call__(self, columns: Array) -> Array:
        """Each row's coordinate."""
        asked = np.stack([index.value(columns) for index in self.indices], axis=1)
        at = asked - self.least
        inside = ((at >= 0) & (at < self.coordinates.shape) & (at == np.floor(at))).all(axis=1)
        places = np.where(inside[:, None], at, 0).astype(int)
        found = np.where(inside, self.coordinates[tuple(places.T)], -1)
        if (found < 0).any():
            index = ", ".join(f"{i:g}" for i in asked[found < 0][0])
            raise ValueError(
                f"A row of data gives {self.label} the index {index}, but the parameters are "
                f"{self.known}. Number the groups to match: pandas.factorize counts from 0."
            )
        return found

    def check_bounds(self, bounds: Bounds | None) -> None:
        if bounds and len({(bounds.low[j], bounds.high[j]) for j in self.choices}) > 1:
            raise ValueError(f"{self.label} picks from {self.known}, whose bounds must be equal.")


@dataclass(frozen=True, eq=False)
class RowLikelihood(Likelihood):
    """The parameters of `function` are the coordinates in `fixed`, and then one for each lookup.

    Its columns are the `picks`, each (array of the batch, column of that array), and then the
    coordinate that each lookup finds. With no `picks`, a batch is already one table of them all.
    """

    function: SymbolicFunction
    fixed: list[int]
    lookups: list[Lookup]
    picks: list[tuple[int, int]] | None

    def table(self, batch: Batch) -> Array:
        if self.picks is None:
            return np.ascontiguousarray(batch[0], float)
        arrays = [records.dense(part) for part in batch]
        columns = [arrays[k].reshape(len(arrays[k]), -1)[:, j] for k, j in self.picks]
        table = np.stack(columns, axis=1, dtype=float)
        return np.c_[table, *(lookup(table) for lookup in self.lookups)] if self.lookups else table

    def whole_table(self, data: Batch, dtype: type) -> Array:
        if self.picks is None:
            return np.ascontiguousarray(data[0], dtype)
        shape = data[0].shape[0], len(self.function.columns)
        remedy = "Use backend='cpu' with minibatches, which reads the rows where they lie."
        require_memory(shape[0] * shape[1] * np.dtype(dtype).itemsize, "A copy of data", remedy)
        table: Array = np.empty(shape, dtype)
        for rows, block in self._blocks(data):
            table[rows] = block
        return table

    def device_table(self, data: Batch, dtype: type) -> DeviceArray:
        """As `whole_table`, with no such copy on the host."""
        table = cupy().empty((data[0].shape[0], len(self.function.columns)), dtype)
        for rows, block in self._blocks(data):
            upload(table[rows], block)
        return table

    def _blocks(self, data: Batch) -> Iterator[tuple[slice, Array]]:
        size = records.block_rows(data)
        for first in range(0, data[0].shape[0], size):
            rows = slice(first, first + size)
            yield rows, self.table(records.take(data, rows))

    def coordinates_used(self, data: Batch, dim: int) -> list[int]:
        def count(block: Batch, _: int) -> Array:
            return np.bincount(self._chosen(self.table(block)).ravel(), minlength=dim)

        counts = fold(count, data, records.block_rows(data)) if self.lookups else ()
        return self.fixed + np.flatnonzero(counts).tolist()

    def values(self, x: Array, batch: Batch) -> Array:
        table = self.table(batch)
        return self.function.value(x[self.fixed], x[self._chosen(table)], table)

    def scores(self, x: Array, batch: Batch) -> Array:
        return self._values_and_scores(x, batch)[1]

    def value_and_gradient(self, x: Array, batch: Batch) -> tuple[float, Array]:
        values, scores = self._values_and_scores(x, batch)
        return values.sum(), np.ones(len(scores)) @ scores

    def _values_and_scores(self, x: Array, batch: Batch) -> tuple[Array, Array]:
        table = self.table(batch)
        chosen, scores = self._chosen(table), np.zeros((len(table), len(x)))
        values, gradients = self.function.value_and_gradient(x[self.fixed], x[chosen], table)
        scores[:, self.fixed] = gradients[:, : len(self.fixed)]
        np.add.at(scores, (np.arange(len(table))[:, None], chosen), gradients[:, len(self.fixed) :])
        return values, scores

    def _chosen(self, table: Array) -> Array:
        return table[:, table.shape[1] - len(self.lookups) :].astype(int)


class CompiledPasses:
    """The float64 functions of sweeps.h. Points are unconstrained, and there is no prior."""

    def __init__(self, library: CDLL, likelihood: RowLikelihood) -> None:
        self.library, self.table = library, likelihood.table
        library.sum_rows.argtypes = [c_void_p, c_int64, *[c_void_p] * 6]
        library.score_rows.argtypes = [c_void_p, c_int64, c_void_p, c_void_p]

    def sums(self, u: Array, batch: Batch, *, with_values: bool) -> tuple[Array, Array]:
        """At each point, the value (or 0) and the gradient, summed over all the rows."""
        table, values, gradients = self.table(batch), np.zeros(len(u)), np.empty(u.shape)
        rows = table.ctypes.data, len(table), None, None  # all of them, unweighted
        for i, point in enumerate(np.ascontiguousarray(u, float)):
            outputs = gradients[i].ctypes.data, values[i:].ctypes.data if with_values else None
            self.library.sum_rows(*rows, point.ctypes.data, None, *outputs)  # no control variate
        return values, gradients

    def scores(self, u: Array, batch: Batch) -> Array:
        table = self.table(batch)
        point, out = np.ascontiguousarray(u, float), np.zeros((len(table), len(u)))
        self.library.score_rows(table.ctypes.data, len(table), point.ctypes.data, out.ctypes.data)
        return out


def read_likelihood(
    log_likelihood: object, parameters: ParameterSymbols, data: object
) -> tuple[RowLikelihood, dict[str, object]]:
    """The likelihood, and the arrays of the data that it reads, by name."""
    arrays, columns = _arrays_and_columns(data)
    symbols, internal = parameters.symbols, parameters.internal
    names = dict.fromkeys(map(str, symbols))
    if isinstance(data, Mapping) and (both := [name for name in names if name in columns]):
        raise ValueError(f"{both[0]!r} is both a parameter, in symbols, and a column of data.")
    others = [name for name in columns if name not in names]
    offered = dict(zip(others, numbered("c", len(others)), strict=True))
    looked_up: dict[Expr, Symbol] = {}

    def look_up(node: Expr) -> Symbol | None:
        if _choices(node, symbols):
            looked_up[node] = Symbol(f"p{len(looked_up)}")
        return looked_up.get(node)

    expression = check_expression("log_likelihood", log_likelihood)
    term, used = lower("log_likelihood", expression, internal | offered, look_up)
    indices = [[lower(f"The index of {n}", i, offered) for i in n.args[1:]] for n in looked_up]
    used = used.union(*(in_index for each in indices for _, in_index in each))
    if not (read := [name for name in offered if name in used]):
        raise ValueError(
            "log_likelihood uses no column of data. It must be the term of one row. For a "
            "density with no data, use Target.from_sympy."
        )
    inputs = [offered[name] for name in read]
    lookups = [
        Lookup(node, [SymbolicFunction(index, [], inputs) for index, _ in each], symbols)
        for node, each in zip(looked_up, indices, strict=True)
    ]
    fixed = [j for j, symbol in enumerate(symbols) if symbol in used]
    x = [*(internal[symbols[j]] for j in fixed), *looked_up.values()]
    function = SymbolicFunction(term, x, inputs + numbered("k", len(lookups)))
    sources = [columns[name] for name in read]
    # The tuner's passes and the join are made on the host.
    arrays = {label: host_values(arrays[label]) for label in dict(sources)}
    picks = [(list(arrays).index(label), j) for label, j in sources]
    return RowLikelihood(function, fixed, lookups, picks), arrays


def _arrays_and_columns(data: object) -> tuple[dict[str, object], dict[str, tuple[str, int]]]:
    """The data's arrays by name, and for each column's name, its array and its place in that."""
    arrays = named_columns(data)
    if arrays is None:
        raise TypeError(
            "data must be a frame whose columns are named as the symbols are, or a dict of arrays "
            f"by symbol, such as {{x: xs, y: ys}}, not a {type(data).__name__}."
        )
    keys, columns = list(data if isinstance(data, Mapping) else arrays), {}
    for key, (label, array) in zip(keys, arrays.items(), strict=True):
        sized = as_cupy(array) if on_device(array) else array
        shape = sized.shape if hasattr(sized, "shape") else np.shape(array)
        names = [f"{label}[{', '.join(map(str, at))}]" for at in np.ndindex(shape[1:]) if at]
        if isinstance(key, tuple):
            if len(key) != max(1, len(names)):
                raise ValueError(f"data has {len(key)} symbols, {label}, for the shape {shape}.")
            names = [str(symbol) for symbol in key]
        elif len(names) <= 1:
            columns[label] = label, 0
        columns.update({name: (label, j) for j, name in enumerate(names)})
    return arrays, columns
