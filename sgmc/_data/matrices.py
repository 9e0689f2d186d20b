"""Arrays and columns too large to load, as a matrix whose rows become floats as they are read."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sgmc._core.validation import Array

from .chunked import Chunked, wrap
from .tables import check_aligned, read_column


def float_type(dtypes: list[np.dtype]) -> type:
    return np.float32 if all(d.kind == "f" and d.itemsize == 4 for d in dtypes) else np.float64


def check_matrix(array: Any, label: str) -> None:
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise ValueError(
            f"{label} must have rows and columns of real numbers, but holds {array.dtype} in "
            f"shape {array.shape}."
        )


def chunked_matrix(array: Chunked, label: str, fields: Sequence[str] = ()) -> Chunked:
    """`fields` picks and orders the columns of an array of records."""
    if fields:
        dtypes = [array.dtype[field] for field in fields]
        for field, dtype in zip(fields, dtypes, strict=True):
            _check_column(f"Column {field!r} of {label}", array.shape, dtype)
        return array.converted(partial(_join_fields, float_type(dtypes), fields))
    check_matrix(array, label)
    kind = float_type([array.dtype])
    if array.ndim == 2 and array.dtype == kind and array.in_place() is not None:
        return array
    return array.converted(partial(_as_matrix, kind))


def chunked_columns(columns: dict[str, Any]) -> Chunked:
    parts = []
    for label, data in columns.items():
        part = wrap(data)
        parts.append(
            part if isinstance(part, Chunked) else wrap(read_column(label, data).numbers())
        )
        _check_column(label, parts[-1].shape, parts[-1].dtype)
    check_aligned(len(parts[0]), **columns)
    join = partial(_join_columns, float_type([part.dtype for part in parts]))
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
