"""Effective draws a second of every sampler on one logistic regression, beside its errors.

The data are ISLR's `Default`, and the exact answer is tests/references/default.json.

PYTHONPATH=tests python -m bench.samplers.efficiency
"""

import argparse

import numpy as np
from support import reference

import sgmc
from bench.harness import on_one_core, print_table, timed

MOVING = sgmc.Minibatch(128, "subset", control_variate=1, recentre=50)


def contenders(model: sgmc.GLM) -> dict[str, tuple]:
    """Each one's sampler, options, and share of the usual number of draws."""
    # A schedule is stated in the caller's coordinates, so this one gets the mode and its curvature.
    fit = sgmc.laplace(model)
    cyclical = sgmc.MALA(sgmc.Cyclical(1.0, 200), mass=np.linalg.inv(fit.cov))
    return {
        "`SubsampledMH()`": (sgmc.SubsampledMH(), {}, 1),
        "`AMAGOLD()`": (sgmc.AMAGOLD(), {}, 1),
        "`HMC()`": (sgmc.HMC(), {}, 1),
        "`NUTS()`": (sgmc.NUTS(), {}, 1),
        "`MALA()`": (sgmc.MALA(), {}, 1),
        "`ReplicaExchange()`": (sgmc.ReplicaExchange(), {}, 0.01),
        "`SGHMC()`": (sgmc.SGHMC(), {}, 1),
        "`SGHMC()`, Euler": (sgmc.SGHMC(integrator="euler"), {}, 1),
        "`SGHMC()`, UBU": (sgmc.SGHMC(integrator="ubu"), {}, 1),
        "`SGHMC()`, RMSprop": (sgmc.SGHMC(preconditioner=sgmc.RMSprop()), {}, 1),
        "`SGHMC()`, moving centre": (sgmc.SGHMC(), {"minibatch": MOVING}, 1),
        "`MALA`, cyclical": (cyclical, {"init": fit.mode, "thin": 2}, 1),
        "`SGNHT()`": (sgmc.SGNHT(), {}, 1),
        "`SGFS()`": (sgmc.SGFS(), {}, 1),
        "`SGFS(diagonal=True)`": (sgmc.SGFS(diagonal=True), {}, 1),
        "`SGLD()`": (sgmc.SGLD(), {}, 1),
        "`SGLD()`, RMSprop": (sgmc.SGLD(preconditioner=sgmc.RMSprop()), {}, 1),
    }


def measure(draws: int) -> list[list[str]]:
    model, mean, sd = reference("default")
    sgmc.sample(model, draws=1, check=False)  # so that no row pays for imports
    rows = []
    for name, (sampler, options, share) in contenders(model).items():
        options = {"draws": max(10, int(share * draws)), "seed": 0, "check": False, **options}
        seconds, trace = timed(sgmc.sample, model, sampler, **options)
        ess, ratios = trace.summary()["ess_bulk"].min(), trace.sd() / sd
        rows.append(
            [
                name,
                "yes" if trace.settings["exact"] else "no",
                f"{ess:,.0f}",
                f"{ess / seconds:,.0f}",
                f"{np.abs((trace.mean() - mean) / sd).max():.2f}",
                f"{ratios.min():.2f}-{ratios.max():.2f}",
            ]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=5000, help="for each of four chains")
    header = ["Sampler", "Exact", "Bulk ESS", "ESS a second", "Worst mean error, sds", "Sd ratios"]
    rows = on_one_core(measure, parser.parse_args().draws)
    print_table("Whole calls on one core, with tuning and without the checks", header, rows)


if __name__ == "__main__":
    main()
