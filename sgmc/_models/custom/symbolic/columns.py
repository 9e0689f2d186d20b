"""Matching the symbols of a row's log likelihood to the columns of the caller's data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy

from sgmc._data.tables import named_columns

from . import check_expression
from .formula import Formula
from .lookups import Lookup, choices
from .lowering import lower
from .rows import RowFormula
from .symbols import Parameters, numbered


def read_rows(
    log_likelihood: Any, parameters: Parameters, data: Any
) -> tuple[RowFormula, dict[str, Any]]:
    """The formula, and the parts of the data that it reads."""
    (parts, columns), symbols, own = _offered(data), parameters.symbols, parameters.own
    names = dict.fromkeys(map(str, symbols))
    if isinstance(data, Mapping) and (both := [name for name in names if name in columns]):
        raise ValueError(f"{both[0]!r} is both a parameter, in symbols, and a column of data.")
    others = [name for name in columns if name not in names]
    offered = dict(zip(others, numbered("c", len(others)), strict=True))
    chosen: list[Any] = []

    def choose(node: Any) -> Any:
        if not choices(node, symbols):
            return None
        chosen.append(node)
        return sympy.Symbol(f"p{len(chosen) - 1}")

    expression = check_expression("log_likelihood", log_likelihood)
    term, used = lower("log_likelihood", expression, own | offered, choose)
    indices = [[lower(f"The index of {n}", i, offered) for i in n.args[1:]] for n in chosen]
    used = used.union(*(names for each in indices for _, names in each))
    if not (read := [name for name in offered if name in used]):
        raise ValueError(
            "log_likelihood uses no column of data. It must be the term of one row. For a "
            "density with no data, use Target.from_sympy."
        )
    inputs = [offered[name] for name in read]
    lookups = [
        Lookup(node, [Formula(index, (), inputs) for index, _ in each], symbols)
        for node, each in zip(chosen, indices, strict=True)
    ]
    fixed = [j for j, symbol in enumerate(symbols) if symbol in used]
    x = [own[symbols[j]] for j in fixed] + numbered("p", len(chosen))
    formula = Formula(term, x, inputs + numbered("k", len(chosen)))
    parts = {columns[name][0]: parts[columns[name][0]] for name in read}
    picks = [(list(parts).index(columns[name][0]), columns[name][1]) for name in read]
    return RowFormula(formula, fixed, lookups, picks), parts


def _offered(data: Any) -> tuple[dict[str, Any], dict[str, tuple[str, int]]]:
    """The parts of the data by name, and the part and place of every column that they hold."""
    parts = named_columns(data)
    if parts is None:
        raise TypeError(
            "data must be a frame whose columns are named as the symbols are, or a dict of arrays "
            f"by symbol, such as {{x: xs, y: ys}}, not a {type(data).__name__}."
        )
    keys, columns = list(data if isinstance(data, Mapping) else parts), {}
    if len(keys) != len(parts):
        raise ValueError("Two keys of data have the same name.")
    for key, (label, part) in zip(keys, parts.items(), strict=True):
        shape = part.shape if hasattr(part, "shape") else np.shape(part)
        names = [f"{label}[{', '.join(map(str, at))}]" for at in np.ndindex(shape[1:]) if at]
        if isinstance(key, tuple):
            if len(key) != max(1, len(names)):
                raise ValueError(f"data has {len(key)} symbols, {label}, for the shape {shape}.")
            names = [str(symbol) for symbol in key]
        elif len(names) <= 1:
            columns[label] = label, 0
        columns.update({name: (label, j) for j, name in enumerate(names)})
    return parts, columns
