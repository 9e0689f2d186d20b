"""A kernel's parameters, read from its source, and the packing of arguments to match them.

CuPy checks nothing at a launch: a wrong dtype, a strided view or a missing argument would be read
as if it were right.
"""

import numbers
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sgmc._core import Array, DeviceArray
from sgmc._core.device import cupy
from sgmc._core.minibatch import ALIAS_SLOT

NUMBERS = {"int32_t": "i4", "int64_t": "i8", "uint64_t": "u8", "double": "f8"}
# CuPy has no arrays of records, so an alias table travels as plain words.
ALIAS_WORD = np.dtype(ALIAS_SLOT["other"])


class Field(NamedTuple):
    """A number, an array of `dtype` if `is_pointer`, or a `struct` of `members`."""

    name: str
    dtype: np.dtype | None = None
    is_pointer: bool = False
    may_be_null: bool = False
    struct: str = ""
    members: tuple["Field", ...] = ()


Fields = tuple[Field, ...]


def read_parameters(kernel: str, source: str, macros: dict[str, str], real: type) -> Fields:
    listed = re.findall(rf"^{kernel}\((.*?)\)", source, re.M | re.S)[0]
    return tuple(
        _struct(name, macros.get(struct, struct), real, source)
        for struct, name in re.findall(r"const (\w+) (\w+)", listed)
    )


def _struct(name: str, struct: str, real: type, source: str) -> Field:
    body = re.findall(rf"^struct {struct} {{\n(.*?)\n}};", source, re.M | re.S)[0]
    types: dict[str, Any] = {**NUMBERS, "real": real, "sgmc_alias": ALIAS_WORD}
    fields = []
    for line in body.splitlines():
        ((kind, star, member, comment),) = re.findall(r"(\w+) (\*?)(\w+);(.*)", line)
        if kind in types:
            fields.append(Field(member, np.dtype(types[kind]), bool(star), "or null" in comment))
        else:
            fields.append(_struct(member, kind, real, source))
    return Field(name, struct=struct, members=tuple(fields))


def pack(kernel: str, fields: Fields, values: Mapping[str, object]) -> tuple[Array, ...]:
    """One record a parameter, which CuPy passes by value. A struct given as None is all zeros."""
    _check_names(kernel, fields, values)
    records = []
    for field in fields:
        words = np.array(list(_words(field, values[field.name], field.name)), np.uint64)
        records.append(words.view([("words", np.uint64, len(words))]))
    return tuple(records)


def _check_names(path: str, fields: Fields, given: Mapping[str, object]) -> None:
    names = {field.name for field in fields}
    if given.keys() != names:
        raise TypeError(f"{path} takes {sorted(names)}, but was given {sorted(given)}.")


def _words(field: Field, value: Any, path: str) -> Iterator[int]:
    if field.members and value is None:
        for member in field.members:
            yield from _words(member, None, path) if member.members else [0]
    elif field.members:
        _check_names(path, field.members, value)
        for member in field.members:
            yield from _words(member, value[member.name], f"{path}.{member.name}")
    elif field.is_pointer:
        yield 0 if value is None and field.may_be_null else _address(field, value, path)
    else:
        yield _bits(field, value, path)


def _address(field: Field, array: DeviceArray, path: str) -> int:
    if not isinstance(array, cupy().ndarray):
        raise TypeError(f"{path} must be a CuPy array, not a {type(array).__name__}.")
    if array.dtype != field.dtype:
        raise TypeError(f"{path} must hold {field.dtype}, not {array.dtype}.")
    if not array.flags.c_contiguous:
        raise TypeError(f"{path} must be C-contiguous.")
    return array.data.ptr


def _bits(field: Field, number: object, path: str) -> int:
    if field.dtype == np.float64:
        if not isinstance(number, numbers.Real):
            raise TypeError(f"{path} must be a number, not {number!r}.")
        return int(np.array(number, np.float64).view(np.uint64))
    end = 2**64 if field.dtype == np.uint64 else 2**63
    if not isinstance(number, int | np.integer | np.bool_) or not 0 <= int(number) < end:
        raise TypeError(f"{path} must be a whole number from 0 to {end - 1}, not {number!r}.")
    return int(number)
