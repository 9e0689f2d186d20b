"""A minibatch step of Model.from_jax, against BlackJAX with the whole run under jit and scan."""

import timeit
from functools import partial

import blackjax
import jax
import numpy as np
from blackjax.sgmcmc import gradients

import sgmc
from bench.engine.steps import regression
from bench.engine.steps_blackjax import log_likelihood, sgld_chain
from bench.engine.steps_sgmc import run_of
from bench.engine.workloads import Logistic, Run
from bench.harness import duration, on_one_core, print_table, timed
from sgmc._models.custom.jax_calls import bound_call

# The rows, columns and batch of each, and the steps of a timed run.
SIZES = [
    (1000, 3, 32, 40_000),
    (100_000, 10, 100, 40_000),
    (100_000, 20, 256, 20_000),
    (581_012, 54, 512, 6000),
    (100_000, 500, 256, 3000),
]
CHAINS = (1, 4)


def log_prior(x: jax.Array) -> jax.Array:
    return -x @ x / 2


def in_sgmc(work: Logistic, chains: int) -> Run:
    model = sgmc.Model.from_jax(
        lambda x, *batch: log_likelihood(x, batch),
        log_prior=log_prior,
        data=(work.X, work.y),
        dim=work.X.shape[1],
    )
    batches = sgmc.Minibatch(work.batch, "replacement")
    return run_of(model, sgmc.SGLD(work.step_size), minibatch=batches, chains=chains)


def in_blackjax(work: Logistic, chains: int, *, at_once: bool) -> Run:
    sgld = blackjax.sgld(gradients.grad_estimator(log_prior, log_likelihood, len(work.X)))

    @partial(jax.jit, static_argnums=1)
    def run(data: tuple[jax.Array, jax.Array], draws: int) -> jax.Array:
        chain = partial(sgld_chain, sgld, data, work.batch, work.step_size, draws)
        seeds = np.arange(chains)
        return jax.vmap(chain)(seeds) if at_once else jax.lax.map(chain, seeds)

    data = jax.device_put((work.X, work.y))
    return lambda draws: np.asarray(run(data, draws))


def step_seconds(work: Logistic, chains: int, draws: int) -> tuple[float, float]:
    """For one chain's step in sgmc, and in the quicker of BlackJAX's ways to run the chains.

    Each is the slope between a short run and a long one, which leaves out the set-up.
    """
    runs = [in_sgmc(work, chains), in_blackjax(work, chains, at_once=False)]
    if chains > 1:
        runs.append(in_blackjax(work, chains, at_once=True))
    # The first turn compiles. Taking turns spreads any slow spell over all the contenders.
    turns = [[[timed(run, n)[0] for n in (10, 10 + draws)] for run in runs] for _ in range(5)]
    ours, *theirs = np.diff(np.min(turns, axis=0)).ravel() / draws / chains
    return ours, min(theirs)


def rows_of(rows: int, columns: int, batch: int, steps: int) -> list[list[str]]:
    work, table = regression(rows, columns, batch), []
    for chains in CHAINS:
        ours, theirs = step_seconds(work, chains, steps // chains)
        label = f"{rows:,} x {columns}, batch {batch}"
        table.append([label, str(chains), duration(ours), duration(theirs), f"{ours / theirs:.2f}"])
    return table


def empty_call_seconds() -> float:
    """What any loop outside XLA must pay at each step, for a point, weights and two columns."""
    call = bound_call(lambda *arrays: sum(arrays), [], [np.ones(1)] * 4)
    return min(timeit.repeat(lambda: np.asarray(call()), number=5000, repeat=5)) / 5000


if __name__ == "__main__":
    table = [row for size in SIZES for row in on_one_core(rows_of, *size)]
    header = ["Logistic SGLD", "Chains", "sgmc", "BlackJAX", "Ratio"]
    print_table("Time per step and chain", header, table)
    print(f"\nA jitted call that does next to nothing: {duration(on_one_core(empty_call_seconds))}")
