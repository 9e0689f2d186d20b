"""The time of one step through `sgmc.sample`, against NumPy, Numba and BlackJAX, on one core."""

import argparse
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from harness import duration, on_one_core, print_table, save_figure, timed
from workloads import DoubleWell, Logistic, Run, logistic_data

PEERS = {"numpy": "NumPy", "numba": "Numba", "blackjax": "BlackJAX"}
FIRST_DRAWS = 10


class Case(NamedTuple):
    """A double well has no `shape`. `target` is the wanted speed over the fastest peer's."""

    target: float
    chains: int = 1
    shape: tuple[int, int] | None = None
    batch: int = 0

    @property
    def label(self) -> str:
        if self.shape:
            return "Logistic SGLD, {:,} x {}, batch {}".format(*self.shape, self.batch)
        return f"Double-well SGHMC, {self.chains:,} chain{'s' * (self.chains > 1)}"


CASES = [
    Case(target=1),
    Case(target=3, chains=1024),
    Case(target=2, shape=(1000, 3), batch=32),
    Case(target=1.5, shape=(581_012, 54), batch=512),
    Case(target=1, shape=(100_000, 500), batch=256),
]


class Timing(NamedTuple):
    first_call: float
    step: float


def measure(case: Case, peers: list[str], seconds: float, repeats: int) -> dict[str, Timing]:
    if case.shape:
        work, function = Logistic(*logistic_data(*case.shape), case.batch), "logistic"
    else:
        work, function = DoubleWell(case.chains), "double_well"
    ours = getattr(import_module("steps_sgmc"), function)
    builders = {"sgmc": ours, "sgmc float32": partial(ours, dtype="float32")}
    builders |= {PEERS[peer]: getattr(import_module(f"steps_{peer}"), function) for peer in peers}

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
    names = list(next(iter(results.values())))
    steady, first = [], []
    for case, timings in results.items():
        fastest = min((PEERS[peer] for peer in peers), key=lambda name: timings[name].step)
        ratio = timings[fastest].step / timings["sgmc"].step
        verdict = f"{case.target:g}x, {'met' if ratio >= case.target else 'MISSED'}"
        steps = [duration(timings[name].step) for name in names]
        steady.append([case.label, *steps, f"{ratio:.2f}x {fastest}", verdict])
        first.append([case.label, *(duration(timings[name].first_call) for name in names)])
    header = ["Work", *names]
    print_table("Time per step and chain", [*header, "Against fastest peer", "Target"], steady)
    print_table(f"First call: set-up, compilation and {FIRST_DRAWS} draws", header, first)


def plot(results: dict[Case, dict[str, Timing]]) -> None:
    figure, axes = plt.subplots(len(results), figsize=(8, 9), sharex=True, layout="constrained")
    for axis, (case, timings) in zip(axes, results.items(), strict=True):
        speeds = [timings["sgmc"].step / timing.step for timing in timings.values()]
        colours = ["C0" if name.startswith("sgmc") else "0.65" for name in timings]
        bars = axis.barh(list(timings), speeds, color=colours)
        axis.bar_label(bars, [duration(timing.step) for timing in timings.values()], padding=3)
        axis.set_title(case.label, loc="left")
        axis.margins(x=0.1)
        axis.invert_yaxis()
        axis.spines[["top", "right"]].set_visible(False)
    axes[-1].set_xlabel("speed relative to sgmc in float64; labels give the time per step")
    save_figure(figure, "steps.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of one timed run")
    parser.add_argument("--repeats", type=int, default=5, help="timed runs; the best one counts")
    parser.add_argument("--most-rows", type=int, default=10**6, help="shrinks the data sets")
    options = parser.parse_args()

    peers = [peer for peer in options.peers if find_spec(peer)]
    for peer in sorted(set(options.peers) - set(peers)):
        print(f"{PEERS[peer]} is not installed.")
    peers = peers or ["numpy"]
    results = {}
    for case in CASES:
        if case.shape:
            case = case._replace(shape=(min(case.shape[0], options.most_rows), case.shape[1]))
        print(f"Timing: {case.label}", flush=True)
        results[case] = on_one_core(measure, case, peers, options.seconds, options.repeats)
    report(results, peers)
    plot(results)


if __name__ == "__main__":
    main()
