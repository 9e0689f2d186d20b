"""Gradients for each effective draw, warm-up and checks included, beside nutpie's.

Every sampler calls the same counting function, so these figures do not depend on the machine.

python -m bench.samplers.gradients
"""

import argparse
import json
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean, median
from typing import TypedDict

import numpy as np
from arviz_stats.base import array_stats

import sgmc
from bench.harness import print_table
from bench.samplers.counted import CountedDensity

SIZE = {"chains": 4, "draws": 1000}
NUTPIE = {"nutpie": False, "nutpie, low rank": True}


class Result(TypedDict):
    """One run. An ESS is that of the worst coordinate."""

    gradients: int
    ess_bulk: float
    ess_squares: float
    faults: list[str]
    mean: list[float]
    sd: list[float]


# By model, then sampler, then seed.
Results = dict[str, dict[str, dict[str, Result]]]
Runner = Callable[[CountedDensity, int], tuple[np.ndarray, list[str]]]


def least_ess(draws: np.ndarray, method: str = "bulk") -> float:
    """Of draws shaped (chains, draws, dim). The method "sd" takes the squared deviations."""
    return float(array_stats.ess(draws, chain_axis=0, draw_axis=1, method=method).min())


def nutpie_faults(draws: np.ndarray, diverging: np.ndarray) -> list[str]:
    r_hat = array_stats.rhat(draws, chain_axis=0, draw_axis=1).max()
    faults = [f"{diverging.sum()} divergences"] if diverging.any() else []
    return faults if r_hat <= 1.05 else [*faults, f"R-hat {r_hat:.2f}"]


def run_sgmc(density: CountedDensity, seed: int) -> tuple[np.ndarray, list[str]]:
    target = sgmc.Target(density.gradient, density.log_density, dim=density.dim)
    with warnings.catch_warnings(action="ignore", category=sgmc.SamplingWarning):
        trace = sgmc.sample(target, seed=seed, progress=False, **SIZE)
    return trace.draws, list(trace.warnings)


def run_nutpie(density: CountedDensity, seed: int, low_rank: bool) -> tuple[np.ndarray, list[str]]:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    model = from_pyfunc(
        density.dim,
        make_logp_fn=lambda: density.both,
        make_expand_fn=lambda *_: lambda x: {"x": x},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(density.dim,)],
        expanded_names=["x"],
        # As nutpie starts a PyMC model.
        make_initial_point_fn=lambda key: np.random.default_rng(key).uniform(-1, 1, density.dim),
    )
    options = {"cores": 1, "progress_bar": False, "low_rank_modified_mass_matrix": low_rank}
    trace = nutpie.sample(model, seed=seed, **options, **SIZE)
    draws = trace.posterior["x"].values
    return draws, nutpie_faults(draws, trace.sample_stats["diverging"].values)


def measure(run: Runner, density: CountedDensity, seed: int) -> Result:
    density.reset()
    draws, faults = run(density, seed)
    return Result(
        gradients=density.calls,
        ess_bulk=least_ess(draws),
        ess_squares=least_ess(draws, "sd"),
        faults=faults,
        mean=draws.mean(axis=(0, 1)).tolist(),
        sd=draws.std(axis=(0, 1)).tolist(),
    )


def load(paths: list[Path]) -> Results:
    results: Results = {}
    for path in paths:
        for model, samplers in json.loads(path.read_text("utf-8")).items():
            for sampler, runs in samplers.items():
                results.setdefault(model, {}).setdefault(sampler, {}).update(runs)
    return results


def disagreement(ours: list[Result], theirs: list[Result]) -> list[str]:
    """The worst coordinate of our worst run, against their runs pooled by effective draws."""
    if not ours or not theirs:
        return ["", ""]
    weights = [run["ess_bulk"] for run in theirs]
    means, sds = (np.array([run[key] for run in theirs]) for key in ("mean", "sd"))
    mean = np.average(means, axis=0, weights=weights)
    sd = np.sqrt(np.average(sds**2 + (means - mean) ** 2, axis=0, weights=weights))
    errors = np.abs([run["mean"] for run in ours] - mean) / sd
    ratios = [run["sd"] for run in ours] / sd
    return [f"{errors.max():.2f}", f"{ratios.min():.2f}-{ratios.max():.2f}"]


def figure(value: float, faulty_runs: int = 0) -> str:
    text = f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}"
    return f"{text} ({faulty_runs})" if faulty_runs else text


def cost_table(runs: dict[str, dict[str, list[Result]]], ess: Callable[[Result], float]) -> list:
    """A row for each model, and one of geometric means for the samplers that ran on them all."""
    rows, columns = [], {}
    for model, samplers in runs.items():
        rows.append([model])
        for sampler, results in samplers.items():
            costs = columns.setdefault(sampler, [])
            if not results:
                rows[-1].append("")
                continue
            costs.append(median(run["gradients"] / ess(run) for run in results))
            rows[-1].append(figure(costs[-1], sum(bool(run["faults"]) for run in results)))
    means = [figure(geometric_mean(c)) if len(c) == len(runs) else "" for c in columns.values()]
    return [*rows, ["Geometric mean", *means]]


def report(results: Results, models: list[str], seeds: list[int], label: str) -> None:
    found = {sampler for model in models for sampler in results[model]}
    samplers = sorted(found, key=lambda sampler: (sampler != label, sampler in NUTPIE, sampler))
    runs = {
        model: {
            sampler: [
                run for seed, run in results[model].get(sampler, {}).items() if int(seed) in seeds
            ]
            for sampler in samplers
        }
        for model in models
    }
    agreement = [
        disagreement(own.get(label, []), [run for kind in NUTPIE for run in own.get(kind, [])])
        for own in runs.values()
    ]
    bulk = cost_table(runs, lambda run: run["ess_bulk"])
    print_table(
        "Gradients for each effective draw, by bulk ESS (and the runs that reported a fault)",
        ["Model", *samplers, "Means apart, sds", "Sd ratios"],
        [row + cells for row, cells in zip(bulk, [*agreement, ["", ""]], strict=True)],
    )
    print_table(
        "The same, by the lesser of bulk ESS and the ESS of the squared deviations",
        ["Model", *samplers],
        cost_table(runs, lambda run: min(run["ess_bulk"], run["ess_squares"])),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["sgmc", "nutpie"], help="run no other sampler")
    parser.add_argument("--module", default="bench.samplers.densities", help="one that has MODELS")
    parser.add_argument("--models", nargs="+", help="by default, all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--label", default="sgmc", help="of this version of sgmc's column")
    parser.add_argument("--load", nargs="+", type=Path, default=[], help="runs not to repeat")
    parser.add_argument("--save", type=Path, help="for all the runs, loaded or new, as JSON")
    options = parser.parse_args()

    builders = import_module(options.module).MODELS
    models = options.models or list(builders)
    if unknown := set(models) - set(builders):
        parser.error(f"{', '.join(sorted(unknown))} is not among {', '.join(builders)}")
    runners: dict[str, Runner] = {}
    if options.only != "nutpie":
        runners[options.label] = run_sgmc
        print(f"{options.label} is {sgmc.__file__}", file=sys.stderr)
    if options.only != "sgmc":
        runners |= {kind: partial(run_nutpie, low_rank=flag) for kind, flag in NUTPIE.items()}

    results = load(options.load)
    for model in models:
        density = None
        for sampler, run in runners.items():
            done = results.setdefault(model, {}).setdefault(sampler, {})
            for seed in [seed for seed in options.seeds if str(seed) not in done]:
                density = density or CountedDensity(builders[model]())
                done[str(seed)] = measure(run, density, seed)
                print(f"{model}, {sampler}, seed {seed}: {density.calls:,}", file=sys.stderr)
                if options.save:
                    options.save.write_text(json.dumps(results), "utf-8")
    report(results, models, options.seeds, options.label)


if __name__ == "__main__":
    main()
