"""Tells whether a target is the one that a run was made on, from a record that shows no row.

The record has the target's sizes and settings, a digest of its data, and a probe: its values at a
few points, which show a change of prior or of the caller's functions. Those values are taken on all
the rows or on none, since a sum over a few known rows would tell of those rows.
"""

import hashlib
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from operator import add
from typing import NotRequired, Self, TypedDict

import numpy as np

from sgmc import _native
from sgmc._core import Array, Density
from sgmc._core.device import to_host
from sgmc._data.chunked import fold
from sgmc._data.design import Matrix, is_sparse
from sgmc._run.reports import as_reported
from sgmc._run.run import BACKENDS, Run

from .schema import checksum

# A probe has gradients at its first few points, and log densities at all of them.
GRADIENT_POINTS, MOST_POINTS_ABOUT_A_CHAIN = 4, 64
# A formula's design that was dense and larger than this would have taken over 50 GB to build.
MOST_DENSE_ENTRIES = 2**31
OTHER_GRADIENT = "its gradient is different, so its prior, likelihood or data has changed"


class HasKnownLikelihood(Density):
    """A model that its data and its settings describe in full. What it returns is stored."""

    def settings_text(self) -> str | None:
        """Those settings that show neither in its names nor in its `row_arrays`."""
        return None

    def column_words(self) -> Sequence[object] | None:
        """Any names of the data's columns that the names of its parameters do not show."""
        return None


class HasProbedPrior(HasKnownLikelihood):
    """The same but for its prior, which is known by its values."""

    def probe_prior(self, x: Array) -> tuple[Array, Array]:
        """The log prior and its gradient at each point."""
        raise NotImplementedError

    def with_former_default_prior(self, text: str) -> Self:
        """If its prior is the default, a copy with the default of version 1 of the format."""
        return self


class HasFormulaDesign(Density):
    """Its first row array is a matrix that sgmc made, and chose to hold as dense or as sparse.
    The release that stored a run may have chosen otherwise."""

    def dense_block_maker(self) -> Callable[[Array, int], Array] | None:
        """What turns a block of that matrix's values, given the number of its first row, into the
        very bits of its dense form. None if the caller made the matrix."""
        raise NotImplementedError


class Probe(TypedDict):
    """NaN stands for a value that the target does not give, or gives otherwise each time."""

    points: Array
    gradients: Array
    log_densities: Array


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
    bounds: NotRequired[Array | None]  # for each bounded coordinate, its index, low and high
    digest: NotRequired[str]
    probe: NotRequired[Probe | None]


class OtherTarget(ValueError):
    def __str__(self) -> str:
        return (
            f"This is not the target that the run was made on: {self.args[0]}. Give the same model "
            "on the same data, or start a new run with sample."
        )


def identify(run: Run, points: Array | None = None) -> Identity:
    """A run that has no chains needs `points` for its probe."""
    found = probe(run) if points is None else _evaluate(run, points)
    return {**outline(run.density), "digest": digest(run.density), "probe": found}


def outline(density: Density) -> Identity:
    """The part that needs no pass over the data."""
    words = settings = bounds = None
    if isinstance(density, HasKnownLikelihood):
        words, settings = density.column_words(), density.settings_text()
    if density.bounds:
        table = np.c_[np.arange(density.dim), density.bounds.low, density.bounds.high]
        is_bounded = np.isfinite(table[:, 1:]).any(axis=1)
        bounds = table[is_bounded] if is_bounded.any() else None
    return {
        "dim": density.dim,
        "rows": density.n_rows,
        "gradient_noise": density.gradient_noise,
        "has_log_density": density.has_log_density,
        "vocabulary": checksum(list(map(str, words))) if words else None,
        "likelihood": settings,
        "bounds": bounds,
    }


def check(run: Run, known: Identity, names: Iterable[str]) -> None:
    """Raise OtherTarget if the run's density differs in anything that is known."""
    density, now = run.density, outline(run.density)
    # Words may be given later to columns that had none, or left out.
    if len({now["vocabulary"], known.get("vocabulary")} - {None}) > 1:
        raise OtherTarget("its vocabulary has other words, or another order")
    for label, value, recorded in (
        ("number of parameters", now["dim"], known["dim"]),
        ("number of rows of data", now["rows"], known["rows"]),
        ("gradient_noise", now["gradient_noise"], known["gradient_noise"]),
        ("has_log_density", now["has_log_density"], known["has_log_density"]),
    ):
        if value != recorded:
            raise OtherTarget(f"its {label} is {value}, not {recorded}")
    if tuple(density.names) != tuple(names):
        raise OtherTarget("its parameters have other names, or another order")
    if "bounds" in known:
        _check_bounds(density, known["bounds"], now["bounds"])
    if "digest" in known and known["digest"] not in _digests_of_each_form(density):
        raise OtherTarget("its data is different, in values, order of rows or float type")
    if "likelihood" in known and now["likelihood"] != known["likelihood"]:
        raise OtherTarget(
            f"its gradient is that of {now['likelihood']}, not of {known['likelihood']}"
        )
    if then := known.get("probe"):
        again = _evaluate(run, then["points"])
        if gradients_differ(density, then["gradients"], again["gradients"], _leak(density, then)):
            raise OtherTarget(OTHER_GRADIENT)
        if _log_densities_differ(density, then["log_densities"], again["log_densities"]):
            raise OtherTarget("its log density is different, by more than a constant")


def _digests_of_each_form(density: Density) -> Iterator[str]:
    """Of the data as it is held, and then as it may have been held when a run was made."""
    yield digest(density)
    # A model may have joined its columns here, and have left them apart where memory was short.
    if given := density.rows_as_given:
        yield digest(density.with_rows(given))
    if not isinstance(density, HasFormulaDesign) or not (as_built := density.dense_block_maker()):
        return
    from scipy import sparse

    X, *others = density.row_arrays()
    rest = _sums(others)
    if not is_sparse(X):
        yield digest_of_sums(_sums([sparse.csr_array(X)]) + rest)
    if X.shape[0] * X.shape[1] > MOST_DENSE_ENTRIES:
        return

    def as_dense(blocks: list[Matrix], first: int) -> list[int]:
        # A dense matrix that was made from a sparse one has no -0.0, and adding 0 removes it.
        block = blocks[0].toarray() if is_sparse(X) else blocks[0] + 0
        return [_sum_of_hashes([block], first), _sum_of_hashes([as_built(block, first)], first)]

    totals = fold(as_dense, [X], 1 + 2**18 // X.shape[1], combine=lambda *both: [*map(add, *both)])
    yield from (digest_of_sums([_hex(total), *rest]) for total in totals)


def _check_bounds(density: Density, recorded: Array | None, present: Array | None) -> None:
    then, now = (
        {} if table is None else {int(j): (low, high) for j, low, high in table.tolist()}
        for table in (recorded, present)
    )
    if now != then:
        j = min(j for j, _ in now.items() ^ then.items())
        new, old = (pairs.get(j, (-np.inf, np.inf)) for pairs in (now, then))
        raise OtherTarget(f"the bounds of {density.names[j]} are {new}, not {old}")


def check_support(run: Run, draws: Array) -> None:
    """A Metropolis test never moves to where the log density is -inf, so a target that rules out
    draws that it made has a narrower support. A probe's few points can miss that."""
    density = run.density
    if not (draws.size and run.settings["exact"]) or isinstance(density, HasKnownLikelihood):
        return
    count = int(np.clip(5e6 / density.work(None), 1, 250))
    x = np.array(draws[:4, -count:], float).reshape(-1, density.dim)
    u = density.bounds.unconstrain(x) if density.bounds else x
    if np.isneginf(_log_densities(run, u)).any():
        raise OtherTarget("its log density is -inf or NaN at some of the run's draws")


def check_report(density: Density, then: Density, draws: Array, reported: Array | None) -> None:
    """A change to a derived variable leaves no mark on the log density."""
    if (density.report and density.report.names) != (then.report and then.report.names):
        raise OtherTarget("its variables have other names or labels, or another order")
    if reported is not None:
        now = as_reported(density, np.asarray(draws[:1, -4:]))
        if not np.allclose(now, reported[:1, -4:], rtol=1e-6, atol=1e-9, equal_nan=True):
            raise OtherTarget("it derives other values from the same draws")


def digest(density: Density, stop: threading.Event | None = None) -> str:
    """Of all the data, whatever holds it and however that is cut into blocks."""
    return digest_of_sums(_sums(density.row_arrays(), stop))


def _sums(arrays: Iterable[Matrix], stop: threading.Event | None = None) -> list[str]:
    def until_stopped(function: Callable[[int], int], starts: Iterable[int]) -> Iterator[int]:
        for start in starts:
            if stop and stop.is_set():
                raise CancelledError
            yield function(start)

    sums = []
    for data in arrays:
        for array in (data.data, data.indices, data.indptr) if is_sparse(data) else (data,):
            if array is not None and array.size:
                size = max(1, 2**18 * array.shape[0] // array.size)
                sums.append(_hex(fold(_sum_of_hashes, [array], size, until_stopped)))
    return sums


def _hex(total: int) -> str:
    return f"{total % 2**64:016x}"


def digest_of_sums(sums: Iterable[str]) -> str:
    """Each array's sum is hidden, since two runs' sums would give away a row that only one has."""
    return hashlib.sha256(" ".join(sums).encode()).hexdigest()


def _sum_of_hashes(blocks: list[Array], first: int) -> int:
    """Each row is hashed with its number, so any worker can do any block.

    Row i, of 32-bit words w_j, has the hash mix(0x9E3779B97F4A7C15 i + sum of w_j (mix(j + 1) | 1))
    modulo 2^64, where mix is the output function of SplitMix64.
    """
    block = np.asarray(to_host(blocks[0]))
    if block.dtype.kind not in "biuf":
        block = np.vectorize(lambda item: zlib.crc32(str(item).encode()), [int])(block)
    kind = "<f4" if block.dtype.str[1:] == "f4" else "<f8" if block.dtype.kind == "f" else "<i8"
    words = np.ascontiguousarray(block, kind).reshape(len(block), -1).view("<u4")
    return _native.kernels().hash_rows(np.require(words, requirements="A"), first)


def probe(run: Run) -> Probe | None:
    """None for a model that its settings and its data describe in full."""
    density = run.density
    if isinstance(density, HasKnownLikelihood) and not isinstance(density, HasProbedPrior):
        return None
    found = _evaluate(run, _probe_points(run))
    if density.calls_python:
        again = _evaluate(run, found["points"])
        if gradients_differ(density, found["gradients"], again["gradients"]):
            found["gradients"][:] = np.nan
        if _log_densities_differ(density, found["log_densities"], again["log_densities"]):
            found["log_densities"][:] = np.nan
    return found


def _probe_points(run: Run) -> Array:
    """A chain's position, a point beside it, and others from its bulk out to its far tails.

    Then the other chains and the other modes, since a change to one mode may not show in another.
    """
    assert run.checkpoint
    plan, metric, dim = run.plan, run.plan.metric, run.density.dim
    count = 1 if run.density.n_rows else int(np.clip(1024 // dim, 2, MOST_POINTS_ABOUT_A_CHAIN - 2))
    u = run.checkpoint.state.position.reshape(run.chains, -1, dim)[:count, 0].astype(float)
    point, *others = metric.to_target(u) if metric else u
    # The start is often zero, where a prior's scale and much else leave no mark.
    nudge = (0.01 + 0.005 * np.cos(np.arange(dim))) * np.where(point == 0, 1, point)
    # The widest first, so that the gradient is taken there.
    radii = np.geomspace(6, 0.5, count)[:, None]
    moves = radii * np.random.default_rng(0).standard_normal((count, dim))
    around = point + (metric.forward(moves) if metric else moves)
    in_modes = [mode.to_target(moves[-1]) for mode in plan.modes]
    # Only a model whose likelihood is known jumps by blocks, so those jumps need no points.
    in_modes += [j.centres + moves[-1] @ j.forward for j in plan.jumps if j.project is None]
    return np.vstack([point, point + nudge, around, *others, *in_modes])


def _evaluate(run: Run, points: Array) -> Probe:
    if isinstance(run.density, HasProbedPrior):
        with np.errstate(all="ignore"):
            values, gradients = run.density.probe_prior(points)
    else:
        with on_host_points(run) as density:
            gradients = _where_defined(density.gradient, points[:GRADIENT_POINTS], (density.dim,))
        values = _log_densities(run, points)
    return {"points": points, "gradients": gradients, "log_densities": values}


def _log_densities(run: Run, points: Array) -> Array:
    """-inf where the function gives NaN, which a Metropolis test takes alike."""
    if not run.density.has_log_density:
        return np.full(len(points), np.nan)
    with on_host_points(run) as density:
        return _where_defined(lambda x: np.fmax(density.log_density(x), -np.inf), points, ())


@contextmanager
def on_host_points(run: Run) -> Iterator[Density]:
    """A GPU run's functions take only arrays on the GPU, which its backend sees to."""
    density = run.density
    name = "cuda" if density.on_device else run.backend if density.calls_python else "numpy"
    with np.errstate(all="ignore"), BACKENDS[name](density, density.dtype, 1) as backend:
        yield backend.density


def _where_defined(function: Callable[[Array], Array], x: Array, shape: tuple[int, ...]) -> Array:
    """NaN where it raises. The caller's function need not be defined where no chain has been."""
    values = np.full((len(x), *shape), np.nan)
    for i in range(len(x)):
        with suppress(Exception):
            values[i] = function(x[i, None].copy())[0]
    return values


def gradients_differ(density: Density, then: Array, now: Array, slack: Array | float = 0) -> bool:
    return _differ(then, now, slack + _tolerance(density) * np.abs(_finite(then)).max(axis=0))


def _leak(density: Density, probe: Probe) -> Array | float:
    """Rounding lets a little of a joint prior's strongest direction into every coordinate, which in
    a far weaker one is all of the gradient. Coordinates are compared over the probe's range."""
    if not isinstance(density, HasProbedPrior):
        return 0.0
    spread = np.ptp(probe["points"], axis=0)
    return 1e-11 * (np.abs(_finite(probe["gradients"])) * spread).max() / spread


def _log_densities_differ(density: Density, then: Array, now: Array) -> bool:
    """Beyond the constant that makes the first finite values equal."""
    first = np.isfinite(then).argmax()
    shift = _finite(now)[first] - _finite(then)[first]
    size = np.maximum(np.abs(_finite(then)), np.abs(_finite(now)))
    slack = _tolerance(density) * (size + size[first])
    if density.calls_python and density.n_rows:
        slack /= density.n_rows**0.5  # the rows' rounding errors mostly cancel
    return _differ(then + shift, now, slack)


def _tolerance(density: Density) -> float:
    """Another machine rounds otherwise. The caller's functions may work in float32, and a prior
    may come of inverting a matrix."""
    if density.calls_python:
        return 1e-6
    return 1e-7 if isinstance(density, HasProbedPrior) else 1e-10


def _finite(values: Array) -> Array:
    return np.nan_to_num(values, posinf=0, neginf=0)


@np.errstate(all="ignore")
def _differ(then: Array, now: Array, slack: Array) -> bool:
    return not (np.isnan(then) | np.isclose(now, then, rtol=0, atol=slack)).all()
