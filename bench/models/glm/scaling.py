"""How the step, the set-up and the memory of a logistic regression grow with its rows."""

import argparse

import numpy as np

import sgmc
from bench.engine.workloads import logistic_data
from bench.harness import duration, on_one_core, peak_bytes, print_table, timed

COLUMNS = 16
FEW_DRAWS = 100


def costs(rows: int, draws: int, repeats: int) -> list[str]:
    """Two runs that differ only in length tell the steps from the set-up."""
    X, y = logistic_data(rows, COLUMNS)

    def best(**options: object) -> tuple[float, sgmc.Trace]:
        runs = (timed(fit, X, y, **options) for _ in range(repeats))
        return min(runs, key=lambda run: run[0])

    short, _ = best(draws=FEW_DRAWS, check=False)
    long, trace = best(draws=FEW_DRAWS + draws, check=False)
    settings, stride = trace.settings, trace.settings["steps_per_draw"]
    steps_per_draw = settings["chains"] * stride * (settings.get("n_steps") or 1)
    per_draw = (long - short) / draws
    set_up = short - per_draw * (FEW_DRAWS + settings["warmup"])
    batch = settings["minibatch"].size if settings["minibatch"] else rows
    batch = np.mean(trace.stats.get("rows", batch))
    return [
        f"{rows:,}",
        f"{settings['sampler']}, {batch:,.0f} rows a step, {stride} steps a draw",
        duration(per_draw / steps_per_draw),
        duration(set_up),
        duration(set_up / rows),
        duration(best()[0]),
    ]


def fit(X: np.ndarray, y: np.ndarray, **options: object) -> sgmc.Trace:
    return sgmc.sample(sgmc.GLM(X, y), seed=0, progress=False, **options)


def extra_memory(rows: int, stated: bool) -> str:
    """How far building the model and sampling raise the process's peak."""
    options = {"sampler": sgmc.SGLD(0.1 / rows), "minibatch": 256, "check": False} if stated else {}
    # What is imported on first use is no cost of the data.
    fit(*logistic_data(500, 2))
    X, y = logistic_data(rows, COLUMNS)
    before = peak_bytes()
    fit(X, y, **options)
    return megabytes(peak_bytes() - before)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**5, 10**6, 10**7])
    parser.add_argument("--draws", type=int, default=150_000, help="the long run's extra draws")
    parser.add_argument("--repeats", type=int, default=2, help="timed runs; the best one counts")
    options = parser.parse_args()

    print_table(
        f"Time, with {COLUMNS} columns and the sampler chosen",
        ["Rows", "Chosen", "Step", "Set-up", "Set-up per row", "Default call, with checks"],
        [on_one_core(costs, rows, options.draws, options.repeats) for rows in options.rows],
    )
    memory = [
        [f"{rows:,}", megabytes(8 * rows * (COLUMNS + 1))]
        + [on_one_core(extra_memory, rows, stated) for stated in (True, False)]
        for rows in options.rows
    ]
    header = ["Rows", "Data", "Stated SGLD, no checks", "Default call, with checks"]
    print_table("Peak memory beyond the data", header, memory)


if __name__ == "__main__":
    main()
