"""What a second thread gains, and what a tiny call of `sgmc.sample` costs.

python -m bench.api.calls [threads] [tiny]
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from statistics import median

from threadpoolctl import threadpool_limits

import sgmc
from bench.engine import steps_sgmc
from bench.engine.workloads import DoubleWell, Hmc, Logistic, covariance, logistic_data
from bench.harness import duration, print_table, timed

SECONDS, REPEATS, TINY_CALLS = 0.5, 7, 500


def threads() -> None:
    regression = Logistic(*logistic_data(1000, 3), batch=32)
    builders = {
        "Double-well SGHMC, 1,024 chains": partial(steps_sgmc.double_well, DoubleWell(1024)),
        "Logistic SGLD, 1,000 x 3, 4 chains": partial(steps_sgmc.logistic, regression, chains=4),
        "HMC, 100-d dense Gaussian, 4 chains": partial(
            steps_sgmc.hmc, Hmc(4, covariance(100, dense=True))
        ),
    }
    rows = []
    for label, build in builders.items():
        runs, draws = [build(threads=count) for count in (1, 2)], 100
        while (elapsed := timed(runs[0], draws)[0]) < 0.7 * SECONDS:
            draws = int(draws * SECONDS / elapsed)
        turns = [[timed(run, draws)[0] for run in runs] for _ in range(REPEATS)]
        one, two = map(min, zip(*turns, strict=True))
        rows.append([label, duration(one), duration(two), f"{one / two:.2f}x"])
    print_table("Threads", ["Work", "One thread", "Two threads", "Gain"], rows)


def typical(call: Callable[[], object]) -> str:
    return duration(median(timed(call)[0] for _ in range(TINY_CALLS)))


def tiny_calls() -> None:
    regression = sgmc.GLM(*logistic_data(100, 3), prior=sgmc.Normal(0, 1))
    calls = {
        "SGLD, double well": (sgmc.DoubleWell(), sgmc.SGLD(0.01)),
        "SGHMC, double well": (sgmc.DoubleWell(), sgmc.SGHMC(0.1, friction=1.0, n_steps=5)),
        "HMC, 3-d Gaussian": (sgmc.Gaussian([0, 0, 0], 1), sgmc.HMC(0.3, n_steps=5)),
        "SGLD, logistic 100 x 3": (regression, sgmc.SGLD(0.001)),
    }
    rows = []
    for label, arguments in calls.items():
        call = partial(sgmc.sample, *arguments, seed=0)
        unchecked = partial(call, draws=10, chains=1, check=False)
        checked = [partial(call, draws=draws) for draws in (10, 100)]
        rows.append([label, *map(typical, [unchecked, *checked])])
    header = ["Call", "1 x 10 draws, unchecked", "4 x 10, checked", "4 x 100, checked"]
    print_table(f"A tiny call: the median of {TINY_CALLS}", header, rows)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", sgmc.SamplingWarning)
        parts = {"threads": threads, "tiny": tiny_calls}
        for part in sys.argv[1:] or parts:
            parts[part]()
