"""What sgmc adds to the time of a caller's Python functions, and untuned runs of such models.

PYTHONPATH=tests python -m bench.models.custom.python_functions [overhead | answers]
"""

import sys
import time
import timeit

import model_cases
import numpy as np
from support import grid_moments, reference, regression

import sgmc
from bench.harness import duration, on_one_core, print_table


def step_seconds(target, steps: int, chains: int, minibatch) -> float:
    """The slope between a short run and a long one, which leaves out the set-up."""

    def run(thin: int) -> float:
        options = {"draws": 1, "warmup": 0, "chains": chains, "seed": 0, "check": False}
        started = time.perf_counter()
        sgmc.sample(target, sgmc.SGLD(1e-5), thin=thin, minibatch=minibatch, **options)
        return time.perf_counter() - started

    return (min(run(steps + 1) for _ in range(5)) - min(run(1) for _ in range(5))) / steps / chains


def overhead_row(label, target, function, arguments, steps, chains=1, minibatch=None) -> list[str]:
    names = {"f": function, **{f"a{k}": value for k, value in enumerate(arguments)}}
    timer = timeit.Timer(f"f({', '.join(list(names)[1:])})", globals=names)
    calls = 1 + (minibatch.control_variate if minibatch else 0)
    own = calls * min(timer.repeat(5, steps)) / steps
    step = step_seconds(target, steps, chains, minibatch)
    return [label, str(chains), duration(own), duration(step), duration(step - own)]


def overhead_rows() -> list[list[str]]:
    def gradient(x):
        return -x

    rows = [
        overhead_row(
            f"Target, dim {dim}", sgmc.Target(gradient, dim=dim), gradient, [np.ones(dim)], 50_000
        )
        for dim in (1, 10, 100)
    ]
    bounded = sgmc.Target(gradient, dim=10, bounds=[(0, None)] * 10)
    rows.append(overhead_row("Target, dim 10, bounded", bounded, gradient, [np.ones(10)], 3000))
    X, y = regression("logistic", 5000, 10)
    model, batch = model_cases.logistic(data=(X, y), dim=10), (X[0] / 10, X[:256], y[:256])
    for order, chains in ((0, 1), (0, 4), (2, 4)):
        label, minibatch = f"Model, control variate {order}", sgmc.Minibatch(256, "shuffle", order)
        function = model_cases.logistic_gradient
        rows.append(overhead_row(label, model, function, batch, 500, chains, minibatch))
    X, y = regression("gaussian", 5000, 10)
    named = model_cases.linear(data=(X, y), parameters={"beta": 10, "sigma": ()})
    batch = {"beta": X[0], "sigma": np.float64(1)}, X[:256], y[:256]
    label, function = "Model, named and bounded", model_cases.linear_gradient
    rows.append(overhead_row(label, named, function, batch, 500, 4, sgmc.Minibatch(256)))
    return rows


def answer_cases():
    yield "Eight schools (mu, tau)", model_cases.eight_schools(), [4.41, 3.60], [3.31, 3.20], {}

    # One Poisson count of 1, and 1 success in 5 trials, under flat priors.
    conjugate = sgmc.Model(
        lambda x, k: np.c_[k / x[0] - 1, k / x[1] - (5 - k) / (1 - x[1])],
        lambda x, k: k * np.log(x[0] * x[1]) - x[0] + (5 - k) * np.log1p(-x[1]),
        data=np.ones(1),
        dim=2,
        bounds=[(0, None), (0, 1)],
    )
    yield "Gamma(2, 1), Beta(2, 5)", conjugate, [2, 2 / 7], [2**0.5, (10 / 392) ** 0.5], {}

    mixture = model_cases.tied_means(100)
    exact = grid_moments(mixture.log_density, np.linspace(-2, 3, 61), np.linspace(-4, 4, 80))
    yield "Tied means", mixture, *exact, {}
    yield "Tied means, gradient only", model_cases.tied_means(100, False), *exact, {}
    yield "Tied means, minibatch=30", mixture, *exact, {"minibatch": 30, "draws": 1000}

    glm, mean, sd = reference("default")
    options = {"data": glm._density.rows[:2], "dim": 4, "prior": sgmc.Normal(0, 10)}
    yield "Default", model_cases.logistic(**options), mean, sd, {}

    import jax

    def log_likelihood(beta, X, y):
        return y * (X @ beta) - jax.nn.softplus(X @ beta)

    yield "Default, JAX", sgmc.Model.from_jax(log_likelihood, **options), mean, sd, {"draws": 1000}


def answer_rows() -> list[list[str]]:
    rows = []
    for label, model, mean, sd, options in answer_cases():
        started = time.process_time()
        trace = sgmc.sample(model, seed=0, **{"draws": 2500, **options})
        error = np.abs((trace.mean()[: len(sd)] - mean) / sd).max()
        ratio = trace.sd()[: len(sd)] / sd
        row = [label, trace.settings["sampler"], f"{trace.draws.shape[1]:,}", f"{error:.3f}"]
        row += [f"{ratio.min():.3f}-{ratio.max():.3f}", duration(time.process_time() - started)]
        rows.append(row)
    return rows


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["overhead", "answers"]
    if "overhead" in wanted:
        header = ["SGLD on", "Chains", "The function", "A chain's step", "Added"]
        print_table("Python gradients", header, on_one_core(overhead_rows))
    if "answers" in wanted:
        header = [
            "Model",
            "Sampler",
            "Draws a chain",
            "Worst mean, in sds",
            "Sd ratios",
            "CPU time",
        ]
        print_table("Untuned runs of four chains", header, on_one_core(answer_rows))
