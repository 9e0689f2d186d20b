"""Reading a stored run, as its last commit left it."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import cast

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


class Saved:
    """`run` is on a stand-in for its target. `content` is the manifest, in the terms of the present
    version of the format."""

    def __init__(self, folder: Path, verify: bool = True) -> None:
        self.folder, self.manifest = folder, files.read_manifest(folder)
        while True:
            try:
                self._read(verify)
                return
            except FileNotFoundError as error:
                # A writer removes the old state once it has committed the next.
                before, self.manifest = self.manifest, files.read_manifest(folder)
                if self.manifest == before:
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

    def _read(self, verify: bool) -> None:
        folder, manifest = self.folder, self.manifest
        self.is_version_1 = manifest["version"] == 1
        self.content = manifest = version1.migrated(manifest) if self.is_version_1 else manifest
        self.extents: Extents = {name: Extent(**e) for name, e in manifest["files"].items()}

        @cache
        def read(name: str) -> Array:
            files.check_file(folder, name, self.extents[name])
            return files.read_array(folder / name)

        # The state goes first, since a running writer soon replaces it.
        record = manifest["state"] and read(manifest["state"])
        content = schema.decode({**manifest, "files": None}, read)
        self.known, self.count, planned = (
            content["target"],
            content["draws"],
            content["planned_draws"],
        )
        self.findings: tuple[str, ...] | None = content["findings"]
        files.check_file(folder, NAMES, self.extents[NAMES])
        names, known = json.loads((folder / NAMES).read_bytes()), self.known
        run = Run(Absent(tuple(names), known), **content["request"])
        if not (type(self.count) is type(planned) is int and 0 <= self.count <= planned):
            raise ValueError("the counts of draws do not fit")
        if len(names) != known["dim"]:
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
        soundness.check_tuned(run, known["rows"])
        # A function that is not stored may have been a cycle, whose exploring keeps no draws.
        whole = not isinstance(run.plan.dynamics.step_size, schema.Unstored)
        if whole and run.keeping.iteration(self.count) < content["iteration"]:
            raise ValueError("the state is ahead of the draws")
        for name in self.extents.keys() & {DRAWS, SCHEDULE}:
            files.check_file(folder, name, self.extents[name], verify)
        self.values, self.scheduled = map_draws(folder, self.extents, run, self.count)

    @property
    def portable_identity(self) -> Identity | None:
        """For a trace to carry. None if checking a target takes more, which is in the folder."""
        if self.is_version_1 or self.known.get("former_prior"):
            return None
        keys = self.known.keys() & Identity.__annotations__.keys()
        return cast(Identity, {name: self.known[name] for name in keys})

    def check_seed(self, seed: int) -> None:
        if seed != self.run.seed:
            raise ValueError(
                f"The run at {self.folder} is no longer the one that this trace came from."
            )

    def run_on(self, density: Density) -> Run:
        """The run on the density that made it, or else an error. That is the one given, unless it
        has the default prior and the run has the default of version 1."""
        former, is_tuned = self.known.get("former_prior"), self.run.checkpoint is not None
        if is_tuned and former and isinstance(density, HasProbedPrior):
            density = density.with_former_default_prior(former)
        run = replace(self.run, density=density)
        identity.check(density, self.known, self.run.density.names, run.backend)
        if is_tuned and self.is_version_1:
            if probe := self.known["row_probe"]:
                version1.check_gradients(density, run.backend, probe)
            version1.check_bounds(run, self.values)
        if is_tuned:
            identity.check_draws(run, self.values)
        if not (self.is_version_1 and (former := version1.former_coordinates(density))):
            return run
        if run.checkpoint:
            plan, checkpoint = former.run(run.plan, run.checkpoint)
            return replace(run, tuned_plan=plan, checkpoint=checkpoint)
        return run if run.init is None else replace(run, init=former.points(run.init))


def layout(run: Run) -> dict[str, tuple[tuple[int, ...], str]]:
    """The files that grow, with the shape and dtype of a row."""
    dynamics, shape = run.plan.dynamics, (run.chains, len(run.plan.limit))
    schedule = {SCHEDULE: ((2,), "float64")} if dynamics.scheduled else {}
    return {DRAWS: (shape, run.settings["dtype"]), **schedule}


def map_draws(
    folder: Path, extents: Extents, run: Run, count: int
) -> tuple[Array, Callable[[str], Array]]:
    """The draws shaped (chains, draws, dim), and what gives each one's step size or temperature."""
    mapped = {
        name: files.map_rows(folder / name, extents[name], (count, *shape), np.dtype(dtype))
        for name, (shape, dtype) in layout(run).items()
    }

    def scheduled(name: str) -> Array:
        value = getattr(run.plan.dynamics, name)
        if SCHEDULE in mapped:
            return np.asarray(mapped[SCHEDULE][:, schema.SCHEDULED.index(name)])
        return np.broadcast_to(float(value), count)

    return mapped[DRAWS].swapaxes(0, 1), scheduled
