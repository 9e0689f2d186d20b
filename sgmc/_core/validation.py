"""Checks on settings. Each names the argument at fault, and returns the value in a plain form."""

import math
import numbers
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import machine
from .device import host_values

Array = NDArray[Any]
# `map`, or a like function that spreads the items over threads.
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


def number(name: str, value: object) -> float:
    value = host_values(value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}.")
    return float(value)


def positive(name: str, value: object, *, or_zero: bool = False) -> float:
    checked = number(name, value)
    if checked < 0 or (checked == 0 and not or_zero):
        raise ValueError(f"{name} must be {'zero or ' if or_zero else ''}positive, not {value}.")
    return checked


def whole(name: str, value: Any, least: int = 1) -> int:
    if type(value) is int and value >= least:
        return value
    value = host_values(value)
    if number(name, value) % 1 or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value}.")
    return int(value)


def whole_or_none(name: str, value: object, least: int = 1) -> int | None:
    return None if value is None else whole(name, value, least)


def at_most(name: str, size: int, most: int, remedy: str) -> int:
    if size > most:
        shown = f"{size:,}" if size < 10**30 else "over 1e30"
        raise ValueError(f"{name} is {shown}, and the limit is {most:,}. {remedy}")
    return size


def share(name: str, value: object) -> float:
    if not 0 < (checked := number(name, value)) < 1:
        raise ValueError(f"{name} must lie between 0 and 1, such as 0.9, not {value}.")
    return checked


def flag(name: str, value: object) -> bool:
    """Any text would count as True."""
    one_of(name, value.item() if isinstance(value, np.bool_) else value, (True, False))
    return bool(value)


def one_of(name: str, value: object, options: Collection[object]) -> None:
    if not isinstance(value, str | numbers.Integral) or value not in options:
        raise ValueError(f"{name} must be one of {listing(options)}, not {value!r}.")


def finite_array(name: str, value: object, *, above_zero: bool = False) -> Array:
    """A float64 copy, on the host."""
    value = host_values(value)
    if isinstance(value, np.ndarray | range):
        size = len(value) if isinstance(value, range) else value.size
        require_memory(12 * size, f"A copy of the {size:,} values of {name}", "Give fewer.")
    try:
        array = np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number or an array of numbers.") from None
    bad = ~np.isfinite(array) | (above_zero & (array <= 0))
    if bad.any():
        kind = "finite and positive" if above_zero else "finite"
        raise ValueError(f"{name} must be {kind}, but holds {array[bad][0]}.")
    return array


def inverse_root(name: str, matrix: Array) -> Array:
    """R with R.T @ R equal to the inverse of a symmetric positive definite matrix."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be a square matrix, but has shape {matrix.shape}.")
    what = f"Factorising {name}, shaped {matrix.shape},"
    require_memory(40 * matrix.size, what, "Give a diagonal.")
    scale = np.sqrt(np.abs(np.diag(matrix)))
    if np.any(np.abs(matrix - matrix.T) > 1e-6 * np.outer(scale, scale)):
        raise ValueError(f"{name} must be symmetric.")
    try:
        return np.linalg.inv(np.linalg.cholesky(matrix).T).T
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} must be positive definite.") from None


def listing(values: Iterable[object], most: int = 8) -> str:
    shown = [repr(v.item() if isinstance(v, np.generic) else v) for v in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse at once. The system would grant the request, and kill the process much later."""
    if size > 1e6 and size > (spare := 0.9 * machine.allowance()):
        raise ValueError(
            f"{what} would take {_bytes(size)}, and this process can spare {_bytes(spare)} of "
            f"memory. {remedy}"
        )


def _bytes(size: float) -> str:
    if size < 1e8:
        return f"{size / 1e6:.0f} MB"
    # A product of whole numbers can be beyond the range of a float.
    return f"{size / 1e9:,.1f} GB" if size < 1e24 else "more than 1e15 GB"
