"""A logistic regression, with nothing tuned, on a file several times the process's memory cap.

Linux only. The cap is RLIMIT_DATA for a memory map, whose addresses RLIMIT_AS would count, and
RLIMIT_AS for the rest. Neither limits the system's file cache, so by default the file is dropped
from it before each pass, as it would be if it were larger than the machine's memory.
Libraries reserve many addresses, so HDF5 and Zarr need a larger --cap, and --rows to match.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.harness import ONE_THREAD, duration, peak_bytes, print_table

KINDS = ("memmap", "hdf5", "zarr")
CHUNK_ROWS = 2**14


def truth(columns):
    return [(-1) ** j * (1 + j % 3) / (2 * columns**0.5) for j in range(columns)]


def arrays(kind, folder, shape=None):
    """X in float32 and y in int8: new if a shape is given, and else opened for reading."""
    import numpy as np

    new = {"X": (shape, "f4"), "y": (shape[:1], "i1")} if shape else None
    if kind == "memmap" and new:
        create = np.lib.format.open_memmap
        return [create(folder / f"{name}.npy", "w+", t, s) for name, (s, t) in new.items()]
    if kind == "memmap":
        return [np.load(folder / f"{name}.npy", mmap_mode="r") for name in "Xy"]
    if kind == "hdf5":
        import h5py

        group = h5py.File(folder / "data.h5", "w" if new else "r")
        create = group.create_dataset
    else:
        import zarr

        group = zarr.open_group(folder / "data.zarr", mode="w" if new else "r")
        create = group.create_array
    for name, (size, dtype) in (new or {}).items():
        create(name, shape=size, dtype=dtype, chunks=(CHUNK_ROWS, *size[1:]))
    return group["X"], group["y"]


def write(kind, folder, rows, columns):
    import numpy as np

    rng = np.random.default_rng(0)
    X, y = arrays(kind, folder, (rows, columns))
    for start in range(0, rows, 8 * CHUNK_ROWS):
        block = rng.standard_normal((min(8 * CHUNK_ROWS, rows - start), columns), np.float32)
        block[:, 0] = 1
        X[start : start + len(block)] = block
        y[start : start + len(block)] = block @ truth(columns) + rng.logistic(size=len(block)) > 0


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def evict(paths):
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_seconds(paths):
    """One pass from the disk, which does nothing but read."""
    evict(paths)
    buffer, started = bytearray(2**22), time.perf_counter()
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return time.perf_counter() - started


def fit(kind, folder, cap, cached):
    """Runs in a process of its own, and is capped before it imports NumPy."""
    resource.setrlimit(resource.RLIMIT_DATA if kind == "memmap" else resource.RLIMIT_AS, (cap, cap))
    import numpy as np

    import sgmc
    from sgmc._data.chunked import Chunked

    counts, paths, read = {"passes": 0, "fetches": 0}, files(folder), Chunked.__getitem__

    def counted(array, rows):
        is_pass = isinstance(rows, slice)
        if array.ndim == 2 and not (is_pass and rows.start):
            counts["passes" if is_pass else "fetches"] += 1
            evict([] if cached else paths)
        return read(array, rows)

    Chunked.__getitem__ = counted
    X, y = arrays(kind, folder)
    started = time.perf_counter()
    trace = sgmc.sample(sgmc.GLM(X, y, prior=sgmc.Normal(0, 2.5)), seed=0)
    seconds, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF)
    errors = (trace.mean() - truth(X.shape[1])) / trace.sd()
    found = {"worst": np.abs(errors).max(), "rms": np.sqrt(np.mean(errors**2))}
    found.update(seconds=seconds, resident=peak_bytes(), disk=usage.ru_inblock * 512)
    print(json.dumps({**counts, **found, "warnings": len(trace.warnings)}, default=float))


def measure(kind, folder, options):
    # Zarr starts threads before sgmc is called, and glibc would reserve 64 MB for each.
    environment = {**os.environ, **ONE_THREAD, "MALLOC_ARENA_MAX": "1"}

    def step(name):
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:]]
        command += ["--step", name, "--kinds", kind, "--folder", folder]
        return subprocess.check_output(command, env=environment)

    if not files(folder):
        step("write")
        os.sync()
    size, cap = sum(path.stat().st_size for path in files(folder)), options.cap * 1e6
    one_pass, found = read_seconds(files(folder)), json.loads(step("fit"))
    reading = one_pass * found["disk"] / size
    return [
        kind,
        f"{size / 1e9:.2f} GB, {size / cap:.1f}x cap",
        f"{found['resident'] / 1e6:.0f} MB",
        f"{found['worst']:.1f}, {found['rms']:.2f}",
        str(found["warnings"]),
        f"{found['passes']} + {found['fetches']}",
        f"{found['disk'] / size:.1f} x {duration(one_pass)}",
        duration(found["seconds"]),
        f"{found['seconds'] / reading:.1f}x" if reading and not options.cached else "cached",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--columns", type=int, default=32)
    parser.add_argument("--cap", type=int, default=320, help="in MB")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS[:1])
    parser.add_argument("--cached", action="store_true", help="leave the file in the cache")
    parser.add_argument("--folder", type=Path, help="keep one kind's data here between runs")
    parser.add_argument("--step", choices=["write", "fit"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step == "write":
        return write(options.kinds[0], options.folder, options.rows, options.columns)
    if options.step == "fit":
        return fit(options.kinds[0], options.folder, options.cap * 10**6, options.cached)
    rows = []
    for kind in options.kinds:
        # In the working folder, since the system's temporary one may be in memory.
        with tempfile.TemporaryDirectory(dir=".") as scratch:
            rows.append(measure(kind, options.folder or Path(scratch), options))
    header = ["Data", "File", "Peak resident", "Error in sds: worst, rms", "Warnings"]
    header += ["Passes + fetches", "Disk's time", "Time", "Against the disk"]
    title = f"{options.rows:,} x {options.columns}, under a cap of {options.cap} MB"
    print_table(title, header, rows)


if __name__ == "__main__":
    main()
