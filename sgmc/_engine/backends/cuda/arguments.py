"""A plan and its state as the structs of arguments.cuh, packed to match a kernel's parameters.

Those are read from its source, since CuPy checks nothing at a launch: a wrong dtype, a strided view
or a missing argument would be read as if it were right.
"""

import numbers
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sgmc._core import Array, Batches, DeviceArray, LinearMap, Metric
from sgmc._core.device import cupy, to_device
from sgmc._core.minibatch import ALIAS_SLOT

from ...dynamics import Dynamics
from ...plan import Chunk, Outcome, Plan, State, Status

Struct = dict[str, Any]

# Kernels report trouble by lowering a word from this, so that the earliest report remains.
NO_TROUBLE = 2**64 - 1
NUMBERS = {"int32_t": "i4", "int64_t": "i8", "uint64_t": "u8", "double": "f8"}
# CuPy has no arrays of records, so an alias table travels as plain words.
ALIAS_WORD = np.dtype(ALIAS_SLOT["other"])


class Request(NamedTuple):
    """Gradients at whatever `points` holds when each is asked for, by its number.

    Point i is chain i at that number. In a `series`, it is instead chain 0 at that number + i.
    """

    points: DeviceArray
    key: int = 0
    with_density: bool = False
    series: bool = False

    def struct(self, gradient: DeviceArray, density: DeviceArray | None) -> Struct:
        """With the arrays that the kernel writes to."""
        streams = {"key": self.key, "series": self.series}
        return {**streams, "points": self.points, "gradient": gradient, "density": density}


def move_linear(host: LinearMap, dtype: type) -> LinearMap:
    host = host.without_hub()
    parts = host.diagonal, host.left, host.right
    return LinearMap(host.dim, *(to_device(part, dtype) for part in parts))


def linear(host: LinearMap | None, dtype: type) -> Struct | None:
    if host is None:
        return None
    moved = move_linear(host, dtype)
    rank = 0 if moved.right is None else len(moved.right)
    assert rank <= host.dim
    return {"rank": rank, "diagonal": moved.diagonal, "left": moved.left, "right": moved.right}


def metric(host: Metric | None, dtype: type) -> Struct | None:
    if host is None:
        return None
    forward, backward = linear(host.forward, dtype), linear(host.forward.transposed(), dtype)
    return {"centre": to_device(host.centre, dtype), "forward": forward, "backward": backward}


def run(plan: Plan, dtype: type) -> Struct:
    dynamics = plan.dynamics
    return {
        "key": plan.key,
        **{name: getattr(dynamics, name) for name in ("n_steps", "refresh", "metropolis")},
        **{name: getattr(dynamics, name, 0) for name in ("moves", "kicked")},
        "memory": len(plan.memory),
        "epsilon": dynamics.rmsprop.epsilon if dynamics.rmsprop else 0,
        "limit": to_device(plan.limit, dtype),
    }


def chunk(host: Chunk, rows: Array, dynamics: Dynamics) -> Struct:
    count, coefficients, width = rows.shape
    table = {"rows": to_device(rows), "row_stride": coefficients * width if count > 1 else 0}
    learning = dynamics.learning_rate(host.warming_up)
    return {"first": host.first, "end": host.end, **table, "width": width, "learning": learning}


def draws(host: Chunk, values: DeviceArray) -> Struct:
    spacing = {"next_kept": host.next_kept, "thin": host.thin}
    return {**spacing, "count": values.shape[1], "values": values}


def minibatch(batches: Batches, alias: DeviceArray | None, dtype: type) -> Struct:
    """The fields that turn a sum over all the rows into its minibatch estimate."""
    height, width = batches.grid
    scheme = {"size": batches.size, "scheme": batches.code, "height": height, "width": width}
    expansion = batches.expansion and {
        "order": batches.expansion.order,
        "centre": to_device(batches.expansion.centre, dtype),
        "gradient": to_device(batches.expansion.gradient, dtype),
        "hessian": linear(batches.expansion.hessian, dtype),
    }
    exact = {"exact": to_device(batches.exact), "drawn": batches.size - batches.n_exact}
    return {"batches": {**scheme, **exact, "alias": alias}, "expansion": expansion}


def states(plan: Plan, host: State) -> tuple[Struct, Struct]:
    """The state, and room for another. They leave out what the loop never changes."""
    changing = {
        "position": host.position,
        "momentum": host.momentum if plan.dynamics.loop == "friction" else None,
        "memory": host.memory if host.memory.size else None,
        "tallies": host.tallies if plan.dynamics.metropolis else None,
    }
    state = {name: to_device(array) for name, array in changing.items()}
    spare = {
        name: None if a is None else cupy().empty(a.shape, a.dtype) for name, a in state.items()
    }
    trouble = {"trouble": to_device(np.array([NO_TROUBLE], np.uint64))}
    return state | trouble, spare | trouble


def copy_state(source: Struct, copy: Struct) -> None:
    for name in State._fields:
        if source[name] is not None:
            copy[name][...] = source[name]


def fetched(state: Struct, earlier: State) -> State:
    """On the host. What the loop never changes is shared with an `earlier` state."""
    return earlier._replace(**{n: state[n].get() for n in State._fields if state[n] is not None})


def divergence(state: Struct, first: int) -> Outcome | None:
    """The earliest in a chunk that began at iteration `first`. This waits for the kernels."""
    # A copy would wait too, but might hold up the other thread's copy of the draws meanwhile.
    cupy().cuda.get_current_stream().synchronize()
    trouble = int(state["trouble"].get()[0])
    if trouble == NO_TROUBLE:
        return None
    iteration, chain = divmod(trouble, 2**32)
    return Outcome(first + iteration, chain, Status.DIVERGED)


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
    """Structs, and then any integers and pointers, which may be null."""
    listed = re.findall(rf"^{kernel}\((.*?)\)", source, re.M | re.S)[0]
    return tuple(
        _field(name, macros.get(kind, kind), real, source, is_pointer=bool(star), may_be_null=True)
        for kind, star, name in re.findall(r"(?:const )?(\w+) (\*?)(\w+)", listed)
    )


def _field(
    name: str, kind: str, real: type, source: str, *, is_pointer: bool, may_be_null: bool
) -> Field:
    types: dict[str, Any] = {**NUMBERS, "real": real, "sgmc_alias": ALIAS_WORD}
    if kind in types:
        return Field(name, np.dtype(types[kind]), is_pointer, may_be_null)
    body = re.findall(rf"^struct {kind} {{\n(.*?)\n}};", source, re.M | re.S)[0]
    members = []
    for line in body.splitlines():
        ((own, star, member, comment),) = re.findall(r"(\w+) (\*?)(\w+);(.*)", line)
        pointer = {"is_pointer": bool(star), "may_be_null": "or null" in comment}
        members.append(_field(member, own, real, source, **pointer))
    return Field(name, struct=kind, members=tuple(members))


def pack(field: Field, struct: Struct | None) -> np.void:
    """A record, which CuPy passes by value. A struct given as None is all zeros."""
    words = np.array(list(_words(field, struct, field.name)), np.uint64)
    # CuPy takes ten times as long over an array of one record.
    return words.view([("words", np.uint64, len(words))])[0]


def plain(field: Field, value: Any) -> object:
    """For a parameter that is no struct. CuPy passes an int in 64 bits."""
    if field.is_pointer:
        _address(field, value, field.name)
        return value
    return _bits(field, value, field.name)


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
