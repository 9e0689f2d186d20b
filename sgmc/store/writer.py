"""Making a run's folder, and committing to it."""

import json
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..plan import Checkpoint
from ..targets.base import BaseTarget
from ..tuning.request import Course, Request
from ..validation import Array
from . import codec, files, identity
from .files import DRAWS, LOCK, MANIFEST, NAMES, NEXT_MANIFEST, Extents
from .saved import Saved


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
        self._digests: Future[list[str]] | None = None
        self._tuned = False
        self.resources = ExitStack()  # closed before the lock is freed

    @classmethod
    def create(cls, folder: Path, target: BaseTarget, request: Request, version: str) -> Self:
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
            writer._describe(target, request, version)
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
        writer.content = {name: v for name, v in saved.manifest.items() if name != "files"}
        writer.extents, writer._synced = dict(saved.extents), saved.extents
        return writer, saved

    def _describe(self, target: BaseTarget, request: Request, version: str) -> None:
        names = json.dumps(list(target.names)).encode()
        self.extents = {NAMES: files.write_file(self.folder / NAMES, [names])}
        known = identity.outline(target)
        known.update(description=target._describe(), shapes=list((target._shapes or {}).items()))
        known["special"] = list(target._special)
        self.content = {
            "written_by": f"sgmc {version}",
            "draws": 0,
            "planned_draws": request.draws,
            "iteration": 0,
            "state": None,
            "findings": None,
            "target": self._encode(known),
            "request": self._encode(request),
            "plan": None,
        }

    def _encode(self, value: Any) -> Any:
        def keep(array: Array) -> str:
            known = (name for name, other in self._unwritten.items() if other is array)
            number = sum(name.startswith("array-") for name in self.extents | self._unwritten)
            self._unwritten[name := next(known, f"array-{number}.npy")] = array
            return name

        return codec.encode(value, keep)

    def read_data(self, target: BaseTarget) -> None:
        """Begin the pass over the data for its digests, which can run beside tuning."""
        self._digests = self.thread.submit(identity.digests, target, self._stop)

    def settle(self, target: BaseTarget, course: Course, start: Checkpoint) -> None:
        """Add what tuning chose to the next commit."""
        probed = identity.probe(target, course, start)
        self.content["target"]["probe"] = self._encode(probed)
        self.content.update(
            plan=self._encode(course.plan),
            settings=self._encode(course.settings),
            warmup_iterations=course.warmup,
            thin_iterations=course.thin,
            warnings=list(course.warnings),
        )
        self._tuned = True

    def commit(self, checkpoint: Checkpoint | None = None, **changes: Any) -> None:
        if self._digests:
            self.content["target"]["digests"] = self._digests.result()
        for name in list(self._unwritten):
            self.extents[name] = files.write_array(self.folder / name, self._unwritten[name])
            del self._unwritten[name]
        state = self.content["state"]
        if checkpoint and state != (name := f"state-{checkpoint.iteration}.npy"):
            self.extents[name] = files.write_array(self.folder / name, _records(checkpoint))
            self.extents.pop(state, None)
            changes.update(state=name, iteration=checkpoint.iteration)
        self.content.update(changes)
        files.write_manifest(self.folder, self.content, self.extents, self._synced)
        self._synced = dict(self.extents)
        if checkpoint:
            # The new manifest must be on the disk before the old state goes.
            files.sync([self.folder])
            for path in self.folder.glob("state-*.npy"):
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
    parts = checkpoint.state._asdict()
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
