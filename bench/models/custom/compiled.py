"""Your own density, as an expression and as a compiled function, against the built-in one."""

import os
import tempfile
import time

import numpy as np

import sgmc
from bench.harness import duration, on_one_core, print_table, timed

STEPS_ONLY = {"init": 0, "warmup": 0, "seed": 0, "threads": 1, "check": False, "progress": False}


def least_times(targets: list[object], sampler: object, **options: object) -> np.ndarray:
    """The targets take turns, so that a busy moment does not fall on one alone."""
    options = {**STEPS_ONLY, **options}
    rounds = [[timed(sgmc.sample, t, sampler, **options)[0] for t in targets] for _ in range(3)]
    return np.min(rounds, axis=0)


def double_well() -> None:
    import numba
    import sympy
    from numba.types import CPointer, float64, int64, intc, voidptr

    @numba.cfunc(intc(int64, CPointer(float64), CPointer(float64), voidptr))
    def gradient(dim, x, out, user_data):
        out[0] = 4 * x[0] * (1 - x[0] * x[0])
        return 1

    x, started = sympy.Symbol("x"), time.perf_counter()
    expression = sgmc.Target.from_sympy(2 * x**2 - x**4, x)
    sgmc.sample(expression, sgmc.SGLD(0.01), draws=1, **STEPS_ONLY)
    print(f"From the expression to a first draw: {duration(time.perf_counter() - started)}")

    targets, rows = [sgmc.DoubleWell(), expression, sgmc.Target(gradient, dim=1)], []
    for chains, draws, dtype in (
        (1024, 400, "float64"),
        (1024, 400, "float32"),
        (1, 10**5, "float64"),
    ):
        sampler = sgmc.SGHMC(0.1, 3.0, 50, integrator="euler")
        times = least_times(targets, sampler, chains=chains, draws=draws, dtype=dtype)
        ratios = [f"{seconds / times[0]:.2f}" for seconds in times[1:]]
        rows.append([f"{chains:,}", dtype, duration(times[0] / (chains * draws * 50)), *ratios])
    header = ["Chains", "dtype", "Built-in step", "Expression", "Numba cfunc"]
    print_table("Double well, SGHMC: time over the built-in's", header, rows)


def logistic() -> None:
    import sympy

    from sgmc.symbolic import softplus

    rng, rows, prior = np.random.default_rng(0), [], sgmc.Normal(0, 10)
    for dim in 4, 20:
        X = rng.normal(size=(100_000, dim))
        response = X @ rng.normal(size=dim) / dim**0.5 > rng.logistic(size=len(X))
        beta, x, y = sympy.symbols(f"b:{dim}"), sympy.symbols(f"x:{dim}"), sympy.Symbol("y")
        eta = sum(b * column for b, column in zip(beta, x, strict=True))
        data = {x: X, y: response}
        model = sgmc.Model.from_sympy(y * eta - softplus(eta), beta, data=data, prior=prior)
        targets = [sgmc.GLM(X, response, prior=prior), model]
        for name, sampler, options in (
            ("HMC, all rows", sgmc.HMC(1e-3, 5), {"draws": 20, "chains": 1}),
            ("SGLD, 32 rows", sgmc.SGLD(1e-7), {"draws": 50_000, "chains": 1, "minibatch": 32}),
            ("Automatic, with checks", None, {"init": None, "warmup": None, "check": True}),
        ):
            built_in, own = least_times(targets, sampler, **options)
            rows.append([str(dim), name, duration(built_in), f"{own / built_in:.2f}"])
    header = ["Columns", "Run", "GLM", "Expression"]
    print_table("Logistic regression on 100,000 rows: time over GLM's", header, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["SGMC_CACHE_DIR"]:
        on_one_core(double_well)
        on_one_core(logistic)
