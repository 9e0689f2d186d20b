"""PyMC models from end to end on one core, beside nutpie's defaults, with compile times apart.

python -m bench.samplers.pymc_models
"""

import argparse
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
import nutpie
import pymc as pm

import sgmc
from bench.harness import duration, on_one_core, print_table, timed
from bench.samplers.densities import MODELS
from bench.samplers.gradients import SIZE, figure, least_ess, nutpie_faults

# From a seed to the seconds of one run, its draws of the free variables, and its faults.
Runner = Callable[[int], tuple[float, np.ndarray, list[str]]]


class Timing(NamedTuple):
    compiling: float
    sampling: float
    ess_per_second: float
    faulty_runs: int

    def cells(self) -> list[str]:
        rate = figure(self.ess_per_second, self.faulty_runs)
        return [duration(self.compiling), duration(self.sampling), rate]


def side_by_side(blocks: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([block.reshape(*block.shape[:2], -1) for block in blocks], axis=2)


def compile_sgmc(model: pm.Model) -> Runner:
    target = sgmc.Target.from_pymc(model)

    def run(seed: int) -> tuple[float, np.ndarray, list[str]]:
        options = {"seed": seed, "threads": 1, "progress": False}
        with warnings.catch_warnings(action="ignore", category=sgmc.SamplingWarning):
            seconds, trace = timed(sgmc.sample, target, **options, **SIZE)
        # nutpie's time includes finding every variable in the model's own units.
        naming, variables = timed(lambda: trace[...])
        draws = side_by_side([variables[rv.name] for rv in model.free_RVs])
        return seconds + naming, draws, list(trace.warnings)

    return run


def compile_nutpie(model: pm.Model) -> Runner:
    compiled = nutpie.compile_pymc_model(model)

    def run(seed: int) -> tuple[float, np.ndarray, list[str]]:
        options = {"seed": seed, "cores": 1, "progress_bar": False}
        seconds, trace = timed(nutpie.sample, compiled, **options, **SIZE)
        draws = side_by_side([trace.posterior[rv.name].values for rv in model.free_RVs])
        return seconds, draws, nutpie_faults(draws, trace.sample_stats["diverging"].values)

    return run


COMPILERS = {"sgmc": compile_sgmc, "nutpie": compile_nutpie}


def measure(library: str, name: str, seeds: list[int]) -> Timing:
    compiling, run = timed(COMPILERS[library], MODELS[name]())
    first = run(seeds[0])[0]
    runs = [run(seed) for seed in seeds]
    # What the first run took beyond its repeat was put off until then, so counts as compiling.
    return Timing(
        compiling=compiling + max(first - runs[0][0], 0),
        sampling=median(seconds for seconds, _, _ in runs),
        ess_per_second=median(least_ess(draws) / seconds for seconds, draws, _ in runs),
        faulty_runs=sum(bool(faults) for _, _, faults in runs),
    )


def with_cold_caches(library: str, name: str, seeds: list[int]) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder}"
        os.environ["NUMBA_CACHE_DIR"] = os.environ["SGMC_CACHE_DIR"] = folder
        return on_one_core(measure, library, name, seeds)


def row(name: str, ours: Timing, theirs: Timing) -> list[str]:
    ratio = ours.ess_per_second / theirs.ess_per_second
    return [name, *ours.cells(), *theirs.cells(), f"{ratio:.2f}x"]


def overall(timings: tuple[Timing, ...]) -> Timing:
    return Timing(*map(geometric_mean, np.array(timings)[:, :3].T), faulty_runs=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()

    pairs, rows = [], []
    for name in options.models:
        pairs.append([with_cold_caches(library, name, options.seeds) for library in COMPILERS])
        rows.append(row(name, *pairs[-1]))
        print(" | ".join(rows[-1]), file=sys.stderr)
    rows.append(row("Geometric mean", *map(overall, zip(*pairs, strict=True))))
    header = [
        cell for who in COMPILERS for cell in (f"{who}: compiling", "Sampling", "ESS a second")
    ]
    print_table(
        "On one core, from empty caches (and the runs that reported a fault)",
        ["Model", *header, "Ratio of ESS a second"],
        rows,
    )


if __name__ == "__main__":
    main()
