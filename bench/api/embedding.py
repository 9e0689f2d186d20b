"""What it costs to use sgmc from inside another program: the import, a Chain's call, and a step."""

import os
import subprocess
import sys
import timeit

import numpy as np

import sgmc
from bench.harness import duration, on_one_core, print_table

STEP = 1e-3
IMPORT = """
from time import perf_counter as now
start = now()
import numpy
middle = now()
import sgmc
print(middle - start, now() - middle)
"""


def import_seconds() -> np.ndarray:
    """NumPy's, and then sgmc's."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    runs = [subprocess.check_output([sys.executable, "-c", IMPORT]).split() for _ in range(10)]
    return np.median(np.array(runs[1:], float), axis=0)  # the first may write the bytecode


def best(call) -> float:
    number = max(1, int(0.03 / min(timeit.repeat(call, number=1, repeat=3))))
    return min(timeit.repeat(call, number=number, repeat=5)) / number


def numpy_steps(x: np.ndarray, g: np.ndarray) -> dict:
    """The same updates in place, with no temporary arrays and no checks."""
    rng = np.random.Generator(np.random.SFC64(0))
    p, z, work = np.zeros_like(x), np.empty_like(x), np.empty_like(x)

    def add(to, values, factor):
        np.add(to, np.multiply(values, factor, out=work), out=to)

    def sgld():
        add(x, g, STEP)
        add(x, rng.standard_normal(out=z, dtype=z.dtype), (2 * STEP) ** 0.5)

    def sghmc():
        np.multiply(p, 1 - STEP, out=p)
        add(p, g, STEP)
        add(p, rng.standard_normal(out=z, dtype=z.dtype), (2 * STEP) ** 0.5)
        add(x, p, STEP)

    return {"SGLD": sgld, "SGHMC": sghmc}


def step_row(sampler, size: int, dtype: str) -> list[str]:
    name, stepper = type(sampler).__name__, sgmc.Stepper(sampler, 0)
    x, g = np.zeros(size, dtype), np.ones(size, dtype)
    ours, theirs = best(lambda: stepper.step(x, g)), best(numpy_steps(x, g)[name])
    return [name, f"{size:,} {dtype}", duration(ours), duration(theirs), f"{theirs / ours:.1f}x"]


def step_rows() -> list[list[str]]:
    samplers = sgmc.SGLD(STEP), sgmc.SGHMC(STEP, 1.0, integrator="euler")
    sizes = (10, "float64"), (1000, "float64"), (1_000_000, "float32")
    return [step_row(sampler, *size) for sampler in samplers for size in sizes]


def call_rows() -> list[list[str]]:
    import torch

    target, sampler, x = sgmc.Gaussian(np.zeros(10), 1.0), sgmc.SGLD(STEP), np.zeros(10)
    chain = sgmc.Chain(target, sampler, chains=1, seed=0)
    options = {"draws": 1, "warmup": 0, "chains": 1, "check": False}
    steppers = sgmc.Stepper(sampler), sgmc.Stepper(sgmc.SGLD(lambda t: STEP))
    tensors, g = (torch.zeros(10, requires_grad=True), torch.ones(10)), np.ones(10)
    calls = {
        "`Stepper.step` on PyTorch tensors": lambda: steppers[0].step(*tensors),
        "`Stepper.step` with a function as schedule": lambda: steppers[1].step(x, g),
        "`Chain.advance(1)`": chain.advance,
        "`Chain.advance(1000)`": lambda: chain.advance(1000),
        "`sample(draws=1)`, with nothing to tune": lambda: sgmc.sample(target, sampler, **options),
    }
    return [[name, duration(best(call))] for name, call in calls.items()]


if __name__ == "__main__":
    print("import numpy: {}; then import sgmc: {}".format(*map(duration, import_seconds())))
    header = ["Sampler", "Elements", "`Stepper.step`", "NumPy in place", "Ratio"]
    print_table("One step", header, on_one_core(step_rows))
    print_table("One call, SGLD in 10 dimensions", ["Call", "Time"], on_one_core(call_rows))
