"""From arrays to 1,000 effective draws of the `flights` posterior, on one core, with accuracy."""

import argparse
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple, TypeVar

import numpy as np

import sgmc
from bench import flights
from bench.harness import duration, on_one_core, print_table, timed

Value = TypeVar("Value")

WANTED_ESS = 1000
# One checks the data, one finds the gradient and Hessian at the mode, and one bounds each row.
NEEDED_PASSES = 3
NUTS_WARMUP, NUTS_DRAWS = 300, 1000
# Of three settings, the only one that was right. A batch of 1,024 with a step of 0.03, and this
# batch with a step of 0.1, each made an sd 9% too wide: a rare carrier's 29 rows make the noise.
BLACKJAX_BATCH, BLACKJAX_STEP = 4096, 0.05
# The sum of a run's steps. Whitened SGLD gives an effective draw for every 2 or 3 units of it.
BLACKJAX_TIME = 3000


class Result(NamedTuple):
    """`to_wanted` is the time to the wanted effective sample size. Laplace has no `ess`."""

    method: str
    seconds: float
    accuracy: flights.Accuracy
    ess: float | None = None
    to_wanted: float | None = None


def assess(method: str, seconds: float, draws: np.ndarray, pro_rata: bool = True) -> Result:
    """Set-up and warm-up are scaled with the rest, so each peer's run is sized near that ESS."""
    from arviz_stats.base import array_stats

    ess = array_stats.ess(draws, method="bulk", chain_axis=0, draw_axis=1).min()
    to_wanted = seconds * WANTED_ESS / ess if pro_rata or ess < WANTED_ESS else seconds
    accuracy = flights.accuracy(draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)))
    return Result(method, seconds, accuracy, ess, to_wanted)


def model_of(X: np.ndarray, y: np.ndarray) -> sgmc.GLM:
    return sgmc.GLM(X, y, prior=sgmc.Normal(0, flights.PRIOR_SD))


def run_sgmc(X: np.ndarray, y: np.ndarray) -> list[Result]:
    runs = [timed(lambda s: sgmc.sample(model_of(X, y), seed=s).draws, seed) for seed in range(4)]
    first, *later = runs
    median = sorted(later, key=lambda run: run[0])[1]
    return [
        assess("sgmc, first call", *first, pro_rata=False),
        assess("sgmc, later call", *median, pro_rata=False),
    ]


def measure_floor(X: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The seconds that the passes need, and those of the rows which the kept draws read.

    Rows come at the speed of X @ v. The two quadratic passes take the longer of that and their
    arithmetic, at the rate of a large matrix product.
    """
    (n, dim), square = X.shape, np.ones((1000, 1000))
    read = min(timed(np.dot, X, X[0])[0] for _ in range(5))
    each_operation = min(timed(np.dot, square, square)[0] for _ in range(3)) / (2 * 1000**3)
    passes = read + (NEEDED_PASSES - 1) * max(read, n * dim * (dim + 1) * each_operation)
    trace = sgmc.sample(model_of(X, y), seed=0)
    steps = trace.draws[..., 0].size * trace.settings["steps_per_draw"]
    return passes, steps * trace.stats["rows"].mean() * read / n


def run_laplace(X: np.ndarray, y: np.ndarray) -> list[Result]:
    seconds, fit = timed(lambda: sgmc.laplace(model_of(X, y)))
    return [Result("sgmc.laplace", seconds, flights.accuracy(fit.mode, fit.sd))]


def run_blackjax(X: np.ndarray, y: np.ndarray) -> list[Result]:
    from .posterior_blackjax import sample

    settings = BLACKJAX_BATCH, BLACKJAX_STEP, round(BLACKJAX_TIME / BLACKJAX_STEP)
    return [assess("BlackJAX SGLD", *timed(sample, X, y, flights.PRIOR_SD, *settings))]


def run_numpyro(X: np.ndarray, y: np.ndarray) -> list[Result]:
    from .posterior_numpyro import sample

    return [assess("NumPyro NUTS", *timed(sample, X, y, flights.PRIOR_SD, NUTS_WARMUP, NUTS_DRAWS))]


def run_nutpie(X: np.ndarray, y: np.ndarray) -> list[Result]:
    from .posterior_nutpie import sample

    return [assess("nutpie NUTS", *timed(sample, X, y, flights.PRIOR_SD, NUTS_WARMUP, NUTS_DRAWS))]


def on_copies(function: Callable[..., Value], *arrays: np.ndarray) -> Value:
    """An array that comes out of a pickle lacks the large pages that NumPy asks for its own."""
    return function(*map(np.array, arrays))


PEERS: dict[str, Callable[[np.ndarray, np.ndarray], list[Result]]] = {
    "blackjax": run_blackjax,
    "numpyro": run_numpyro,
    "nutpie": run_nutpie,
}


def cells(result: Result, first_call: float) -> list[str]:
    accuracy = result.accuracy
    return [
        result.method,
        duration(result.seconds),
        f"{result.ess:,.0f}" if result.ess else "",
        duration(result.to_wanted) if result.to_wanted else "",
        f"{result.to_wanted / first_call:,.4g}x" if result.to_wanted else "",
        f"{accuracy.mean_error:.3f}",
        f"{accuracy.lowest_sd:.2f}-{accuracy.highest_sd:.2f}",
        "yes" if accuracy.is_right else "no",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    peers = parser.parse_args().peers

    X, y = flights.load()
    ours = on_one_core(on_copies, run_sgmc, X, y)
    results = ours + on_one_core(on_copies, run_laplace, X, y)
    passes, rows = on_one_core(on_copies, measure_floor, X, y)
    for peer in peers:
        print(f"Timing {peer}." if find_spec(peer) else f"{peer} is not installed.", flush=True)
        if find_spec(peer):
            results += on_one_core(on_copies, PEERS[peer], X, y)

    header = ["Method", "Time", "Bulk ESS", f"To ESS {WANTED_ESS:,}", "Over the first call"]
    header += ["Worst mean error, sds", "Sd ratios", "Right"]
    table = [cells(result, ours[0].to_wanted) for result in results]
    print_table("flights, {:,} x {}".format(*X.shape), header, table)
    print(f"\nThe peers' times to ESS {WANTED_ESS:,} are scaled pro rata. sgmc's are never cut.")
    floor = passes + rows
    print(
        f"Floor: {duration(floor)}, of which {NEEDED_PASSES} passes take {duration(passes)} and "
        f"the drawn rows {duration(rows)}."
    )
    for result in ours:
        print(f"{result.method}: {result.seconds / floor:.1f}x the floor")


if __name__ == "__main__":
    main()
