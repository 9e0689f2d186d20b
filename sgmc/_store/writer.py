"""Making a run's folder, and committing to it."""

import json
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any, Self

import numpy as np

from sgmc._adapt.batches import without_table
from sgmc._core.density import Density
from sgmc._core.validation import Array
from sgmc._core.version import __version__
from sgmc._engine.plan import Checkpoint
from sgmc._run.absent import describe
from sgmc._run.run import Run

from . import codec, files, identity, probes, schema
from .files import DRAWS, LOCK, MANIFEST, NAMES, NEXT_MANIFEST, SCHEDULE, Extents
from .reader import Saved


class Writer:
    """Holds the folder's lock. `content` and `extents` are what the next commit will list.

    Slow work goes, in order, to one `thread`. That keeps the chains running, and keeps Ctrl-C out
    of the middle of a commit.
    """

    content: dict[str, Any]
    extents: Extents
    created = -np.inf  # by time.monotonic, if the run is new
    _made_folder: bool | None = None  # None for a run that was there before

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, files.Lock(folder)
        self.thread, self._stop = ThreadPoolExecutor(1, "sgmc-commit"), threading.Event()
        self._unwritten: dict[str, Array] = {}
        self._synced: Extents = {}
        self._digest: Future[str] | None = None
        self._tuned = False
        self.resources = ExitStack()  # closed before the lock is freed

    @classmethod
    def create(cls, folder: Path, run: Run) -> Self:
        """A new folder appears with its manifest in it, so a kill at any moment leaves a run."""
        place = folder
        if folder.exists():
            _check_vacant(folder)
        else:
            place = folder.with_name(f".sgmc-{os.urandom(8).hex()}")
            try:
                place.mkdir(parents=True)
            except OSError as error:
                raise explained(error, folder, resumable=False) from error
        writer = cls(place)
        if (place / MANIFEST).exists():
            writer.close()
            raise _taken(folder)
        writer._made_folder, writer.created = place != folder, time.monotonic()
        try:
            writer._describe(run)
            writer.commit()
            if place != folder:
                writer.folder = place.rename(folder)
        except BaseException as error:
            writer.close(discard=True)
            if isinstance(error, OSError):
                beaten = (folder / MANIFEST).exists()
                raise _taken(folder) if beaten else explained(error, folder, False) from error
            raise
        writer.thread.submit(files.sync, [folder, folder.parent])
        return writer

    @classmethod
    def reopen(cls, folder: Path) -> tuple[Self, Saved]:
        files.read_manifest(folder)  # before a lock is left in a folder that holds no run
        writer = cls(folder)
        try:
            saved = Saved(folder)
        except BaseException:
            writer.close()
            raise
        kept = saved.content.keys() - {"files", "version"}
        writer.content = {name: v for name, v in saved.content.items() if name in kept}
        writer.extents, writer._synced = dict(saved.extents), saved.extents
        return writer, saved

    def _describe(self, run: Run) -> None:
        names = json.dumps(list(run.density.names)).encode()
        self.extents = {NAMES: files.write_file(self.folder / NAMES, [names])}
        self.content = {
            "written_by": f"sgmc {__version__}",
            "draws": 0,
            "planned_draws": run.draws,
            "iteration": 0,
            "state": None,
            "findings": None,
            "target": self._outlined(run.density),
            "request": self._encode(run),
            "plan": None,
        }

    def _outlined(self, target: Density) -> dict[str, Any]:
        return self._encode({**identity.outline(target), **describe(target)})

    def _encode(self, value: Any) -> Any:
        def keep(array: Array) -> str:
            known = (name for name, other in self._unwritten.items() if other is array)
            taken = self.extents.keys() | self._unwritten.keys()
            free = (name for name in map("array-{}.npy".format, count()) if name not in taken)
            self._unwritten[name := next(chain(known, free))] = array
            return name

        return codec.encode(value, keep)

    def read_data(self, target: Density) -> None:
        """Begin the pass over the data for its digest, which can run beside tuning."""
        self._digest = self.thread.submit(identity.digest, target, self._stop)

    def settle(self, run: Run) -> None:
        """Add what tuning chose to the next commit.

        The target is described again. A run that was killed while tuning has no draws to splice,
        and may begin afresh on another prior.
        """
        self.content["target"] = self._outlined(run.density)
        self._add_probe_and_plan(run)
        self.content.update(
            settings=self._encode(run.settings),
            warmup_iterations=run.warmup_iterations,
            thin_iterations=run.thin_iterations,
            warnings=list(run.warnings),
        )
        self._tuned = True

    def migrate(self, run: Run) -> None:
        """Add to the next commit what a run of version 1 lacks, and drop what tells of its rows."""
        known = {name: v for name, v in self.content["target"].items() if name != "row_probe"}
        words = {"vocabulary": known.get("vocabulary")}  # the target may have left them out
        self.content["target"] = known | self._encode(identity.outline(run.density)) | words
        self._add_probe_and_plan(run)
        # Its coordinates may have changed, and its file must last until the commit.
        assert run.checkpoint
        self.content["state"] = self._encode(_records(run.checkpoint))["file"]

    def _add_probe_and_plan(self, run: Run) -> None:
        self.content["target"]["probe"] = self._encode(probes.take(run))
        plan = run.plan
        can_rebuild = plan.batches and plan.batches.weighting
        self.content["plan"] = self._encode(without_table(plan) if can_rebuild else plan)

    def commit(self, checkpoint: Checkpoint | None = None, **changes: Any) -> None:
        if self._digest:
            self.content["target"]["digest"] = self._digest.result()
        for name in list(self._unwritten):
            self.extents[name] = files.write_array(self.folder / name, self._unwritten[name])
            del self._unwritten[name]
        kept = self.content["iteration"] if self.content["state"] else None
        if checkpoint and checkpoint.iteration != kept:
            name = f"state-{checkpoint.iteration}.npy"
            self.extents[name] = files.write_array(self.folder / name, _records(checkpoint))
            changes.update(state=name, iteration=checkpoint.iteration)
        self.content.update(changes)
        used = {NAMES, DRAWS, SCHEDULE, self.content["state"], *codec.files_named(self.content)}
        self.extents = {name: extent for name, extent in self.extents.items() if name in used}
        files.write_manifest(self.folder, self.content, self.extents, self._synced)
        self._synced = dict(self.extents)
        if checkpoint:
            # The new manifest must be on the disk before the files that it has dropped go.
            files.sync([self.folder])
            for path in self.folder.glob("*-*.npy"):
                if files.LISTED.fullmatch(path.name) and path.name not in self.extents:
                    path.unlink()

    def close(self, discard: bool = False) -> None:
        self._stop.set()
        try:
            self.thread.shutdown(cancel_futures=True)
            self.resources.close()
            if discard and self._made_folder is not None:
                with suppress(OSError):
                    for name in sorted(_ours(self.folder), key=lambda name: name != MANIFEST):
                        (self.folder / name).unlink()
                    if self._made_folder:
                        self.folder.rmdir()
        finally:
            self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A new run that tuning refused holds nothing, and would only block the corrected call.
        self.close(discard=isinstance(error, Exception) and not self._tuned)


def _records(checkpoint: Checkpoint) -> Array:
    """The state as one record a chain."""
    parts = dict(zip(schema.STATE, checkpoint.state, strict=True))
    fields = [(name, part.dtype, part.shape[1:]) for name, part in parts.items()]
    records = np.empty(len(checkpoint.state.position), fields)
    for name, part in parts.items():
        records[name] = part
    return records


def _ours(folder: Path) -> list[str]:
    fixed = (MANIFEST, NEXT_MANIFEST, LOCK)
    return [name for name in os.listdir(folder) if name in fixed or files.LISTED.fullmatch(name)]


def _check_vacant(folder: Path) -> None:
    """It may hold only what a kill left of a run that had no manifest yet."""
    if folder.is_dir():
        names = set(os.listdir(folder)) - {"lost+found"}
        if {MANIFEST, LOCK} <= names:
            files.Lock(folder).release()
        if MANIFEST in names:
            raise _taken(folder)
        if not names or (LOCK in names and DRAWS not in names and names == set(_ours(folder))):
            return
    raise FileExistsError(
        f"{folder} already exists, and is not an empty folder. Give store a new path."
    )


def _taken(folder: Path) -> FileExistsError:
    return FileExistsError(
        f"A run already exists at {folder}. Open it with sgmc.load, continue it with sgmc.resume, "
        "or give store a new path."
    )


def explained(error: OSError, folder: Path, resumable: bool = True) -> OSError:
    remedy = (
        "The draws committed so far are safe. If the disk is full, free some space or move the "
        "folder, and then go on with sgmc.resume(path, target)."
        if resumable
        else "Give store a path on a disk that is writable and not full."
    )
    return OSError(error.errno, f"Cannot write the run at {folder}: {error.strerror}. {remedy}")
