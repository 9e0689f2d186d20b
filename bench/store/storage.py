"""Stored runs: whether they survive kills, what storing costs, and the memory that it saves.

PYTHONPATH=tests python -m bench.store.storage [kills] [overhead] [memory]
"""

import itertools
import os
import shutil
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import stored_runs

import sgmc
from bench.engine.workloads import logistic_data
from bench.harness import duration, peak_bytes, print_table, timed

KILLS = 100
# A timed run is made at least this long, and is made twice in each round.
SECONDS, ROUNDS = 1.0, 2


def kills(root: Path) -> None:
    """Each run is killed, killed again while it resumes, and then resumed to its end."""
    rng, counts, wholes = np.random.default_rng(0), Counter(), {}
    for number, case in enumerate(itertools.cycle(stored_runs.CASES)):
        if counts["Kills"] >= KILLS:
            break
        if case not in wholes:
            wholes[case] = unbroken(case)
        (whole, seconds), folder = wholes[case], root / str(number)
        hurried = number // len(stored_runs.CASES) % 3 != 1
        for attempt in range(min(2, KILLS - counts["Kills"])):
            # The second kill waits for some draws, or most would fall before there were any.
            wait = partial(pause, folder, attempt, rng.uniform(0, 0.6 * seconds))
            left = stored_runs.kill(case, folder, whole, wait, hurried)
            if left is None:
                break
            counts["Kills"] += 1
            counts["with draws committed" if left else "before the first draw was committed"] += 1
            counts["within a commit, by its leftover files"] += has_leftovers(folder)
        stored_runs.assert_same(stored_runs.resume(case, folder), whole)
        counts["Runs resumed, and equal to the unbroken run"] += 1
        shutil.rmtree(folder)
    title = f"SIGKILL over {len(wholes)} kinds of run: {', '.join(wholes)}"
    print_table(title, ["", "Count"], [[name, str(n)] for name, n in counts.items()])


def has_leftovers(folder: Path) -> bool:
    return (folder / "manifest.next").exists() or len(list(folder.glob("state-*"))) > 1


def pause(folder: Path, draws: int, seconds: float) -> None:
    deadline = time.monotonic() + 60
    while stored_runs.committed(folder) < draws and time.monotonic() < deadline:
        time.sleep(0.001)
    time.sleep(seconds)


def unbroken(case: str) -> tuple[sgmc.Trace, float]:
    """A run that takes long enough to be killed in, and its seconds."""
    for draws in (100 * 3**power for power in itertools.count()):
        began = time.process_time()
        seconds, trace = timed(stored_runs.sample, case, draws=draws)
        # The first call also pays for imports.
        if time.process_time() - began > 0.15 and draws > 100:
            break
    return trace, seconds


def overhead(root: Path) -> None:
    large, medium, small = (
        sgmc.GLM(*logistic_data(*shape)) for shape in [(2_000_000, 50), (100_000, 50), (1000, 3)]
    )
    runs = {
        "2,000,000 x 50, untuned": partial(sgmc.sample, large),
        "100,000 x 50, SGLD, batch 256": partial(
            sgmc.sample, medium, sgmc.SGLD(1e-6), minibatch=256
        ),
        "1,000 x 3, SGLD, batch 32": partial(sgmc.sample, small, sgmc.SGLD(1e-4), minibatch=32),
    }
    rows = []
    for name, run in runs.items():
        draws = enough_draws(run)
        seconds: dict[bool, list[float]] = {False: [], True: []}
        # Each also follows itself, since a virtual machine reuses freed pages far more quickly.
        for storing in [False, False, True, True] * ROUNDS:
            store = root / "run" if storing else None
            seconds[storing].append(timed(run, draws=draws, seed=0, store=store)[0])
            if store:
                shutil.rmtree(store)
        in_memory, stored = map(min, seconds.values())
        size = 4 * draws * run.args[0].dim * 8
        bare = min(bare_write(root / "bare", size) for _ in range(2))
        times = map(duration, (in_memory, stored, bare))
        rows.append([name, f"{size / 1e6:.0f} MB", *times, f"{stored / in_memory - 1:+.0%}"])
    header = ["Logistic regression", "Draws", "In memory", "Stored", "Bare write", "Storing adds"]
    title = f"Whole calls with 4 chains on all cores, the best of {2 * ROUNDS} taken in turn"
    print_table(title, header, rows)


def bare_write(path: Path, size: int) -> float:
    """The seconds that so many bytes take to write and sync, with nothing else running."""
    block, began = os.urandom(2**16) * 32, time.perf_counter()
    with open(path, "wb", buffering=0) as file:
        for _ in range(size // len(block)):
            file.write(block)
        os.fsync(file.fileno())
    seconds = time.perf_counter() - began
    path.unlink()
    return seconds


def enough_draws(run: Callable[..., sgmc.Trace]) -> int:
    draws, fixed = 20_000, timed(run, draws=100, seed=0)[0]
    while (seconds := timed(run, draws=draws, seed=0)[0]) < 1.05 * SECONDS:
        draws = int(draws * min(20, (1.2 * SECONDS - fixed) / max(seconds - fixed, 1e-3)))
    return draws


def peak_megabytes(draws: int, store: Path | None) -> float:
    warnings.simplefilter("ignore", sgmc.SamplingWarning)
    model = sgmc.GLM(*logistic_data(1000, 50))
    sgmc.sample(model, sgmc.SGLD(1e-4), minibatch=8, draws=draws, seed=0, store=store)
    if store:
        sgmc.load(store).sd()
    return peak_bytes() / 1e6


def memory(root: Path) -> None:
    rows = []
    for draws in (50_000, 500_000):
        row = [f"{draws:,}", f"{4 * draws * 50 * 8 / 1e6:.0f} MB"]
        for store in (None, root / str(draws)):
            with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
                row.append(f"{pool.submit(peak_megabytes, draws, store).result():.0f} MB")
        rows.append(row)
    title = "Peak resident memory of a process that samples and checks 4 chains in 50 dimensions"
    print_table(title, ["Draws", "Their size", "In memory", "Stored"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", sgmc.SamplingWarning)
    parts = {"kills": kills, "overhead": overhead, "memory": memory}
    for part in sys.argv[1:] or parts:
        # Here, since the system's temporary folder may be in memory.
        with tempfile.TemporaryDirectory(dir=".") as root:
            parts[part](Path(root))
