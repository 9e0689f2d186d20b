"""Reading a stored run, as its last commit left it.

The compiled loops trust a plan and a state, so those from a file are checked first.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np

from sgmc._core import Array, Batches, Centring, Density, LinearMap, Metric
from sgmc._core.centring import MOST_HUBS
from sgmc._core.minibatch import ALIAS_SLOT, SCHEMES
from sgmc._engine import (
    Checkpoint,
    Dynamics,
    Friction,
    Jump,
    NoUTurn,
    Plan,
    SplitLeapfrog,
    State,
    Subsampled,
)
from sgmc._engine.dynamics import MOST_DEPTH, OwnDynamics
from sgmc._engine.integrators import INTEGRATORS
from sgmc._engine.metropolis import BATCH
from sgmc._run.reports import added_columns
from sgmc._run.run import BACKENDS, Absent, Run

from . import files, identity, schema, version1
from .files import DRAWS, GROWING, NAMES, REPORTED, SCHEDULE, STATS, Extent, Extents, damaged
from .identity import HasProbedPrior, Identity


class StoredRun:
    """`run` is on a stand-in for its target. `content` is the manifest, in the terms of the present
    version of the format, and `recorded` is what that says of the target."""

    def __init__(self, folder: Path, *, verify: bool = True) -> None:
        self.folder, manifest = folder, files.read_manifest(folder)
        while True:
            try:
                self._read(manifest, verify=verify)
                return
            except FileNotFoundError as error:
                # A writer removes the old state once it has committed the next.
                before, manifest = manifest, files.read_manifest(folder)
                if manifest == before:
                    raise damaged(folder, f"{Path(error.filename).name} is missing") from None
            except files.Damage:
                raise
            except schema.Unknown as error:
                raise ValueError(
                    f"The run at {folder} uses {error}, which only a newer version of sgmc knows. "
                    "Upgrade sgmc to open it."
                ) from None
            except (ValueError, TypeError, LookupError, AttributeError) as error:
                raise damaged(folder, f"{files.MANIFEST} makes no sense ({error})") from error

    def _read(self, manifest: dict[str, Any], *, verify: bool) -> None:
        folder, self.is_version_1 = self.folder, manifest["version"] == 1
        self.content = manifest = version1.migrated(manifest) if self.is_version_1 else manifest
        self.extents: Extents = {name: Extent(**e) for name, e in manifest["files"].items()}

        @cache
        def read(name: str) -> Array:
            files.check_file(folder, name, self.extents[name])
            return files.read_array(folder / name)

        # The state goes first, since a running writer soon replaces it.
        record = manifest["state"] and read(manifest["state"])
        content = schema.decode({**manifest, "files": None}, read)
        self.recorded = recorded = content["target"]
        self.count, planned = content["draws"], content["planned_draws"]
        self.findings: tuple[str, ...] | None = content["findings"]
        files.check_file(folder, NAMES, self.extents[NAMES])
        names = json.loads((folder / NAMES).read_bytes())
        _require("the request", manifest["request"].get(schema.TAG) == "request")
        run = Run(Absent(tuple(names), recorded), **content["request"])
        if not (type(self.count) is type(planned) is int and 0 <= self.count <= planned):
            raise ValueError("the counts of draws do not fit")
        if len(names) != recorded["dim"]:
            raise ValueError("the names do not fit")
        _check_arguments(run)
        self.run = run = replace(run, draws=planned)
        if content["plan"] is None:
            self.values: Array = np.empty((run.chains, 0, len(names)), run.dtype)
            self.statistic: Callable[[str], Array] = lambda name: np.empty(0)
            self.reported: Array | None = None
            return
        state = State(*(np.array(record[name], order="C") for name in schema.STATE))
        self.run = run = replace(
            run,
            tuned_plan=content["plan"],
            warmup_iterations=content["warmup_iterations"],
            thin_iterations=content["thin_iterations"],
            settings={**content["settings"], "draws": planned},
            warnings=content["warnings"],
            checkpoint=Checkpoint(state, content["iteration"]),
        )
        _check_tuned(run, recorded["rows"])
        # A function that is not stored may have been a cycle, whose exploring keeps no draws.
        is_stored = not isinstance(run.plan.dynamics.step_size, schema.Unstored)
        if is_stored and run.keeping.iteration(self.count) < content["iteration"]:
            raise ValueError("the state is ahead of the draws")
        for name in self.extents.keys() & GROWING:
            files.check_file(folder, name, self.extents[name], verify=verify)
        self.values, self.statistic, self.reported = map_draws(
            folder, self.extents, run, self.count
        )

    @property
    def portable_identity(self) -> Identity | None:
        """For a trace to carry. None if checking a target takes more, which is in the folder."""
        if self.is_version_1 or self.recorded.get("former_prior"):
            return None
        keys = self.recorded.keys() & Identity.__annotations__.keys()
        return cast(Identity, {name: self.recorded[name] for name in keys})

    def check_seed(self, seed: int) -> None:
        if seed != self.run.seed:
            raise ValueError(
                f"The run at {self.folder} is no longer the one that this trace came from."
            )

    def run_on(self, density: Density) -> Run:
        """The run on the density that made it, or else an error. That is the one given, unless it
        has the default prior and the run has the default of version 1."""
        former = self.recorded.get("former_prior")
        if former and self.run.checkpoint and isinstance(density, HasProbedPrior):
            density = density.with_former_default_prior(former)
        run = replace(self.run, density=density)
        identity.check(run, self.recorded, self.run.density.names)
        if self.is_version_1 and run.checkpoint:
            version1.check(run, self.recorded["row_probe"], self.values)
        identity.check_support(run, self.values)
        identity.check_report(density, self.run.density, self.values, self.reported)
        return version1.in_present_coordinates(run) if self.is_version_1 else run


def growing_files(run: Run) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    """Each with the shape and the dtype of a row."""
    layout: dict[str, tuple[tuple[int, ...], np.dtype]] = {}
    layout[DRAWS] = (run.chains, run.density.dim), np.dtype(run.precision)
    if run.plan.dynamics.scheduled:
        layout[SCHEDULE] = (2,), np.dtype(float)
    if recorded := run.plan.dynamics.recorded:
        layout[STATS] = (run.chains,), np.dtype(list(recorded.items()))
    if width := added_columns(run.density):
        layout[REPORTED] = (run.chains, width), np.dtype(float)
    return layout


def map_draws(
    folder: Path, extents: Extents, run: Run, count: int
) -> tuple[Array, Callable[[str], Array], Array | None]:
    """The draws shaped (chains, draws, dim), what gives a statistic of theirs by name, and any
    values of the density's report."""
    mapped = {
        name: files.map_rows(folder / name, extents[name], (count, *shape), dtype)
        for name, (shape, dtype) in growing_files(run).items()
    }

    def statistic(name: str) -> Array:
        if name in run.plan.dynamics.recorded:
            return np.asarray(mapped[STATS][name].T)
        if SCHEDULE in mapped:
            return np.asarray(mapped[SCHEDULE][:, schema.SCHEDULED.index(name)])
        return np.broadcast_to(float(getattr(run.plan.dynamics, name)), count)

    reported = mapped[REPORTED].swapaxes(0, 1) if REPORTED in mapped else None
    return mapped[DRAWS].swapaxes(0, 1), statistic, reported


def _check_arguments(run: Run) -> None:
    dim = run.density.dim
    _require("the request", run.backend in BACKENDS)
    _counts("the request", run.draws, run.thin, run.chains, run.threads or 1)
    _counts("the request", run.seed, run.warmup or 0, least=0)
    _require("the dtype", run.dtype in (None, "float32", "float64"))
    _shaped("init", run.init, (1, dim), (run.chains, dim))


def _check_tuned(run: Run, rows: int | None) -> None:
    assert run.checkpoint
    plan, settings, checkpoint, dim = run.plan, run.settings, run.checkpoint, run.density.dim
    _counts("the thinning", run.thin_iterations)
    _counts("the iteration", run.warmup_iterations, checkpoint.iteration, least=0)
    _require("the dtype", settings["dtype"] in ("float32", "float64"))
    _require("the backend", settings["backend"] == run.backend)
    _require("the plan", isinstance(plan, Plan) and np.shape(plan.limit) == (dim,))
    _require("the key", isinstance(plan.key, int) and 0 <= plan.key < 2**64)
    _counts("the time between swaps", plan.swap_every)
    for rung in plan.rungs:
        _check_dynamics(rung, dim, settings["dtype"])
        _require("a replica", len(rung.memory) == len(plan.memory))
    _require("the modes", plan.metric or not (plan.modes or plan.jumps))
    _require("the jumps", not (plan.jumps and plan.hotter))
    for jump in plan.jumps:
        _require("a jump", isinstance(jump, Jump) and jump.fits(dim))
    metrics = [plan.metric, plan.sufficient, *plan.modes]
    if plan.batches and (weighting := plan.batches.weighting):
        orders = (None,) if isinstance(plan.dynamics, Subsampled) else (0, 1, 2)
        _require(
            "the weighting", weighting.order in orders and isinstance(weighting.metric, Metric)
        )
        _counts("the weighting", weighting.most_heavy)
        _counts("the weighting", weighting.exact_rows, least=0)
        _require("the weighting", weighting.exact_rows < min(plan.batches.size, rows or 0))
        if weighting.lines is not None:
            _places("the weighting", weighting.lines, dim)
        metrics.append(weighting.metric)
    for metric in filter(None, metrics):
        _require("the basis", np.shape(metric.centre) == (dim,))
        _check_map(metric.forward, dim)
        _check_map(metric.inverse, dim)
        if metric.centring is not None:
            _check_centring(metric.centring, dim)
    if plan.batches is not None:
        _check_batches(plan.batches, dim, rows)
    expected = State.at(plan, np.zeros((1, dim)), np.dtype(settings["dtype"]).type)
    for name, part, like in zip(schema.STATE, checkpoint.state, expected, strict=True):
        shape = (run.chains, *like.shape[1:])
        _require(f"the state's {name}", (part.shape, part.dtype) == (shape, like.dtype))


def _check_dynamics(plan: Plan, dim: int, dtype: str) -> None:
    dynamics, batches = plan.dynamics, plan.batches
    _require("the dynamics", isinstance(dynamics, Dynamics))
    _counts("the number of steps", dynamics.n_steps)
    adaptive = [dynamics.rmsprop is not None, bool(getattr(dynamics, "thermostat", False))]
    _require("the dynamics", not all(adaptive))
    _require("the coefficients", dynamics.width in ((1,) if any(adaptive) else (1, dim)))
    if isinstance(dynamics, Friction):
        _require("the integrator", dynamics.integrator in INTEGRATORS)
    if isinstance(dynamics, SplitLeapfrog):
        depth = dynamics.max_depth if isinstance(dynamics, NoUTurn) else 1
        _counts("the trajectory", depth - 1, dynamics.splits, least=0)
        _require("the trajectory", max(depth, dynamics.splits) <= MOST_DEPTH and not batches)
    if isinstance(dynamics, OwnDynamics):
        _counts("the renewal", *(getattr(dynamics, name) for name in dynamics.stored_counts))
    if isinstance(dynamics, Subsampled):
        tested = batches and batches.scheme == "weighted" and batches.size == BATCH
        expanded = batches and batches.expansion and batches.expansion.hessian
        _require("the subsampled test", tested and expanded and plan.metric and dtype == "float64")


def _check_map(linear: LinearMap, dim: int) -> None:
    rank = dim if linear.left is None else len(linear.left.T)
    _require("a linear map", linear.dim == dim and rank <= dim)
    _require("a linear map", linear.left is None or linear.right is not None)
    _shaped("a linear map", linear.diagonal, (dim,))
    _shaped("a linear map", linear.left, (dim, rank))
    _shaped("a linear map", linear.right, (rank, dim))
    hub = np.empty(0, "i8") if linear.hub is None else linear.hub
    _places("a linear map", hub, dim)
    _require("a linear map", linear.hub is None or not linear.is_dense)
    _shaped("a linear map", linear.from_hub, (len(hub) or -1, dim))
    _shaped("a linear map", linear.to_hub, (len(hub) or -1, dim))


def _check_centring(centring: Centring, dim: int) -> None:
    _places("the centring", centring.hubs, dim)
    _places("the centring", centring.members, dim)
    _require("the centring", len(centring.hubs) <= MOST_HUBS)
    members, hubs = len(centring.members), len(centring.hubs)
    shapes = [np.shape(part) for part in (centring.anchor, centring.terms, centring.pooling)]
    _require("the centring", shapes == [(dim,), (members, hubs, 3), (members, 2)])


def _check_batches(batches: Batches, dim: int, rows: int | None) -> None:
    _counts("the minibatch", batches.size, batches.n_rows, batches.recentre or 1)
    _require("the minibatch", batches.n_rows == rows and batches.scheme in SCHEMES)
    most = batches.n_rows if batches.scheme in ("shuffle", "subset") else 2**31
    _require("the minibatch", batches.size <= most)
    alias, slots = batches.alias, batches.n_rows
    # Only a run that was begun in version 1 of the format may hold the table itself.
    sources = (alias is not None) + (batches.weighting is not None)
    _require("the weighting", sources == (batches.scheme == "weighted"))
    _require("the weighting", batches.cumulative is None)
    _require("the exact rows", batches.exact is None)
    if (heavy := batches.heavy) is not None:
        _require("the heavy rows", alias is not None and heavy.ndim == 1 and heavy.dtype == "i8")
        gaps = np.diff(heavy, prepend=-1, append=slots)
        _require("the heavy rows", len(heavy) < slots and 0 < gaps.min() <= gaps.max() <= slots + 1)
        slots = len(heavy) + 1
    if alias is not None:
        _require("the alias table", (alias.shape, alias.dtype) == ((slots,), ALIAS_SLOT))
        _require("the alias table", 0 <= alias["other"].min() <= alias["other"].max() < slots)
    if (expansion := batches.expansion) is not None:
        shapes = np.shape(expansion.centre), np.shape(expansion.gradient)
        _require("the control variate", shapes == ((dim,), (dim,)))
        if expansion.hessian is not None:
            _check_map(expansion.hessian, dim)


def _counts(what: str, *values: object, least: int = 1) -> None:
    _require(what, all(type(value) is int and value >= least for value in values))


def _places(what: str, places: Array, dim: int) -> None:
    """They must be rising coordinates."""
    _require(what, places.ndim == 1 and places.dtype == "i8" and (abs(places) < dim).all())
    _require(what, (np.diff(places, prepend=-1, append=dim) > 0).all())


def _shaped(what: str, array: Array | None, *shapes: tuple[int, ...]) -> None:
    _require(what, array is None or (array.shape in shapes and array.dtype.kind == "f"))


def _require(what: str, sound: object) -> None:
    if not sound:
        raise ValueError(f"{what} does not fit the rest of the run")
