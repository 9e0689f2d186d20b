"""Tells whether a target is the one that a run was made on."""

import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import numpy as np

from ..backends import BACKENDS
from ..chunked import fold
from ..device import to_host
from ..plan import Checkpoint
from ..targets.base import BaseTarget
from ..targets.data.design import is_sparse
from ..targets.topics.lda import LDA
from ..tuning.request import Course
from ..validation import Array
from .files import checksum

# The outline, the digests and the probe's rows are part of the stored format.
PROBED_ROWS = 64


def outline(target: BaseTarget) -> dict[str, Any]:
    """What can be compared at once."""
    return {
        "dim": target.dim,
        "rows": target.n_rows,
        "gradient_noise": target._gradient_noise,
        "has_log_density": target._has_log_density,
        "vocabulary": _vocabulary(target),
    }


def _vocabulary(target: BaseTarget) -> int | None:
    """A digest of an LDA's words, which the names of its parameters do not show."""
    if not isinstance(target, LDA) or isinstance(target.vocabulary, range):
        return None
    return checksum(list(map(str, target.vocabulary)))


def digests(target: BaseTarget, stop: threading.Event | None = None) -> list[str]:
    """One for each array of data, whatever holds it and however that is cut into blocks."""

    def until_stopped(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if stop and stop.is_set():
                raise CancelledError
            yield function(item)

    found = []
    for data in target._row_arrays():
        for array in (data.data, data.indices, data.indptr) if is_sparse(data) else (data,):
            if array is not None and array.size:
                size = max(1, 2**18 * array.shape[0] // array.size)
                found.append(f"{fold(_digest, [array], size, until_stopped) % 2**64:016x}")
    return found


def _digest(blocks: list[Any], first: int) -> int:
    """A sum over rows, each hashed with its number. So any worker can do any block."""
    block = np.asarray(to_host(blocks[0]))
    if block.dtype.kind not in "biuf":
        block = np.vectorize(lambda item: zlib.crc32(str(item).encode()), [int])(block)
    kind = "<f4" if block.dtype.str[1:] == "f4" else "<f8" if block.dtype.kind == "f" else "<i8"
    words = np.ascontiguousarray(block, kind).reshape(len(block), -1).view("<u4")
    keys = _mixed(np.arange(1, 1 + words.shape[1], dtype=np.uint64)) | np.uint64(1)
    rows = np.einsum("ij,j->i", words, keys)
    rows += np.arange(first, first + len(rows), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return int(_mixed(rows).sum())


def _mixed(z: Array) -> Array:
    """The output function of SplitMix64."""
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def probe(target: BaseTarget, course: Course, at: Checkpoint) -> dict[str, Any] | None:
    """Gradients at and near a chain. They show a change of prior, family or function.

    None if the target has none to give, or gives others each time.
    """
    basis, backend = course.plan.basis, course.request.backend
    point = at.state.position.reshape(-1, target.dim)[0].astype(float)
    point = basis.to_target(point) if basis else point
    # The start is often zero, where a prior's scale and much else leave no mark.
    nudge = 0.01 + 0.005 * np.cos(np.arange(len(point)))
    points = np.stack([point, point + nudge * np.where(point == 0, 1, point)])
    found: dict[str, Any] = {
        "points": points,
        "on_rows": bool(target.n_rows) and not target._on_device,
    }
    with suppress(NotImplementedError):
        found["gradients"] = _gradients(target, backend, found)
        if not (target._calls_python and _differs(target, backend, found)):
            return found
    return None


def _gradients(target: BaseTarget, backend: str, probed: dict[str, Any]) -> Array:
    # A GPU run's functions take only arrays on the GPU, which its backend sees to.
    kind = BACKENDS[backend if target._calls_python else "numpy"]
    with np.errstate(all="ignore"):
        if target._on_device:
            return target._gradient(probed["points"].copy())
        with kind(target, target._dtype, 1) as engine:
            if not probed["on_rows"]:
                return engine.target._gradient(probed["points"].copy())
            assert target.n_rows
            rows = np.tile(np.arange(PROBED_ROWS) * target.n_rows // PROBED_ROWS, (2, 1))
            scale = np.ones(rows.shape)
            return engine.target._batch_gradient(probed["points"].copy(), rows, scale, None)


def _differs(target: BaseTarget, backend: str, probed: dict[str, Any]) -> bool:
    then, now = probed["gradients"], _gradients(target, backend, probed)
    # Another machine rounds otherwise, and the caller's functions may work in float32.
    size = np.abs(np.nan_to_num(then, posinf=0, neginf=0)).max(axis=0)
    slack = (1e-6 if target._calls_python else 1e-10) * size
    with np.errstate(all="ignore"):
        return not np.isclose(now, then, 0, slack, equal_nan=True).all()


def check_same(target: BaseTarget, own: BaseTarget, course: Course, at: Checkpoint) -> None:
    """For a run in memory, whose `own` target is still at hand."""
    check_outline(target, outline(own), tuple(target.names) == tuple(own.names))
    check_density(target, course.request.backend, digests(own), probe(own, course, at))


def check_outline(target: BaseTarget, known: dict[str, Any], same_names: bool) -> None:
    labels = {"dim": "number of parameters", "rows": "number of rows of data"}
    now = outline(target)
    # Words may be given later to columns that had none, or left out.
    if len({now.pop("vocabulary"), known.get("vocabulary")} - {None}) > 1:
        raise _different("its vocabulary has other words, or another order")
    for name, value in now.items():
        if value != known[name]:
            raise _different(f"its {labels.get(name, name)} is {value}, not {known[name]}")
    if not same_names:
        raise _different("its parameters have other names, or another order")


def check_density(
    target: BaseTarget, backend: str, data: Iterable[str], probed: dict[str, Any] | None
) -> None:
    if digests(target) != list(data):
        raise _different("its data is different, in values, order of rows or float type")
    comparable = probed and not (probed["on_rows"] and target._on_device)
    if probed and comparable and _differs(target, backend, probed):
        raise _different("its gradient is different, so its prior, likelihood or data has changed")


def _different(how: str) -> ValueError:
    return ValueError(
        f"This is not the target that the run was made on: {how}. Give the same model on the same "
        "data, or start a new run with sample."
    )
