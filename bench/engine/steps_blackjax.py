"""The workloads in BlackJAX, each compiled whole with jit and scan."""

from functools import partial
from math import ceil

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.sgmcmc import diffusions, gradients

from .workloads import DoubleWell, Hmc, Logistic, Run

jax.config.update("jax_enable_x64", True)
Pair = tuple[jax.Array, jax.Array]
BLOCK = 500


def double_well(work: DoubleWell) -> Run:
    # blackjax.sghmc holds one batch, and so one gradient error, for a whole trajectory. Its
    # integrator takes a fresh one at each step, as the other contenders do.
    integrator = diffusions.sghmc(work.friction, work.gradient_noise**2)

    def step(state: Pair, inputs: Pair) -> tuple[Pair, None]:
        (x, p), (key, error) = state, inputs
        gradient = 4 * x * (1 - x * x) + work.gradient_noise * error
        return integrator(key, x, p, gradient, work.step_size), None

    def draw(x: jax.Array, key: jax.Array) -> Pair:
        keys = jax.random.split(key, work.n_steps + 1)
        normals = jax.random.normal(keys[0], (work.n_steps + 1,))
        (x, _), _ = jax.lax.scan(step, (x, normals[0]), (keys[1:], normals[1:]))
        return x, x

    @jax.jit
    @jax.vmap
    def chains(keys: jax.Array) -> jax.Array:
        return jax.lax.scan(draw, 0.0, keys)[1]

    def run(draws: int) -> np.ndarray:
        keys = jax.random.split(jax.random.key(0), (work.chains, draws))
        return np.asarray(chains(keys))[..., None]

    return run


def log_likelihood(x: jax.Array, row: Pair) -> jax.Array:
    logit = row[0] @ x
    return row[1] * logit - jax.nn.softplus(logit)


def sgld_chain(
    sgld: blackjax.base.SamplingAlgorithm,
    data: Pair,
    batch: int,
    step_size: float,
    draws: int,
    seed: int = 0,
) -> jax.Array:
    X, y = data

    def step(x: jax.Array, inputs: Pair) -> Pair:
        key, rows = inputs
        x = sgld.step(key, x, (X[rows], y[rows]), step_size)
        return x, x

    # Drawing rows for many steps at once is faster than at each step. Blocks bound the memory.
    def block(x: jax.Array, key: jax.Array) -> Pair:
        keys = jax.random.split(key, length + 1)
        rows = jax.random.randint(keys[0], (length, batch), 0, len(X), jnp.int32)
        return jax.lax.scan(step, x, (keys[1:], rows))

    blocks = ceil(draws / BLOCK)
    length = ceil(draws / blocks)
    keys = jax.random.split(jax.random.key(seed), blocks)
    return jax.lax.scan(block, jnp.zeros(X.shape[1]), keys)[1].reshape(blocks * length, -1)[:draws]


def logistic(work: Logistic) -> Run:
    gradient = gradients.grad_estimator(lambda x: -x @ x / 2, log_likelihood, len(work.X))
    # The data go in as an argument. As a constant they would be compiled into the program.
    chain = jax.jit(partial(sgld_chain, blackjax.sgld(gradient)), static_argnums=(1, 2, 3))
    data = jnp.asarray(work.X), jnp.asarray(work.y)
    return lambda draws: np.asarray(chain(data, work.batch, work.step_size, draws))[None]


def hmc(work: Hmc) -> Run:
    precision = work.precision

    def log_density(x: jax.Array) -> jax.Array:
        if precision is None:
            return jnp.sum(x * x * (2 - x * x))
        return -x @ (precision * x if precision.ndim == 1 else precision @ x) / 2

    sampler = blackjax.hmc(log_density, work.step_size, jnp.ones(work.dim), work.n_steps)

    def draw(state: blackjax.mcmc.hmc.HMCState, key: jax.Array) -> Pair:
        state, _ = sampler.step(key, state)
        return state, state.position

    @jax.jit
    @jax.vmap
    def chains(keys: jax.Array) -> jax.Array:
        return jax.lax.scan(draw, sampler.init(jnp.zeros(work.dim)), keys)[1]

    return lambda draws: np.asarray(
        chains(jax.random.split(jax.random.key(0), (work.chains, draws)))
    )
