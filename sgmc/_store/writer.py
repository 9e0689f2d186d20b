"""Writing a run: its folder, its commits, and its draws, which go to disk as they are made."""

import json
import os
import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import numpy as np

from sgmc._adapt.batches import without_table
from sgmc._core import Array, Density, __version__
from sgmc._core.progress import phase
from sgmc._engine import Checkpoint, Draws
from sgmc._engine.sinks import convert_in_blocks, of_kept
from sgmc._run.reports import added_columns, as_reported
from sgmc._run.run import Run, describe

from . import files, identity, schema, version1
from .files import (
    DRAWS,
    GROWING,
    MANIFEST,
    NAMES,
    REPORTED,
    SCHEDULE,
    STATS,
    Extent,
    Extents,
    unwritable,
)
from .reader import StoredRun, growing_files, map_draws

# With a chunk and a sync on top, this still makes a commit a second.
COMMIT_SECONDS = 0.4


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
        self._digest: Future[str] | None = None  # None if the run was tuned before
        self.resources = ExitStack()  # closed before the lock is freed

    @classmethod
    def create(cls, store: object, run: Run) -> Self:
        """A new folder appears with its manifest in it, so a kill at any moment leaves a run."""
        place = folder = files.read_path("store", store)
        files.require_room(folder, run, run.draws)
        if folder.exists():
            files.check_vacant(folder)
        else:
            place = folder.with_name(f".sgmc-{os.urandom(8).hex()}")
            try:
                place.mkdir(parents=True)
            except OSError as error:
                raise unwritable(folder, error, resumable=False) from error
        writer = cls(place)
        if (place / MANIFEST).exists():
            writer.close()
            raise files.taken(folder)
        writer._made_folder, writer.created = place != folder, time.monotonic()
        try:
            writer._describe(run)
            writer.commit()
            if place != folder:
                writer.folder = place.rename(folder)
        except BaseException as error:
            writer.close(discard=True)
            if not isinstance(error, OSError):
                raise
            if (folder / MANIFEST).exists():
                raise files.taken(folder) from error
            raise unwritable(folder, error, resumable=False) from error
        writer.thread.submit(files.sync, [folder, folder.parent])
        writer._begin_digest(run.density)
        return writer

    @classmethod
    def reopen(cls, folder: Path) -> tuple[Self, StoredRun]:
        files.read_manifest(folder)  # before a lock is left in a folder that holds no run
        writer = cls(folder)
        try:
            stored = StoredRun(folder)
        except BaseException:
            writer.close()
            raise
        writer.content = {k: v for k, v in stored.content.items() if k not in ("files", "version")}
        writer.extents, writer._synced = dict(stored.extents), stored.extents
        return writer, stored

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

    def _outlined(self, density: Density) -> dict[str, Any]:
        return self._encode({**identity.outline(density), **describe(density)})

    def _encode(self, value: object) -> Any:
        return schema.encode(value, self._keep)

    def _keep(self, array: Array) -> str:
        """The name of the file that the next commit will write it to."""
        for name, other in self._unwritten.items():
            if other is array:
                return name
        taken = self.extents.keys() | self._unwritten.keys()
        name = next(name for name in map("array-{}.npy".format, count()) if name not in taken)
        self._unwritten[name] = array
        return name

    def _begin_digest(self, density: Density) -> None:
        """This pass over the data runs beside tuning."""
        self._digest = self.thread.submit(identity.digest, density, self._stop)

    def resume(self, run: Run, stored: StoredRun) -> Run:
        """Get ready to go on with a reopened run. For one of version 1, the next commit gains what
        it lacks, and drops what tells of its rows."""
        if run.checkpoint is None:
            self._begin_digest(run.density)
        elif stored.is_version_1:
            run, old = version1.with_weighting(run), self.content["target"]
            kept = {name: value for name, value in old.items() if name != "row_probe"}
            words = {"vocabulary": old.get("vocabulary")}  # the target may have left them out
            self.content["target"] = kept | self._encode(identity.outline(run.density)) | words
            self._record_tuning(run)
            # Its coordinates may have changed, and its file must last until the commit.
            assert run.checkpoint
            self.content["state"] = self._keep(_state_records(run.checkpoint))
        return run

    def sink(self, run: Run) -> "StoredDraws":
        """The place for a tuned run's draws. If it was tuned just now, the next commit says how."""
        if self._digest:
            # A run that was killed while tuning has no draws to splice, and may have begun afresh
            # on another prior, so the target is described again.
            self.content["target"] = self._outlined(run.density)
            self._record_tuning(
                run,
                settings=run.settings,
                warmup_iterations=run.warmup_iterations,
                thin_iterations=run.thin_iterations,
                warnings=run.warnings,
            )
        return StoredDraws(self, run)

    def _record_tuning(self, run: Run, **more: object) -> None:
        self.content["target"]["probe"] = self._encode(identity.probe(run))
        can_rebuild = run.plan.batches and run.plan.batches.weighting
        plan = without_table(run.plan) if can_rebuild else run.plan
        self.content |= self._encode({"plan": plan, **more})

    def commit(self, checkpoint: Checkpoint | None = None, **changes: Any) -> None:
        if self._digest:
            self.content["target"]["digest"] = self._digest.result()
        for name in list(self._unwritten):
            self.extents[name] = files.write_array(self.folder / name, self._unwritten[name])
            del self._unwritten[name]
        kept = self.content["iteration"] if self.content["state"] else None
        if checkpoint and checkpoint.iteration != kept:
            name = f"state-{checkpoint.iteration}.npy"
            self.extents[name] = files.write_array(self.folder / name, _state_records(checkpoint))
            changes.update(state=name, iteration=checkpoint.iteration)
        self.content.update(changes)
        used = {NAMES, *GROWING, self.content["state"], *schema.files_named(self.content)}
        self.extents = {name: extent for name, extent in self.extents.items() if name in used}
        files.write_manifest(self.folder, self.content, self.extents, self._synced)
        self._synced = dict(self.extents)
        if checkpoint:
            # The new manifest must be on the disk before the files that it has dropped go.
            files.sync([self.folder])
            for path in self.folder.glob("*-*.npy"):
                if files.LISTED.fullmatch(path.name) and path.name not in self.extents:
                    path.unlink()

    def close(self, *, discard: bool = False) -> None:
        self._stop.set()
        try:
            self.thread.shutdown(cancel_futures=True)
            self.resources.close()
            if discard and self._made_folder is not None:
                with suppress(OSError):
                    for name in files.own_files(self.folder):
                        (self.folder / name).unlink()
                    if self._made_folder:
                        self.folder.rmdir()
        finally:
            self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A new run that tuning refused holds nothing, and would only block the corrected call.
        self.close(discard=isinstance(error, Exception) and self.content["plan"] is None)


def _state_records(checkpoint: Checkpoint) -> Array:
    """The state as one record a chain."""
    parts = dict(zip(schema.STATE, checkpoint.state, strict=True))
    fields = [(name, part.dtype, part.shape[1:]) for name, part in parts.items()]
    records = np.empty(len(checkpoint.state.position), fields)
    for name, part in parts.items():
        records[name] = part
    return records


def _copy_draws(to: Array, values: Array) -> None:
    """Both are (draws, chains, dim). NumPy is slow over short axes, so each draw goes as one item,
    and a few chains go one at a time."""
    to, values = (a.view(f"V{a.shape[2] * a.itemsize}")[..., 0] for a in (to, values))
    for chains in range(to.shape[1]) if to.shape[1] <= 8 else [slice(None)]:
        to[:, chains] = values[:, chains]


class Written(NamedTuple):
    """Draws that are in their files, and a state that is no further on than they are."""

    draws: int
    extents: Extents
    checkpoint: Checkpoint


class StoredDraws(Draws):
    """The backend fills one buffer while a thread appends the other. A second thread commits."""

    def __init__(self, writer: Writer, run: Run) -> None:
        assert run.checkpoint
        self.folder: Path = writer.folder
        self._writer, self._run, self._convert = writer, run, run.density.converter()
        self.capacity, self.count = run.draws, writer.content["draws"]
        self._layout = growing_files(run)
        (chains, dim), dtype = self._layout[DRAWS]
        each = chains * (dim * dtype.itemsize + 8 * added_columns(run.density))
        # Small enough for the cache, unless chunks would then be too short to be worth their cost.
        length = max(1, min(max(2**21, 16 * each), 2**26) // each)
        self._buffers = [np.empty((chains, length, dim), dtype) for _ in range(2)]
        # In the file's order. Fresh memory for each chunk would cost more than the copy itself.
        self._staged = np.empty((length, chains, dim), dtype)
        extents = {}
        for name, (shape, dtype) in self._layout.items():
            first = len(files.header((0, *shape), dtype))
            extents[name] = writer.extents.get(name, Extent(first, first, 0))
        self._written = self._committed = Written(self.count, extents, run.checkpoint)
        self._files: dict[str, IO[bytes]] = {}
        try:
            for name in self._layout:
                files.unshare(self.folder / name)
                file = files.open_to_write(self.folder / name, new=False)
                self._files[name] = writer.resources.enter_context(file)
                self._cut(name, self._written, truncate=True)
        except OSError as error:
            raise unwritable(self.folder, error) from error
        self._appender = writer.resources.enter_context(ThreadPoolExecutor(1, "sgmc-append"))
        self._fault: Exception | None = None
        self._appending: Future[None] | None = None
        self._committing: Future[None] | None = None
        # Tuning that took a moment is not worth a commit of its own.
        self._due = writer.created + COMMIT_SECONDS
        if time.monotonic() >= self._due:
            self._commit_soon()

    def room(self) -> Array:
        return self._buffers[0][:, : self.capacity - self.count]

    def commit(self, kept: range, statistics: Mapping[str, Array]) -> None:
        if not kept:
            return
        new = self._buffers[0][:, : len(kept)]
        convert_in_blocks(self._convert, new)
        rows = {DRAWS: new.swapaxes(0, 1)}
        if SCHEDULE in self._layout:
            rows[SCHEDULE] = np.empty((len(kept), len(schema.SCHEDULED)))
            for column, name in enumerate(schema.SCHEDULED):
                rows[SCHEDULE][:, column] = of_kept(statistics[name], kept)
        if REPORTED in self._layout:
            rows[REPORTED] = as_reported(self._run.density, rows[DRAWS])
        if STATS in self._layout:
            rows[STATS] = np.empty((len(kept), self._run.chains), self._layout[STATS][1])
            for name in self._run.plan.dynamics.recorded:
                rows[STATS][name] = statistics[name].T
        if self._appending:
            self._appending.result()
        self._appending = self._appender.submit(self._append, rows)
        self._buffers.reverse()
        self.count += len(kept)

    @property
    def wants_checkpoint(self) -> bool:
        due = time.monotonic() >= self._due and self._written.draws < self.capacity
        return bool(self._fault) or (due and (not self._committing or self._committing.done()))

    def reached(self, checkpoint: Checkpoint) -> None:
        if self._fault:
            raise self._fault
        self._appender.submit(self._note_checkpoint, checkpoint)

    def finish(self, checkpoint: Checkpoint) -> tuple[Checkpoint, Exception | None]:
        phase("saving the draws")
        self._appender.shutdown()
        if not self._fault:
            self._written = self._written._replace(checkpoint=checkpoint)
        # After a failed sync, the next may report a success that is none.
        if not (self._committing and self._committing.exception()):
            self._writer.thread.submit(self._commit, last=True).exception()
        self.count, extents, checkpoint = self._committed
        mapped = map_draws(self.folder, extents, self._run, self.count)
        self._values, self._statistic, self.reported = mapped
        return checkpoint, self._fault

    def record(self, findings: list[str]) -> None:
        # The draws are safe. Without this note, a later reader is told that they are unchecked.
        self._writer.thread.submit(self._writer.commit, findings=findings).exception()

    def statistic(self, name: str) -> Array:
        return self._statistic(name)

    def _cut(self, name: str, written: Written, *, truncate: bool) -> None:
        """Make a file's header count these draws, and perhaps drop what lies beyond them."""
        shape, dtype = self._layout[name]
        files.write_all(self._files[name], files.header((written.draws, *shape), dtype), 0)
        if truncate:
            self._files[name].truncate(written.extents[name].end)

    def _append(self, rows: dict[str, Array]) -> None:
        if self._fault:
            return
        with self._noting_faults():
            draws, extents, checkpoint = self._written
            staged = self._staged[: len(rows[DRAWS])]
            _copy_draws(staged, rows[DRAWS])
            rows, grown = rows | {DRAWS: staged}, {}
            for name, (start, end, crc) in extents.items():
                data = files.raw(rows[name])
                end = files.write_all(self._files[name], data, end)
                grown[name] = Extent(start, end, zlib.crc32(data, crc))
            self._written = Written(draws + len(rows[DRAWS]), grown, checkpoint)

    def _note_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self._fault:
            return
        self._written = self._written._replace(checkpoint=checkpoint)
        if self.wants_checkpoint and not self._fault:
            self._commit_soon()

    def _commit_soon(self) -> None:
        self._due = time.monotonic() + COMMIT_SECONDS
        self._committing = self._writer.thread.submit(self._commit)

    def _commit(self, *, last: bool = False) -> None:
        with self._noting_faults():
            written = self._written
            for name in self._files:
                self._cut(name, written, truncate=last)
            self._writer.extents.update(written.extents)
            self._writer.commit(
                written.checkpoint, draws=written.draws, planned_draws=self.capacity, findings=None
            )
            self._committed = written

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            fault = unwritable(self.folder, error) if isinstance(error, OSError) else error
            self._fault = self._fault or fault
            raise fault from None
