"""From the caller's data to a matrix of floats: a C-ordered array, a CSR matrix, or a Chunked whose
rows are converted as they are read."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sgmc._core import Array
from sgmc._core.device import as_cupy, host_values, on_device, require_current, to_device
from sgmc._core.validation import listing

from .chunked import Chunked, is_large, load, wrap
from .design import Matrix, design_of, is_sparse
from .tables import check_aligned, has_mask, named_columns, read_column


def read_design(
    X: Any, label: str, wanted: Sequence[str] | None = None
) -> tuple[Matrix, list[str] | None]:
    """The matrix, and its column names if it has any. Data in the right form is not copied,
    and an array in a file that is too large to load, or on a cluster, is not read.

    `wanted` picks and orders named columns.
    """
    if on_device(X):
        array = as_cupy(X)
        require_current(label, array)
        _check_matrix(array, label)
        array = array[:, None] if array.ndim == 1 else array
        return to_device(array, _float_type([array.dtype])), None
    if not isinstance(X, dict):  # whose unwanted columns need not be fetched
        X = host_values(X)
    if is_sparse(X):
        matrix = sys.modules["scipy.sparse"].csr_array(X, dtype=_float_type([X.dtype]))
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
            return _chunked_matrix(large, label, names), names
        labelled = {f"Column {name!r} of {label}": columns[name] for name in names}
        return (_chunked_columns if is_large(*labelled.values()) else _assemble)(labelled), names
    if large:
        return _chunked_matrix(large, label), None
    try:
        array = X if has_mask(X) else np.asarray(X)
    except ValueError:
        raise ValueError(f"The rows of {label} differ in length.") from None
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2:
        raise ValueError(f"{label} must have rows and columns, but has shape {array.shape}.")
    if array.dtype.kind in "biuf" and not (has_mask(array) and np.ma.is_masked(array)):
        return np.require(np.asarray(array), _float_type([array.dtype]), ["C", "A"]), None
    return _assemble({f"Column {j} of {label}": column for j, column in enumerate(array.T)}), None


def _assemble(columns: dict[str, object]) -> Array:
    values = {label: read_column(label, load(data)).numbers() for label, data in columns.items()}
    n_rows = len(next(iter(values.values()), ()))
    check_aligned(n_rows, **columns)
    matrix: Array = np.empty((n_rows, len(values)), _float_type([v.dtype for v in values.values()]))
    for rows in design_of(matrix).blocks():
        for j, column in enumerate(values.values()):
            matrix[rows, j] = column[rows]
    return matrix


def _float_type(dtypes: list[np.dtype]) -> type:
    return np.float32 if all(d.kind == "f" and d.itemsize == 4 for d in dtypes) else np.float64


def _check_matrix(array: Any, label: str) -> None:
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise ValueError(
            f"{label} must have rows and columns of real numbers, but holds {array.dtype} in "
            f"shape {array.shape}."
        )


def _chunked_matrix(array: Chunked, label: str, fields: Sequence[str] = ()) -> Chunked:
    """`fields` picks and orders the columns of an array of records."""
    if fields:
        dtypes = [array.dtype[field] for field in fields]
        for field, dtype in zip(fields, dtypes, strict=True):
            _check_column(f"Column {field!r} of {label}", array.shape, dtype)
        return array.converted(partial(_join_fields, _float_type(dtypes), fields))
    _check_matrix(array, label)
    kind = _float_type([array.dtype])
    if array.ndim == 2 and array.dtype == kind and array.in_place() is not None:
        return array
    return array.converted(partial(_as_matrix, kind))


def _chunked_columns(columns: dict[str, object]) -> Chunked:
    parts = []
    for label, data in columns.items():
        part = wrap(data)
        part = part if isinstance(part, Chunked) else wrap(read_column(label, data).numbers())
        _check_column(label, part.shape, part.dtype)
        parts.append(part)
    check_aligned(len(parts[0]), **columns)
    join = partial(_join_columns, _float_type([part.dtype for part in parts]))
    return Chunked([part.sources[0] for part in parts], join)


def _check_column(label: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if shape[1:] not in ((), (1,)) or dtype.kind not in "biuf":
        raise TypeError(
            f"{label} must be one column of numbers, but holds {dtype} in shape {shape}."
        )


def _as_matrix(dtype: type, block: Array) -> Array:
    """What is masked becomes NaN, to be refused as that is."""
    block = np.ma.filled(block.astype(dtype, order="C", copy=False), np.nan)
    return block[:, None] if block.ndim == 1 else block


def _join_columns(dtype: type, *columns: Array) -> Array:
    return np.concatenate([_as_matrix(dtype, column) for column in columns], axis=1)


def _join_fields(dtype: type, fields: Sequence[str], block: Array) -> Array:
    return _join_columns(dtype, *(block[field] for field in fields))
