"""The host's time to queue one staged minibatch step, in bare CuPy adds.

It times the queueing alone, for too few steps to fill the driver's queue, so it does not depend on
how fast the device is.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace

import cupy
import numpy as np
import scipy.sparse

import sgmc
from bench.harness import duration, print_table, timed
from sgmc._core import Metric
from sgmc._engine import Chunk, State
from sgmc._engine.backends.cuda import arguments
from sgmc._engine.backends.cuda.staged import Staged

Queue = Callable[[], object]

GOAL, CHAINS, ROWS, COLUMNS = 8, 4, 2000, 20
UBU, SGHMC = sgmc.SGHMC(1e-4, 1.0, integrator="ubu"), sgmc.SGHMC(1e-4, 1.0)


def cases() -> dict[str, tuple]:
    """The model, sampler, minibatch and any metric."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, COLUMNS), np.float32)
    y = rng.logistic(size=ROWS) < X[:, 0]
    model, prior = sgmc.GLM(X, y), sgmc.Normal(0, 1)
    wide = scipy.sparse.random_array((ROWS, 5000), density=0.002, format="csr", random_state=rng)
    wide_model, zeros, ones = sgmc.GLM(wide, y, prior=prior), np.zeros(5000), np.ones(5000)
    dense = Metric.scaled(zeros[:COLUMNS], ones[:COLUMNS]).refined(zeros[:COLUMNS], np.cov(X.T))
    low_rank = Metric.stretched(zeros, ones, np.eye(10, 5000), np.full(10, 2.0))
    pixels = rng.random((50, 784), np.float32)
    return {
        "SGLD": (model, sgmc.SGLD(1e-6), 32),
        "SGLD with RMSprop": (model, sgmc.SGLD(1e-6, preconditioner=sgmc.RMSprop()), 32),
        "SGNHT": (model, sgmc.SGNHT(1e-4, 1.0), 32),
        "UBU": (model, UBU, 32),
        "UBU, dense metric": (model, UBU, 32, dense),
        "SGHMC, recentre": (model, SGHMC, sgmc.Minibatch(32, control_variate=1, recentre=100)),
        "SGHMC, 5,000 sparse columns": (wide_model, SGHMC, 32),
        "SGHMC, those with a low-rank metric": (wide_model, SGHMC, 32, low_rank),
        "UBU, those with a low-rank metric": (wide_model, UBU, 32, low_rank),
        "SGHMC, network 20-50-50-2": (sgmc.MLP(X, y, [50, 50]), SGHMC, 32),
        "SGHMC, network 784-100-2": (sgmc.MLP(pixels, y[:50], [100]), SGHMC, 32),
        "SGHMC, network 784-200-200-2": (sgmc.MLP(pixels, y[:50], [200, 200]), SGHMC, 32),
    }


def queueing(
    steps: int, model: object, sampler: object, minibatch: object, metric: Metric | None = None
) -> Queue:
    """What queues that many steps as staged kernels, and keeps a draw from each."""
    options = {"warmup": 0, "chains": CHAINS, "seed": 0, "check": False, "dtype": "float32"}
    chain = sgmc.Chain(model, sampler, minibatch=minibatch, backend="cuda", **options)
    backend, plan = chain._live.backend, chain._live.run.plan
    plan = replace(plan, metric=metric) if metric else plan
    start = State.at(plan, np.array(chain.position), np.float32)
    staged, states = Staged(backend.binding, plan, CHAINS), arguments.states(plan, start)
    rows = plan.dynamics.rows(plan.key, 0, steps, np.float32)
    kept = cupy.empty((CHAINS, steps, len(plan.limit)), np.float32)

    def queue() -> None:
        if error := staged.queue(*states, Chunk(0, steps, 0, 1), rows, kept).error:
            raise error

    return queue


def least_times(queues: Sequence[Queue], wait: Queue, repeats: int) -> list[float]:
    """They take turns, so that a busy spell slows them alike."""
    times = np.empty((1 + repeats, len(queues)))
    for turn in times:
        for place, queue in enumerate(queues):
            turn[place] = timed(queue)[0]
            wait()
    return list(times[1:].min(axis=0))  # the first turn compiles


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=20)
    options = parser.parse_args(arguments)
    steps, a = options.steps, cupy.zeros((CHAINS, COLUMNS), np.float32)

    def adds() -> None:
        for _ in range(steps):
            a + a

    rows = []
    for name, case in cases().items():
        add, step = least_times([adds, queueing(steps, *case)], a.get, options.repeats)
        verdict = "met" if step <= GOAL * add else "MISSED"
        rows.append([name, duration(step / steps), f"{step / add:.1f}", verdict])
    title = f"The goal is {GOAL} bare CuPy adds a step."
    print_table(title, ["Staged step", "Host time", "Adds", "Verdict"], rows)


if __name__ == "__main__":
    main()
