"""Tells whether a target is the one that a run was made on, from a record that shows no row."""

import hashlib
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any, NotRequired, TypedDict

import numpy as np

from sgmc._core.density import Density
from sgmc._core.device import to_host
from sgmc._core.validation import Array
from sgmc._data.chunked import fold
from sgmc._data.design import is_sparse
from sgmc._engine.backends import BACKENDS
from sgmc._engine.plan import Plan
from sgmc._run.run import Run

from .abilities import HasKnownLikelihood, HasProbedPrior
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
    probe: NotRequired["Probe | None"]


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
    return {**outline(target), "digest": digest(target), "probe": take(run)}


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
    if (probe := known.get("probe")) and (difference := change(target, backend, probe)):
        raise OtherTarget(difference)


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
    if np.isneginf(log_densities(target, run.backend, u)).any():
        raise OtherTarget("its log density is -inf or NaN at some of the run's draws")


# Gradients are taken at the first few points, and log densities at all of them. The most is of
# those about one chain.
GRADIENTS, MOST_POINTS = 4, 64
OTHER_GRADIENT = "its gradient is different, so its prior, likelihood or data has changed"


class Probe(TypedDict):
    """NaN stands for a value that the target does not give, or gives otherwise each time.

    A regression's values are those of its prior, since its family and data are known apart.
    """

    points: Array
    gradients: Array
    log_densities: Array


def take(run: Run) -> Probe | None:
    """None for a model that its settings and its data describe in full."""
    target = run.density
    if isinstance(target, HasKnownLikelihood) and not isinstance(target, HasProbedPrior):
        return None
    points, backend = _points(run), run.backend
    probe = _measure(target, backend, points)
    if target.calls_python:
        again = _measure(target, backend, points)
        if gradients_differ(target, probe["gradients"], again["gradients"]):
            probe["gradients"][:] = np.nan
        if _log_densities_differ(target, probe["log_densities"], again["log_densities"]):
            probe["log_densities"][:] = np.nan
    return probe


def change(target: Density, backend: str, probe: Probe) -> str | None:
    """How the target differs from the one that was probed, if it does."""
    now = _measure(target, backend, probe["points"])
    if gradients_differ(target, probe["gradients"], now["gradients"]):
        return OTHER_GRADIENT
    if _log_densities_differ(target, probe["log_densities"], now["log_densities"]):
        return "its log density is different, by more than a constant"
    return None


def _points(run: Run) -> Array:
    """A chain's position, a point beside it, and others from its bulk out to its far tails.

    Then the other chains and the other modes, since a change to one mode may not show in another.
    """
    assert run.checkpoint
    target, metric, position = run.density, run.plan.metric, run.checkpoint.state.position
    count = 1 if target.n_rows else int(np.clip(1024 // target.dim, 2, MOST_POINTS - 2))
    u = position.reshape(len(position), -1, target.dim)[:count, 0].astype(float)
    point, *others = metric.to_target(u) if metric else u
    # The start is often zero, where a prior's scale and much else leave no mark.
    nudge = (0.01 + 0.005 * np.cos(np.arange(target.dim))) * np.where(point == 0, 1, point)
    # The widest first, so that the gradient is taken there.
    radii = np.geomspace(6, 0.5, count)[:, None]
    moves = radii * np.random.default_rng(0).standard_normal((count, target.dim))
    around = point + (metric.forward(moves) if metric else moves)
    return np.vstack([point, point + nudge, around, *others, *_in_modes(run.plan, moves[-1])])


def _in_modes(plan: Plan, u: Array) -> list[Array]:
    """The place u in each mode. Only a regression jumps by blocks, and its likelihood is known."""
    whole = [jump for jump in plan.jumps if jump.project is None]
    return [mode.to_target(u) for mode in plan.modes] + [j.centres + u @ j.forward for j in whole]


def _measure(target: Density, backend: str, points: Array) -> Probe:
    if isinstance(target, HasProbedPrior):
        with np.errstate(all="ignore"):
            values, gradients = target.probe_prior(points)
    else:
        with opened(target, backend) as twin:
            gradients = _where_given(twin.gradient, points[:GRADIENTS], (target.dim,))
        values = log_densities(target, backend, points)
    return {"points": points, "gradients": gradients, "log_densities": values}


def log_densities(target: Density, backend: str, points: Array) -> Array:
    """-inf where the function gives NaN, which a Metropolis test takes alike."""
    if not target.has_log_density:
        return np.full(len(points), np.nan)
    with opened(target, backend) as twin:
        return _where_given(lambda x: np.fmax(twin.log_density(x), -np.inf), points, ())


@contextmanager
def opened(target: Density, backend: str) -> Iterator[Density]:
    """A GPU run's functions take only arrays on the GPU, which its backend sees to."""
    with np.errstate(all="ignore"):
        if target.on_device:
            yield target
            return
        with BACKENDS[backend if target.calls_python else "numpy"](target, target.dtype, 1) as on:
            yield on.density


def _where_given(function: Callable[[Array], Array], x: Array, shape: tuple[int, ...]) -> Array:
    """NaN where it raises. The caller's function need not be defined where no chain has been."""
    values = np.full((len(x), *shape), np.nan)
    for i in range(len(x)):
        with suppress(Exception):
            values[i] = function(x[i, None].copy())[0]
    return values


def gradients_differ(target: Density, then: Array, now: Array) -> bool:
    return _differ(then, now, _tolerance(target) * np.abs(_finite(then)).max(axis=0))


def _log_densities_differ(target: Density, then: Array, now: Array) -> bool:
    """Beyond the constant that makes the first finite values equal."""
    first = np.isfinite(then).argmax()
    shift = _finite(now)[first] - _finite(then)[first]
    size = np.maximum(np.abs(_finite(then)), np.abs(_finite(now)))
    slack = _tolerance(target) * (size + size[first])
    if target.calls_python and target.n_rows:
        slack /= target.n_rows**0.5  # the rows' rounding errors mostly cancel
    return _differ(then + shift, now, slack)


def _tolerance(target: Density) -> float:
    """Another machine rounds otherwise. The caller's functions may work in float32, and a
    regression's prior may come of inverting a matrix."""
    if target.calls_python:
        return 1e-6
    return 1e-7 if isinstance(target, HasProbedPrior) else 1e-10


def _finite(values: Array) -> Array:
    return np.nan_to_num(values, posinf=0, neginf=0)


def _differ(then: Array, now: Array, slack: Array) -> bool:
    with np.errstate(all="ignore"):
        return not (np.isnan(then) | np.isclose(now, then, 0, slack)).all()
