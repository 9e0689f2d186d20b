"""Samplers that need all the rows of an HDF5 file: the compiled loops against the NumPy ones."""

import tempfile
from pathlib import Path

import h5py

import sgmc
from bench.engine.workloads import logistic_data
from bench.harness import duration, on_one_core, print_table, timed

HMC, SGLD = sgmc.HMC(1e-4, 4), sgmc.SGLD(1e-8)
RECENTRE = sgmc.Minibatch(256, control_variate=1, recentre=100)
# The rows, columns, chains, sampler and minibatch, and how many iterations are timed.
CASES = {
    "HMC, 4 steps": (400_000, 8, 4, HMC, None, 10),
    "HMC, 4 steps, many chains": (400_000, 8, 64, HMC, None, 2),
    "AMAGOLD": (400_000, 8, 4, sgmc.AMAGOLD(1e-4, 1.0, 10), 256, 5),
    "SGLD with recentre": (400_000, 8, 4, SGLD, RECENTRE, 100),
    "SGLD on all rows": (10_000, 500, 4, SGLD, None, 30),
    "SGLD on all rows, many chains": (10_000, 500, 64, SGLD, None, 15),
}


def measure(name: str, path: Path) -> list[str]:
    rows, columns, chains, sampler, minibatch, count = CASES[name]
    # Or files this small would be loaded.
    sgmc._data.chunked.SMALL_BYTES = 0
    with h5py.File(path, "w") as file:
        file["X"], file["y"] = logistic_data(rows, columns)
    times = []
    with h5py.File(path) as file:
        model = sgmc.GLM(file["X"], file["y"], prior=sgmc.Normal(0, 1))
        for backend in ("cpu", "numpy"):
            options = {"chains": chains, "warmup": 0, "seed": 0, "threads": 1, "check": False}
            chain = sgmc.Chain(model, sampler, minibatch=minibatch, backend=backend, **options)
            times.append(min(timed(chain.advance, count)[0] for _ in range(3)) / count)
    sizes = f"{rows:,} x {columns}", str(chains)
    return [name, *sizes, *map(duration, times), f"{times[1] / times[0]:.2g}x"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [on_one_core(measure, name, Path(folder, "data.h5")) for name in CASES]
    header = ["Sampler", "Data", "Chains", "cpu", "numpy", "Lead"]
    print_table("One iteration of a logistic regression", header, rows)


if __name__ == "__main__":
    main()
