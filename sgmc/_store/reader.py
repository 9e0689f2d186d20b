"""Reading a stored run, as its last commit left it."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np

from sgmc._core.density import Density
from sgmc._core.validation import Array
from sgmc._engine.plan import Checkpoint, State
from sgmc._models.glm.density import GLMDensity
from sgmc._run.absent import Absent
from sgmc._run.run import Course, Request

from . import codec, files, identity, schema, soundness, version1
from .far_bounds import FormerCoordinates
from .files import DRAWS, NAMES, SCHEDULE, Extent, Extents, damaged
from .identity import Identity


class Saved:
    """`course` and `checkpoint` are None until tuning has ended.

    `content` is the manifest, in the terms of the present version of the format.
    """

    request: Request
    course: Course | None = None
    checkpoint: Checkpoint | None = None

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
            except codec.Unknown as error:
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
        content = codec.decode({**manifest, "files": None}, read)
        self.known, self.request = content["target"], content["request"]
        self.count, self.planned = content["draws"], content["planned_draws"]
        self.findings: tuple[str, ...] | None = content["findings"]
        files.check_file(folder, NAMES, self.extents[NAMES])
        names, known = json.loads((folder / NAMES).read_bytes()), self.known
        self.absent = Absent(tuple(names), known)
        soundness.check_request(self.request, self.known["dim"])
        if not (type(self.count) is type(self.planned) is int and 0 <= self.count <= self.planned):
            raise ValueError("the counts of draws do not fit")
        if len(names) != known["dim"]:
            raise ValueError("the names do not fit")
        if content["plan"] is None:
            return
        self.course = Course(
            self.request,
            content["plan"],
            content["warmup_iterations"],
            content["thin_iterations"],
            {**content["settings"], "draws": self.planned},
            content["warnings"],
        )
        state = State(*(np.array(record[name], order="C") for name in schema.STATE))
        self.checkpoint = Checkpoint(state, content["iteration"])
        soundness.check_course(self.course, self.checkpoint, self.known["dim"], self.known["rows"])
        keeping = self.course.plan.keeping(self.course.warmup, self.course.thin)
        # A function that is not stored may have been a cycle, whose exploring keeps no draws.
        whole = not isinstance(self.course.plan.dynamics.step_size, codec.Unstored)
        if whole and keeping.iteration(self.count) < self.checkpoint.iteration:
            raise ValueError("the state is ahead of the draws")
        for name in self.extents.keys() & {DRAWS, SCHEDULE}:
            files.check_file(folder, name, self.extents[name], verify)
        self.values, self.scheduled = map_draws(folder, self.extents, self.course, self.count)

    @property
    def portable_identity(self) -> Identity | None:
        """For a trace to carry. None if checking a target takes more, which is in the folder."""
        if self.is_version_1 or self.known.get("former_prior"):
            return None
        keys = self.known.keys() & Identity.__annotations__.keys()
        return cast(Identity, {name: self.known[name] for name in keys})

    def check_seed(self, seed: int) -> None:
        if seed != self.request.seed:
            raise ValueError(
                f"The run at {self.folder} is no longer the one that this trace came from."
            )

    def own_target(self, target: Density) -> Density:
        """The one that the run was made on, or else an error. It is the one given, unless that has
        the default prior and the run has the default of version 1.

        The run is put into the target's coordinates, so ask only once.
        """
        former = self.known.get("former_prior")
        if self.course and former and isinstance(target, GLMDensity) and target.prior.is_default:
            target = version1.under_former_prior(target, former)
        backend = self.request.backend
        identity.check(target, self.known, self.absent.names, backend)
        if self.course and self.checkpoint:
            if self.is_version_1:
                if probe := self.known["row_probe"]:
                    version1.check_gradients(target, backend, probe)
                version1.check_bounds(target, self.course, self.checkpoint, self.values)
            identity.check_draws(target, self.course, self.values)
        if self.is_version_1 and (coordinates := version1.former_coordinates(target)):
            self._move_from(coordinates)
        return target

    def _move_from(self, former: FormerCoordinates) -> None:
        if self.course and self.checkpoint:
            plan, self.checkpoint = former.run(self.course.plan, self.checkpoint)
            self.course = self.course._replace(plan=plan)
        elif self.request.init is not None:
            self.request = self.request._replace(init=former.points(self.request.init))


def layout(course: Course) -> dict[str, tuple[tuple[int, ...], str]]:
    """The files that grow, with the shape and dtype of a row."""
    dynamics, shape = course.plan.dynamics, (course.request.chains, len(course.plan.limit))
    schedule = {SCHEDULE: ((2,), "float64")} if dynamics.scheduled else {}
    return {DRAWS: (shape, course.settings["dtype"]), **schedule}


def map_draws(
    folder: Path, extents: Extents, course: Course, count: int
) -> tuple[Array, Callable[[str], Array]]:
    """The draws shaped (chains, draws, dim), and what gives each one's step size or temperature."""
    mapped = {
        name: files.map_rows(folder / name, extents[name], (count, *shape), np.dtype(dtype))
        for name, (shape, dtype) in layout(course).items()
    }

    def scheduled(name: str) -> Array:
        value = getattr(course.plan.dynamics, name)
        if SCHEDULE in mapped:
            return np.asarray(mapped[SCHEDULE][:, int(name == "temperature")])
        return np.broadcast_to(float(value), count)

    return mapped[DRAWS].swapaxes(0, 1), scheduled
