"""Reading a stored run, as its last commit left it."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np

from sgmc._core.density import Density
from sgmc._core.validation import Array
from sgmc._engine.plan import Checkpoint, State
from sgmc._run.absent import Absent
from sgmc._run.run import Run

from . import files, identity, schema, soundness, version1
from .abilities import HasProbedPrior
from .files import DRAWS, NAMES, SCHEDULE, Extent, Extents, damaged
from .identity import Identity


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
        run = Run(Absent(tuple(names), recorded), **content["request"])
        if not (type(self.count) is type(planned) is int and 0 <= self.count <= planned):
            raise ValueError("the counts of draws do not fit")
        if len(names) != recorded["dim"]:
            raise ValueError("the names do not fit")
        soundness.check_arguments(run)
        self.run = run = replace(run, draws=planned)
        if content["plan"] is None:
            self.values: Array = np.empty((run.chains, 0, len(names)), run.dtype)
            self.scheduled: Callable[[str], Array] = lambda name: np.empty(0)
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
        soundness.check_tuned(run, recorded["rows"])
        # A function that is not stored may have been a cycle, whose exploring keeps no draws.
        is_stored = not isinstance(run.plan.dynamics.step_size, schema.Unstored)
        if is_stored and run.keeping.iteration(self.count) < content["iteration"]:
            raise ValueError("the state is ahead of the draws")
        for name in self.extents.keys() & {DRAWS, SCHEDULE}:
            files.check_file(folder, name, self.extents[name], verify=verify)
        self.values, self.scheduled = map_draws(folder, self.extents, run, self.count)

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
        return version1.in_present_coordinates(run) if self.is_version_1 else run


def growing_files(run: Run) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    """Each with the shape and the dtype of a row."""
    schedule = {SCHEDULE: ((2,), np.dtype(float))} if run.plan.dynamics.scheduled else {}
    return {DRAWS: ((run.chains, run.density.dim), np.dtype(run.precision)), **schedule}


def map_draws(
    folder: Path, extents: Extents, run: Run, count: int
) -> tuple[Array, Callable[[str], Array]]:
    """The draws shaped (chains, draws, dim), and what gives each one's step size or temperature."""
    mapped = {
        name: files.map_rows(folder / name, extents[name], (count, *shape), dtype)
        for name, (shape, dtype) in growing_files(run).items()
    }

    def scheduled(name: str) -> Array:
        if SCHEDULE in mapped:
            return np.asarray(mapped[SCHEDULE][:, schema.SCHEDULED.index(name)])
        return np.broadcast_to(float(getattr(run.plan.dynamics, name)), count)

    return mapped[DRAWS].swapaxes(0, 1), scheduled
