"""The GPU workloads as the same loops in JAX, compiled whole from one kept draw to the next."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from bench.engine.workloads import Run

from .workloads import Regression, Wells

Pair = tuple[jax.Array, jax.Array]
# Lets XLA fuse steps, so that the state need not pass through memory at each one.
UNROLL = 10


def double_well(work: Wells) -> Run:
    h, decay = work.step_size, 1 - work.step_size * work.friction

    def normals(key: jax.Array) -> jax.Array:
        return jax.random.normal(key, (work.chains,), jnp.float32)

    def step(state: Pair, keys: jax.Array) -> tuple[Pair, None]:
        x, p = state
        gradient = 4 * x * (1 - x * x) + work.gradient_noise * normals(keys[0])
        p = decay * p + h * gradient + work.injected_sd * normals(keys[1])
        return (x + h * p, p), None

    def trajectory(x: jax.Array, key: jax.Array) -> jax.Array:
        keys = jax.random.split(key, (work.n_steps + 1, 2))
        return jax.lax.scan(step, (x, normals(keys[0, 0])), keys[1:], unroll=UNROLL)[0][0]

    run = _thinned(trajectory, np.zeros(work.chains, np.float32), work.thin)
    return lambda draws: run(draws)[..., None]


def logistic(work: Regression) -> Run:
    h = work.step_size

    def step(x: jax.Array, key: jax.Array, X: jax.Array, y: jax.Array) -> jax.Array:
        row_key, noise_key = jax.random.split(key)
        rows = jax.random.randint(row_key, (work.chains, work.batch), 0, len(X), jnp.int32)
        batch = X[rows]
        residuals = y[rows] - jax.nn.sigmoid((batch * x[:, None]).sum(axis=2))
        gradient = len(X) / work.batch * (batch * residuals[..., None]).sum(axis=1) - x
        return x + h * gradient + (2 * h) ** 0.5 * jax.random.normal(noise_key, x.shape, x.dtype)

    # The data go in as arguments. As constants they would be compiled into the program.
    return _thinned(step, work.start(), work.thin, jnp.asarray(work.X), jnp.asarray(work.y))


def _thinned(move: Callable[..., jax.Array], start: np.ndarray, thin: int, *data: jax.Array) -> Run:
    @jax.jit
    def advance(x: jax.Array, key: jax.Array, *data: jax.Array) -> jax.Array:
        keys = jax.random.split(key, thin)
        return jax.lax.scan(lambda x, key: (move(x, key, *data), None), x, keys)[0]

    def run(draws: int) -> np.ndarray:
        kept = [jnp.asarray(start)]
        for draw in range(draws):
            kept.append(advance(kept[-1], jax.random.key(draw), *data))
        return np.stack(kept[1:], axis=1)

    return run
