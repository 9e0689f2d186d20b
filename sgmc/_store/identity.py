"""Tells whether a target is the one that a run was made on, from a record that shows no row."""

import hashlib
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any, NotRequired, TypedDict

import numpy as np

from sgmc._core.density import Density
from sgmc._core.device import to_host
from sgmc._core.validation import Array
from sgmc._data.chunked import fold
from sgmc._data.design import is_sparse
from sgmc._run.run import Run

from . import probes
from .abilities import HasKnownLikelihood
from .files import checksum


class Identity(TypedDict):
    """Its keys, and how each is worked out, are part of the stored format.

    A stored run gets its `digest` and `probe` when tuning ends. One from version 1 of the format
    has no `bounds`, `likelihood` or `probe`.
    """

    dim: int
    rows: int | None
    gradient_noise: float
    has_log_density: bool
    vocabulary: int | None
    likelihood: NotRequired[str | None]
    bounds: NotRequired[Array | None]
    digest: NotRequired[str]
    probe: NotRequired[probes.Probe | None]


class OtherTarget(ValueError):
    def __str__(self) -> str:
        return (
            f"This is not the target that the run was made on: {self.args[0]}. Give the same model "
            "on the same data, or start a new run with sample."
        )


def outline(target: Density) -> Identity:
    """What can be compared at once."""
    return {
        "dim": target.dim,
        "rows": target.n_rows,
        "gradient_noise": target.gradient_noise,
        "has_log_density": target.has_log_density,
        "vocabulary": _vocabulary(target),
        "likelihood": _likelihood(target),
        "bounds": _bounds(target),
    }


def identify(run: Run) -> Identity:
    target = run.density
    return {**outline(target), "digest": digest(target), "probe": probes.take(run)}


def _vocabulary(target: Density) -> int | None:
    words = target.column_words() if isinstance(target, HasKnownLikelihood) else None
    return checksum(list(map(str, words))) if words else None


def _likelihood(target: Density) -> str | None:
    return target.settings_text() if isinstance(target, HasKnownLikelihood) else None


def _bounds(target: Density) -> Array | None:
    """A row for each bounded coordinate: its place, its low and its high."""
    if not target.bounds:
        return None
    table = np.c_[np.arange(target.dim), target.bounds.low, target.bounds.high]
    bounded = np.isfinite(table[:, 1:]).any(axis=1)
    return table[bounded] if bounded.any() else None


def digest(target: Density, stop: threading.Event | None = None) -> str:
    """Of all the data, whatever holds it and however that is cut into blocks."""

    def until_stopped(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if stop and stop.is_set():
                raise CancelledError
            yield function(item)

    sums = []
    for data in target.row_arrays():
        for array in (data.data, data.indices, data.indptr) if is_sparse(data) else (data,):
            if array is not None and array.size:
                size = max(1, 2**18 * array.shape[0] // array.size)
                sums.append(f"{fold(_digest, [array], size, until_stopped) % 2**64:016x}")
    return sealed(sums)


def sealed(sums: Iterable[str]) -> str:
    """Each array's sum is hidden, since two runs' sums would give away a row that only one has."""
    return hashlib.sha256(" ".join(sums).encode()).hexdigest()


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


def check(target: Density, known: Identity, names: Iterable[str], backend: str) -> None:
    """Raise OtherTarget if it differs in anything that is known."""
    _check_outline(target, known)
    if tuple(target.names) != tuple(names):
        raise OtherTarget("its parameters have other names, or another order")
    if "bounds" in known:
        _check_bounds(target, known["bounds"])
    if "digest" in known and not _has_digest(target, known["digest"]):
        raise OtherTarget("its data is different, in values, order of rows or float type")
    if (now := _likelihood(target)) != known.get("likelihood", now):
        raise OtherTarget(f"its gradient is that of {now}, not of {known['likelihood']}")
    if (probe := known.get("probe")) and (change := probes.change(target, backend, probe)):
        raise OtherTarget(change)


def _has_digest(target: Density, known: str) -> bool:
    """A model may have joined its columns here, and have left them apart where memory was short."""
    given = target.rows_as_given
    return digest(target) == known or bool(given and digest(target.with_rows(given)) == known)


def _check_outline(target: Density, known: Identity) -> None:
    # Words may be given later to columns that had none, or left out.
    if len({_vocabulary(target), known.get("vocabulary")} - {None}) > 1:
        raise OtherTarget("its vocabulary has other words, or another order")
    for label, now, then in (
        ("number of parameters", target.dim, known["dim"]),
        ("number of rows of data", target.n_rows, known["rows"]),
        ("gradient_noise", target.gradient_noise, known["gradient_noise"]),
        ("has_log_density", target.has_log_density, known["has_log_density"]),
    ):
        if now != then:
            raise OtherTarget(f"its {label} is {now}, not {then}")


def _check_bounds(target: Density, known: Array | None) -> None:
    def by_place(table: Array | None) -> dict[int, tuple[float, float]]:
        return {} if table is None else {int(j): (low, high) for j, low, high in table.tolist()}

    now, then, free = by_place(_bounds(target)), by_place(known), (-np.inf, np.inf)
    for j, name in enumerate(target.names) if now != then else ():
        if now.get(j) != then.get(j):
            sides = f"{now.get(j, free)}, not {then.get(j, free)}"
            raise OtherTarget(f"the bounds of {name} are {sides}")


def check_draws(run: Run, draws: Array) -> None:
    """A Metropolis test never moves to where the log density is -inf, so a target that rules out
    draws that it made has a narrower support. A probe's few points can miss that."""
    target = run.density
    if isinstance(target, HasKnownLikelihood) or not (run.settings["exact"] and draws.size):
        return
    count = int(np.clip(5e6 / target.work(None), 1, 250))
    x = np.array(draws[:4, -count:], float).reshape(-1, target.dim)
    u = target.bounds.unconstrain(x) if target.bounds else x
    if np.isneginf(probes.log_densities(target, run.backend, u)).any():
        raise OtherTarget("its log density is -inf or NaN at some of the run's draws")
