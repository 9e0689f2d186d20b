"""Chain-steps a second on a GPU in float32, through `sgmc.sample`, against JAX and plain CuPy."""

import argparse
import os
from importlib import import_module

import cupy
import numpy as np

from bench.engine.workloads import Run, logistic_data
from bench.harness import duration, print_table, timed

from .workloads import Regression, Wells

# Each peer's label, and the speed wanted over it.
PEERS = {"jax": ("JAX", 3), "cupy": ("CuPy", 10)}
WELL_STEPS_A_SECOND = 1e11
BANDWIDTH_SHARE = 0.5


def bandwidth(size: int) -> float:
    """Bytes read and written a second, in a copy from device memory to device memory."""
    source, copy = cupy.zeros(size // 4, np.float32), cupy.empty(size // 4, np.float32)

    def copy_ten_times() -> None:
        for _ in range(10):
            copy[...] = source
        copy[:1].get()

    return 20 * size / min(timed(copy_ten_times)[0] for _ in range(4))


def measure(run: Run, steps_per_draw: int, seconds: float) -> tuple[float, float]:
    """The time of the first call, which compiles, and then the best chain-steps a second."""
    first_call = timed(run, 1)[0]
    draws = max(1, round(2 * seconds / timed(run, 2)[0]))
    best = np.inf
    for _ in range(2):
        elapsed, kept = timed(run, draws)
        if not np.isfinite(kept).all():
            raise RuntimeError("A contender diverged.")
        best = min(best, elapsed)
    return first_call, draws * steps_per_draw / best


def verdict(claim: str, measured: float, wanted: float) -> list[str]:
    return [claim, f"{measured:.3g}", f"{wanted:.3g}", "met" if measured >= wanted else "MISSED"]


def race(
    label: str, function: str, work: Wells | Regression, options: argparse.Namespace
) -> tuple[float, list]:
    """Prints each contender's speed. Returns sgmc's, and the verdicts against its peers."""
    speeds, rows = {}, []
    for name in ["sgmc", *options.peers]:
        run = getattr(import_module(f"bench.gpu.steps_{name}"), function)(work)
        first_call, speeds[name] = measure(run, work.steps_per_draw, options.seconds)
        rows.append([name, f"{speeds[name]:.3g}", duration(first_call)])
    print_table(label, ["Contender", "Chain-steps a second", "First call"], rows)
    return speeds["sgmc"], [
        verdict(f"{label}: times {name}", speeds["sgmc"] / speeds[peer], wanted)
        for peer, (name, wanted) in PEERS.items()
        if peer in speeds
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seconds", type=float, default=4, help="of each timed run")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes, for a trial")
    options = parser.parse_args(arguments)
    # JAX would otherwise take most of the device's memory for itself.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    def shrunk(size: int) -> int:
        return max(1, size // options.shrink)

    wells = Wells(shrunk(1_000_000), thin=shrunk(200))
    speed, verdicts = race("Double-well SGHMC", "double_well", wells, options)
    verdicts.append(verdict("Double-well SGHMC: steps a second", speed, WELL_STEPS_A_SECOND))

    X, y = (part.astype(np.float32) for part in logistic_data(shrunk(10_000_000), 64))
    regression = Regression(X, y, 512, shrunk(4096), thin=shrunk(250))
    speed, against_peers = race("Logistic SGLD", "logistic", regression, options)
    read, available = speed * regression.batch * X[0].nbytes, bandwidth(shrunk(2**31))
    share = verdict("Logistic SGLD: share of bandwidth", read / available, BANDWIDTH_SHARE)
    print_table(
        f"Rows of X were read at {read / 1e9:,.0f} GB/s. A copy moves {available / 1e9:,.0f} GB/s.",
        ["Target on an H100", "Measured", "Wanted", "Verdict"],
        [*verdicts, *against_peers, share],
    )


if __name__ == "__main__":
    main()
