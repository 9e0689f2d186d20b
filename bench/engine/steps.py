"""The time of one step through `sgmc.sample`, against NumPy, Numba and BlackJAX, on one core."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

from bench.harness import duration, on_one_core, print_table, save_figure, timed

from .workloads import DoubleWell, Hmc, Logistic, Run, covariance, logistic_data

PEERS = {"numpy": "NumPy", "numba": "Numba", "blackjax": "BlackJAX"}
FIRST_DRAWS = 10
# The rows, columns and batch of each.
REGRESSIONS = [(1000, 3, 32), (581_012, 54, 512), (100_000, 500, 256)]


class Case(NamedTuple):
    """`function` names the one that each contender has for this work."""

    label: str
    function: str
    work: Callable[[], DoubleWell | Logistic | Hmc]


def regression(rows: int, columns: int, batch: int) -> Logistic:
    return Logistic(*logistic_data(rows, columns), batch)


def cases(most_rows: int) -> Iterator[Case]:
    yield Case("Double-well SGHMC, 1 chain", "double_well", partial(DoubleWell, 1))
    yield Case("Double-well SGHMC, 1,024 chains", "double_well", partial(DoubleWell, 1024))
    for rows, columns, batch in REGRESSIONS:
        rows = min(rows, most_rows)
        label = f"Logistic SGLD, {rows:,} x {columns}, batch {batch}"
        yield Case(label, "logistic", partial(regression, rows, columns, batch))
    yield Case("Double-well HMC, 1 chain", "hmc", partial(Hmc, 1))
    yield Case("Double-well HMC, 1,024 chains", "hmc", partial(Hmc, 1024))
    for kind in ("diagonal", "dense"):
        work = partial(Hmc, 1, covariance(100, dense=kind == "dense"))
        yield Case(f"HMC, 100-d Gaussian, {kind}", "hmc", work)


class Timing(NamedTuple):
    first_call: float
    step: float


def measure(case: Case, peers: list[str], seconds: float, repeats: int) -> dict[str, Timing]:
    work = case.work()
    modules = {"sgmc": "sgmc", **{PEERS[peer]: peer for peer in peers}, "Floor": "floor"}
    builders = {
        name: getattr(import_module(f"bench.engine.steps_{module}"), case.function)
        for name, module in modules.items()
    }
    builders["sgmc float32"] = partial(builders["sgmc"], dtype="float32")

    first_calls, runs = {}, {}
    for name, build in builders.items():
        first_calls[name], run = timed(first_call, partial(build, work))
        runs[name] = run, draws_lasting(run, seconds)
    # Taking turns spreads any slow spell of the machine over all the contenders.
    best = dict.fromkeys(runs, np.inf)
    for _ in range(repeats):
        for name, (run, draws) in runs.items():
            elapsed, kept = timed(run, draws)
            if not np.isfinite(kept).all():
                raise RuntimeError(f"{name} diverged on {case.label}.")
            best[name] = min(best[name], elapsed / draws / work.steps_per_draw)
    return {name: Timing(first_calls[name], best[name]) for name in runs}


def first_call(build: Callable[[], Run]) -> Run:
    run = build()
    run(FIRST_DRAWS)
    return run


def draws_lasting(run: Run, seconds: float) -> int:
    """Speeds differ a hundredfold, so no one length suits all the contenders."""
    draws = FIRST_DRAWS
    while (elapsed := timed(run, draws)[0]) < 0.7 * seconds:
        draws = int(draws * seconds / elapsed)
        run(draws)  # JAX compiles again for each length
    return draws


def report(results: dict[Case, dict[str, Timing]], peers: list[str]) -> None:
    names = ["sgmc", "sgmc float32", *peers]
    steady, floors, first = [], [], []
    for case, timings in results.items():
        step = {name: timing.step for name, timing in timings.items()}
        fastest = min(peers, key=step.get)
        ratio = step[fastest] / step["sgmc"]
        times = [duration(step[name]) for name in names]
        steady.append([case.label, *times, f"{ratio:.2f}x {fastest}"])
        distances = (f"{step[name] / step['Floor']:.2f}x" for name in ("sgmc", fastest))
        floors.append([case.label, duration(step["Floor"]), *distances])
        first.append([case.label, *(duration(timings[name].first_call) for name in names)])
    header = ["Work", *names]
    print_table("Time per step and chain", [*header, "Against fastest peer"], steady)
    print_table("Time over the floor", ["Work", "Floor", "sgmc", "Fastest peer"], floors)
    print_table(f"First call: set-up, compilation and {FIRST_DRAWS} draws", header, first)


def plot(results: dict[Case, dict[str, Timing]], peers: list[str]) -> None:
    figure, axis = plt.subplots(figsize=(8, 3.9), layout="constrained")
    labels = [f"{case.label} ({duration(row['sgmc'].step)})" for case, row in results.items()]
    styles = {"sgmc": "oC0", "Numba": "sC1", "BlackJAX": "^C2", "NumPy": "DC7", "Floor": "|k"}
    for name in (name for name in styles if name in ("sgmc", *peers, "Floor")):
        times = [row[name].step / row["sgmc"].step for row in results.values()]
        axis.semilogx(times, labels, styles[name], label=name, zorder=3 if name == "sgmc" else 2)
    axis.xaxis.set_major_formatter("{x:g}x")
    axis.set_xlabel("time of a step, relative to sgmc (one core, float64)")
    axis.invert_yaxis()
    axis.grid(color="0.92")
    axis.tick_params(axis="y", length=0)
    axis.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(styles), frameon=False)
    save_figure(figure, "speed.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of one timed run")
    parser.add_argument("--repeats", type=int, default=9, help="timed runs; the best one counts")
    parser.add_argument("--most-rows", type=int, default=10**6, help="shrinks the data sets")
    options = parser.parse_args()

    peers = [peer for peer in options.peers if find_spec(peer)]
    for peer in sorted(set(options.peers) - set(peers)):
        print(f"{PEERS[peer]} is not installed.")
    peers = peers or ["numpy"]
    results = {}
    for case in cases(options.most_rows):
        print(f"Timing: {case.label}", flush=True)
        results[case] = on_one_core(measure, case, peers, options.seconds, options.repeats)
    names = [PEERS[peer] for peer in peers]
    report(results, names)
    plot(results, names)


if __name__ == "__main__":
    main()
