"""Each workload's floor: only the work that it cannot do without, from floors.c."""

import ctypes
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from sgmc import _native
from sgmc._native.instruction_sets import FLAGS, ISA_FLAGS

from .workloads import DoubleWell, Hmc, Logistic, Run

SOURCE = Path(__file__).with_name("floors.c")
HEADERS = [f"-I{SOURCE.parents[2] / 'src_c' / folder}" for folder in ("include", "cpu")]
CACHE_BYTES = 2**19


@cache
def library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "floors.so")
        flags = [*FLAGS, *ISA_FLAGS[_native.isa], *HEADERS, "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, SOURCE, "-o", built], check=True)
        return ctypes.CDLL(str(built))


def run_of(steps_per_draw: int, draw_size: int, *arguments: int, **per_step: float) -> Run:
    """`per_step` gives the count for each function of floors.c. Each draw is also written to new
    memory, which the system has to clear first."""

    def run(draws: int) -> np.ndarray:
        for name, count in per_step.items():
            library()[name](*map(ctypes.c_int64, [int(count * steps_per_draw * draws), *arguments]))
        return np.ones((draws, draw_size))

    return run


def double_well(work: DoubleWell) -> Run:
    """One chain waits for 1 - x^2 and the move in turn. Many wait for noise."""
    counts = {"dependent_fmas": 2} if work.chains == 1 else {"normals": 2}
    return run_of(work.steps_per_draw, work.chains, **counts)


def logistic(work: Logistic) -> Run:
    n_rows, dim = work.X.shape
    if work.X.nbytes > CACHE_BYTES:
        return run_of(1, dim, work.X.ctypes.data, n_rows, dim, read_rows=work.batch)
    arithmetic = {"sigmoids": work.batch, "independent_fmas": 2 * work.batch * dim}
    return run_of(1, dim, philox_blocks=work.batch / 4, normals=dim, **arithmetic)


def hmc(work: Hmc) -> Run:
    if work.covariance is None and work.chains == 1:
        return run_of(work.steps_per_draw, 1, dependent_fmas=2)
    gradient = 1 if work.precision is None else work.precision.size
    noise = {"normals": work.dim / work.n_steps, "philox_blocks": 1 / work.n_steps}
    arithmetic = gradient + 2 * work.dim
    return run_of(work.steps_per_draw, work.chains * work.dim, independent_fmas=arithmetic, **noise)
