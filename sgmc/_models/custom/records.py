"""A Model's data: arrays that share their first axis, and the batches that are cut from them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from sgmc._core import Array
from sgmc._core.device import as_cupy, host_values, on_device, require_current, to_host
from sgmc._data.chunked import Chunked, fold, is_large, load, wrap
from sgmc._data.design import is_sparse
from sgmc._data.matrices import read_design
from sgmc._data.tables import (
    DROP_OR_FILL,
    check_aligned,
    flagged,
    missing_rows_error,
    named_columns,
    read_column,
)

# Each is a NumPy, CuPy or SciPy sparse array, or a Chunked one.
Batch = Sequence[Any]
# How a batch is handed over: None for one array, () for a tuple, or else the keys of a dict.
Keys = tuple[Hashable, ...] | None
WIDE = {"f": np.dtype(float), "i": np.dtype(np.int64), "u": np.dtype(np.int64), "b": np.dtype(bool)}


def read_data(data: object) -> tuple[tuple[Any, ...], Keys]:
    """The arrays, checked and where possible not copied."""
    keys: Keys = None
    parts: dict[str, object] = {"data": data}
    if isinstance(data, list) and any(getattr(part, "ndim", 0) for part in data):
        raise TypeError(
            "data is a list of arrays, which could be its rows or its columns. Give a tuple of "
            "columns, such as (X, y), or stack the rows into one array."
        )
    if isinstance(data, tuple):
        keys, parts = (), {f"data[{j}]": part for j, part in enumerate(data)}
    elif (columns := data if isinstance(data, Mapping) else _frame(data)) is not None:
        keys, parts = tuple(columns), {f"data[{key!r}]": part for key, part in columns.items()}
    large = is_large(*parts.values())
    arrays = tuple(_read(label, part, large=large) for label, part in parts.items())
    if not (arrays and arrays[0].shape[0]):
        raise ValueError("data has no rows.")
    check_aligned(arrays[0].shape[0], **parts)
    for label, array in zip(parts, arrays, strict=True):
        _check_finite(label, array)
    return arrays, keys


def _frame(data: object) -> dict[str, Any] | None:
    is_table = hasattr(data, "columns") or (isinstance(data, np.ndarray) and data.dtype.names)
    return named_columns(data) if is_table else None


def _read(label: str, part: Any, *, large: bool) -> Any:
    """`large`: some of the data is in a file or on a cluster, and is to stay there."""
    if on_device(part):
        array = as_cupy(part)
        require_current(label, array)
        if array.dtype.kind in "biuf" and array.shape:
            return array
    part = host_values(part)
    if is_sparse(part) or _frame(part) is not None:
        return read_design(part, label)[0]
    if large and isinstance(rows := wrap(part), Chunked) and rows.dtype.kind in "biuf":
        return rows
    if is_large(part):
        raise TypeError(f"{label} must hold real numbers, but holds {part.dtype}.")
    part = load(part)
    if hasattr(part, "to_numpy"):
        return read_column(label, part).numbers()
    if not np.ma.is_masked(part):
        try:
            part = np.asarray(part)
        except ValueError:
            raise ValueError(
                f"The rows of {label} differ in length. Give several arrays as a tuple, (X, y)."
            ) from None
    if not part.shape:
        raise ValueError(
            f"{label} is a single {type(part.item()).__name__}, but must be an array with a row "
            "for each observation. Your functions can take constants from their own scope."
        )
    if part.dtype.kind in "biuf" and not np.ma.is_masked(part):
        return part
    columns = np.asanyarray(part).reshape(part.shape[0], -1).T
    return np.stack([read_column(label, c).numbers() for c in columns], 1).reshape(part.shape)


def _check_finite(label: str, array: Any) -> None:
    if array.dtype.kind != "f":
        return

    def of_block(parts: list[Any], first: int) -> tuple[int, list[int]]:
        block = parts[0]
        if is_sparse(block):
            rows = block.tocoo().row[~np.isfinite(block.data)]
            return flagged(np.bincount(rows, minlength=1) > 0, first)
        finite = np.ma.filled(to_host(np.isfinite(block)), False)
        return flagged(~finite.reshape(len(block), -1).all(axis=1), first)

    missing = fold(of_block, [array], block_rows((array,)))
    if missing[0]:
        raise missing_rows_error(label, missing, DROP_OR_FILL)


def row_width(arrays: Batch) -> int:
    """The numbers in a row."""
    return sum((a.nnz if is_sparse(a) else math.prod(a.shape)) // a.shape[0] for a in arrays)


def block_rows(arrays: Batch, per_row: int = 0) -> int:
    """Rows that fit the cache, with `per_row` numbers of working space, and repay a Python call."""
    width = 1 + row_width(arrays) + per_row
    if on_device(arrays[0]):
        return max(1, 2**24 // width)
    return max(1, min(max(512, 2**16 // width), 2**22 // width))


def spaced(n_rows: int, count: int) -> Array:
    """The numbers of evenly spaced rows, from the first to the last."""
    return np.linspace(0, n_rows - 1, count).astype(int)


def take(arrays: Batch, rows: slice | Array) -> tuple[Any, ...]:
    """In memory, but perhaps a view of the caller's data."""
    return tuple([_take(array, rows) for array in arrays])


def _take(array: Any, rows: slice | Array) -> Any:
    if isinstance(array, np.ndarray):
        # On a strided array, `take` would first copy it all.
        quick = array.flags.c_contiguous and not isinstance(rows, slice)
        return np.asarray(array.take(rows, 0) if quick else array[rows])  # type: ignore[arg-type]
    return array[rows]


def cut(array: Any, rows: Array) -> Any:
    """Some rows, as a copy that a caller's function may have."""
    return widened(_take(array, rows), copy=False)


def dense(array: Any) -> Any:
    return array.toarray() if is_sparse(array) else array


def widened(array: Any, *, copy: bool = True) -> Any:
    """In float64, int64 or bool. Narrow integers would wrap around in silence."""
    return array.astype(WIDE[array.dtype.kind], copy=copy)
