"""A run's folder: files with checksums, a manifest that is replaced in one step, and a lock."""

import fcntl
import io
import json
import os
import re
import shutil
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple
from weakref import WeakSet

import numpy as np
from numpy.lib import format as npy

from sgmc._core import Array
from sgmc._core.machine import affordable_threads
from sgmc._run.reports import added_columns
from sgmc._run.run import Run

from .schema import checksum

FORMAT, VERSION = "sgmc-run", 2
MANIFEST, NEXT_MANIFEST, LOCK = "manifest.json", "manifest.next", "lock"
NEXT_COPY = "copy.next"
NAMES, DRAWS, SCHEDULE, STATS = "names.json", "draws.npy", "schedule.npy", "stats.npy"
REPORTED = "reported.npy"
GROWING = {DRAWS, SCHEDULE, STATS, REPORTED}
# All that a manifest may name, so nothing outside the folder is ever opened.
LISTED = re.compile(r"names\.json|(draws|schedule|stats|reported|array-[0-9]+|state-[0-9]+)\.npy")
# Larger arrays are mapped, and smaller ones read.
MAPPED_BYTES = 2**20


class Extent(NamedTuple):
    """The committed bytes of a file. A file that grows leaves out its header, which changes."""

    start: int
    end: int
    crc32: int


Extents = dict[str, Extent]


class Damage(ValueError):
    """A stored run is not as it was written."""


def read_path(name: str, path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} must be the path of a folder, not {path!r}.")
    if "://" in str(path) or path == "":
        raise ValueError(f"{name} must be the path of a folder on a mounted disk, not {path!r}.")
    return Path(path).expanduser().resolve()


def open_to_write(path: Path, *, new: bool) -> IO[bytes]:
    if new:
        path.unlink(missing_ok=True)
    return open(os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_CREAT, 0o666), "r+b", buffering=0)


def _is_shared(path: Path) -> bool:
    """Whether a write to it would show under another name too, as it does after `cp -al`."""
    return path.is_symlink() or (path.exists() and path.stat().st_nlink > 1)


def unshare(path: Path) -> None:
    """Replace a shared file by a copy, in one step, so that this folder may write to it."""
    if not _is_shared(path):
        return
    copy = path.with_name(NEXT_COPY)
    copy.unlink(missing_ok=True)
    try:
        shutil.copy(path, copy)
        sync([copy])
        os.replace(copy, path)
    finally:
        copy.unlink(missing_ok=True)
    sync([path.parent])


def write_all(file: IO[bytes], data: bytes | memoryview, at: int) -> int:
    """Returns where the data ends. A disk that fills up takes part of a write before it refuses."""
    rest = memoryview(data)
    while rest:
        taken = os.pwrite(file.fileno(), rest, at)
        rest, at = rest[taken:], at + taken
    return at


def write_file(path: Path, parts: Iterable[bytes | memoryview]) -> Extent:
    """A new file of these bytes, not yet synced."""
    end = crc = 0
    with open_to_write(path, new=True) as file:
        for part in parts:
            end, crc = write_all(file, part, end), zlib.crc32(part, crc)
    return Extent(0, end, crc)


def write_array(path: Path, array: Array) -> Extent:
    # The order is kept, since it decides how a product with the array rounds.
    fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    data = raw(array.T if fortran else array)
    return write_file(path, [header(array.shape, array.dtype, fortran=fortran), data])


def raw(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def header(shape: tuple[int, ...], dtype: np.dtype, *, fortran: bool = False) -> bytes:
    """NumPy pads it so that its length does not depend on the first axis."""
    out, descr = io.BytesIO(), npy.dtype_to_descr(dtype)
    npy.write_array_header_1_0(out, {"descr": descr, "fortran_order": fortran, "shape": shape})
    return out.getvalue()


def sync(paths: list[Path]) -> None:
    """Files' bytes, and folders' names. Syncs that wait together share a flush of the journal."""
    if (threads := affordable_threads(min(len(paths), 16))) == 1:
        list(map(_sync, paths))
        return
    with ThreadPoolExecutor(threads, "sgmc-sync") as pool:
        list(pool.map(_sync, paths))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_manifest(
    folder: Path, content: dict[str, Any], extents: Extents, synced: Extents
) -> None:
    """The commit. What has changed since `synced` reaches the disk before the manifest lists it."""
    files = {name: extent._asdict() for name, extent in extents.items()}
    content = {"format": FORMAT, "version": VERSION, **content, "files": files}
    entries = {**content, "crc32": checksum(content)}.items()
    lines = (f' "{name}": {json.dumps(value, allow_nan=False)}' for name, value in entries)
    write_file(folder / NEXT_MANIFEST, [("{\n" + ",\n".join(lines) + "\n}\n").encode()])
    changed = [folder / name for name in extents if extents[name] != synced.get(name)]
    sync([*changed, folder / NEXT_MANIFEST, *([folder] if changed else [])])
    os.replace(folder / NEXT_MANIFEST, folder / MANIFEST)


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(
            f"There is no stored run at {folder}. A run is the folder that sample(..., store=path) "
            f"makes, and holds a {MANIFEST}."
        )
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(folder, f"{MANIFEST} is cut short or is not JSON") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{folder / MANIFEST} is not the manifest of an sgmc run.")
    if isinstance(version := content.get("version"), int) and version > VERSION:
        raise ValueError(
            f"The run at {folder} has format version {version}, which is newer than the version "
            f"{VERSION} that this sgmc reads. Upgrade sgmc to open it."
        )
    if content.pop("crc32", None) != checksum(content) or version not in (1, VERSION):
        raise damaged(folder, f"{MANIFEST} has been altered, and does not match its checksum")
    return content


def check_file(folder: Path, name: str, extent: Extent, *, verify: bool = True) -> None:
    if not LISTED.fullmatch(name):
        raise damaged(folder, f"{MANIFEST} lists {name!r}, which is not a file of the run")
    if (folder / name).is_symlink():
        raise Damage(
            f"{name} in the run at {folder} is a symbolic link, and sgmc opens nothing outside a "
            "run's folder. Link to the whole folder, or copy the files themselves, as cp -rL does."
        )
    with open(folder / name, "rb") as file:
        if (size := os.fstat(file.fileno()).st_size) < extent.end:
            raise damaged(folder, f"{name} is truncated, to {size:,} of {extent.end:,} bytes")
        if not verify:
            return
        crc = 0
        for at in range(file.seek(extent.start), extent.end, 2**18):
            crc = zlib.crc32(file.read(min(2**18, extent.end - at)), crc)
    if crc != extent.crc32:
        raise damaged(folder, f"{name} has been altered, and does not match its checksum")


def read_array(path: Path) -> Array:
    if path.stat().st_size > MAPPED_BYTES:
        return np.asarray(npy.open_memmap(path, "r"))
    with open(path, "rb") as file:
        return npy.read_array(file, allow_pickle=False)


def map_rows(path: Path, extent: Extent, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """The committed rows of a file that grows. Its header may count more."""
    altered = damaged(path.parent, f"the header of {path.name} has been altered")
    with open(path, "rb") as file:
        try:
            npy.read_magic(file)
            found, fortran, kind = npy.read_array_header_1_0(file)
        except Exception as error:
            raise altered from error
        sound = (found[1:], fortran, kind, file.tell()) == (shape[1:], False, dtype, extent.start)
    size = int(np.prod(shape)) * dtype.itemsize
    if not sound or found[0] < shape[0] or size != extent.end - extent.start:
        raise altered
    return np.memmap(path, dtype, "r", extent.start, shape) if size else np.empty(shape, dtype)


def own_files(folder: Path) -> list[str]:
    """The manifest is first, so that removing them in this order never leaves a damaged run."""
    names = os.listdir(folder)
    fixed = [name for name in (MANIFEST, NEXT_MANIFEST, LOCK) if name in names]
    return fixed + [name for name in names if LISTED.fullmatch(name)]


def check_vacant(folder: Path) -> None:
    """It may hold only what a kill left of a run that had no manifest yet."""
    if folder.is_dir():
        names = set(os.listdir(folder)) - {"lost+found"}
        if {MANIFEST, LOCK} <= names:
            Lock(folder).release()
        if MANIFEST in names:
            raise taken(folder)
        if not names or (LOCK in names and DRAWS not in names and names == set(own_files(folder))):
            return
    raise FileExistsError(
        f"{folder} already exists, and is not an empty folder. Give store a new path."
    )


def taken(folder: Path) -> FileExistsError:
    return FileExistsError(
        f"A run already exists at {folder}. Open it with sgmc.load, continue it with sgmc.resume, "
        "or give store a new path."
    )


def unwritable(folder: Path, error: OSError, *, resumable: bool = True) -> OSError:
    remedy = (
        "The draws committed so far are safe. If the disk is full, free some space or move the "
        "folder, and then go on with sgmc.resume(path, target)."
        if resumable
        else "Give store a path on a disk that is writable and not full."
    )
    return OSError(error.errno, f"Cannot write the run at {folder}: {error.strerror}. {remedy}")


def require_room(folder: Path, run: Run, draws: int) -> None:
    """Refuse at once to make draws that would fill the disk, which need not hold the folder yet."""
    chains, dim = run.chains, run.density.dim + added_columns(run.density)
    size = chains * draws * dim * np.dtype(run.precision).itemsize
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if size > free:
        raise ValueError(
            f"{chains:,} chains of {draws:,} more draws in {dim:,} dimensions would take "
            f"{size / 1e9:,.1f} GB, and the disk of {folder} has {free / 1e9:,.1f} GB free. Ask "
            "for fewer draws, with a larger thin to cover as many iterations, or use a larger disk."
        )


def damaged(folder: Path, fault: str) -> Damage:
    return Damage(
        f"The run at {folder} is damaged: {fault}. Restore it from a copy, or sample again. "
        "Nothing in it has been changed, and np.load may still read its draws."
    )


class Lock:
    """Keeps out other writers. The system frees it if the process dies.

    The folder itself is locked, since no hard link can share it with a copy. So is a file in it,
    since a network file system shows only that lock to other machines.
    """

    def __init__(self, folder: Path) -> None:
        self._opened = ExitStack()
        _held.add(self)
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            self._opened.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file = open_to_write(folder / LOCK, new=_is_shared(folder / LOCK))
            fcntl.flock(self._opened.enter_context(file), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
            raise BlockingIOError(
                f"Another writer holds the lock on the run at {folder}. Wait for it to end, or "
                "look at its draws so far with sgmc.load."
            ) from None
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        self._opened.close()


def _release_inherited() -> None:
    """A forked worker shares its parent's locks, and would keep them after the parent's death."""
    for lock in _held:
        lock.release()


_held: WeakSet[Lock] = WeakSet()
os.register_at_fork(after_in_child=_release_inherited)
