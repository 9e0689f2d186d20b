"""Draws that go to disk as they are made."""

import time
import zlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from sgmc._core.validation import Array
from sgmc._engine.plan import Checkpoint
from sgmc._engine.sinks import Draws, convert_in_blocks, of_kept
from sgmc._run.run import Run

from . import files
from .files import DRAWS, SCHEDULE, Extent, Extents
from .reader import layout, map_draws
from .writer import Writer, explained

# With a chunk and a sync on top, this still makes a commit a second.
COMMIT_SECONDS = 0.4


class Written(NamedTuple):
    """Draws that are in their files, and a state that is no further on than they are."""

    draws: int
    extents: Extents
    checkpoint: Checkpoint


class StoredDraws(Draws):
    """The backend fills one buffer while a thread appends the other. A second thread commits."""

    folder: Path

    def __init__(self, writer: Writer, run: Run) -> None:
        assert run.checkpoint
        self._writer, self._run, self._convert = writer, run, run.density.converter()
        self.capacity, self.count = run.draws, writer.content["draws"]
        self._layout = layout(run)
        (chains, dim), dtype = self._layout[DRAWS]
        each = chains * dim * np.dtype(dtype).itemsize
        # Small enough for the cache, unless chunks would then be too short to be worth their cost.
        length = max(1, min(max(2**21, 16 * each), 2**26) // each)
        self._buffers = [np.empty((chains, length, dim), dtype) for _ in range(2)]
        # In the file's order. Fresh memory for each chunk would cost more than the copy itself.
        self._staged = np.empty((length, chains, dim), dtype)
        self._files: dict[str, IO[bytes]] = {}
        extents = {}
        for name, (shape, dtype) in self._layout.items():
            first = len(files.header((0, *shape), dtype))
            extents[name] = writer.extents.get(name, Extent(first, first, 0))
        self._written = self._committed = Written(self.count, extents, run.checkpoint)
        self._appender = ThreadPoolExecutor(1, "sgmc-append")
        self._fault: Exception | None = None
        self._open()
        writer.resources.callback(self._appender.shutdown)
        self._appending: Future[None] | None = None
        self._committing: Future[None] | None = None
        # Tuning that took a moment is not worth a commit of its own.
        self._due = writer.created + COMMIT_SECONDS
        if time.monotonic() >= self._due:
            self._commit_soon()

    def room(self) -> Array:
        return self._buffers[0][:, : self.capacity - self.count]

    def commit(self, kept: range, step_size: Array, temperature: Array) -> None:
        if not kept:
            return
        new = self._buffers[0][:, : len(kept)]
        convert_in_blocks(self._convert, new)
        rows = {DRAWS: new.swapaxes(0, 1)}
        if SCHEDULE in self._layout:
            rows[SCHEDULE] = np.empty((len(kept), 2))
            rows[SCHEDULE].T[0], rows[SCHEDULE].T[1] = (
                of_kept(v, kept) for v in (step_size, temperature)
            )
        if self._appending:
            self._appending.result()
        self._appending = self._appender.submit(self._append, rows)
        self._buffers.reverse()
        self.count += len(kept)

    def reached(self, checkpoint: Checkpoint) -> None:
        if self._fault:
            raise self._fault
        self._appender.submit(self._mark, checkpoint)

    def finish(self, checkpoint: Checkpoint) -> tuple[Checkpoint, Exception | None]:
        self._appender.shutdown()
        if not self._fault:
            self._written = self._written._replace(checkpoint=checkpoint)
        # After a failed sync, the next may report a success that is none.
        if not (self._committing and self._committing.exception()):
            self._writer.thread.submit(self._commit, last=True).exception()
        self.count, extents, checkpoint = self._committed
        self._values, self._of_draws = map_draws(self.folder, extents, self._run, self.count)
        return checkpoint, self._fault

    def record(self, findings: list[str]) -> None:
        # The draws are safe. Without this note, a later reader is told that they are unchecked.
        self._writer.thread.submit(self._writer.commit, findings=findings).exception()

    def scheduled(self, name: str) -> Array:
        return self._of_draws(name)

    def _open(self) -> None:
        self.folder = self._writer.folder
        try:
            for name in self._layout:
                files.unshare(self.folder / name)
                file = files.open_to_write(self.folder / name, new=False)
                self._files[name] = self._writer.resources.enter_context(file)
                self._cut(name, self._written)
        except OSError as error:
            raise explained(error, self.folder) from error

    def _cut(self, name: str, written: Written, tail: bool = True) -> None:
        """Make a file's header count these draws, and drop what lies beyond them."""
        shape, dtype = self._layout[name]
        files.write_all(self._files[name], files.header((written.draws, *shape), dtype), 0)
        if tail:
            self._files[name].truncate(written.extents[name].end)

    def _append(self, rows: dict[str, Array]) -> None:
        if self._fault:
            return
        with self._noting_faults():
            draws, extents, checkpoint = self._written
            staged = self._staged[: len(rows[DRAWS])]
            staged[...] = rows[DRAWS]
            rows, grown = rows | {DRAWS: staged}, {}
            for name, (start, end, crc) in extents.items():
                data = files.raw(rows[name])
                end = files.write_all(self._files[name], data, end)
                grown[name] = Extent(start, end, zlib.crc32(data, crc))
            self._written = Written(draws + len(rows[DRAWS]), grown, checkpoint)

    def _mark(self, checkpoint: Checkpoint) -> None:
        if self._fault:
            return
        self._written = self._written._replace(checkpoint=checkpoint)
        due = time.monotonic() >= self._due and self._written.draws < self.capacity
        if due and (not self._committing or self._committing.done()) and not self._fault:
            self._commit_soon()

    def _commit_soon(self) -> None:
        self._due = time.monotonic() + COMMIT_SECONDS
        self._committing = self._writer.thread.submit(self._commit)

    def _commit(self, last: bool = False) -> None:
        with self._noting_faults():
            written = self._written
            for name in self._files:
                self._cut(name, written, last)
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
            fault = explained(error, self.folder) if isinstance(error, OSError) else error
            self._fault = self._fault or fault
            raise fault from None
