"""BlackJAX's SGLD at its best: whitened at the mode, and with its control variates there."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.sgmcmc import gradients

import sgmc
from bench.engine.steps_blackjax import Pair, log_likelihood, sgld_chain


def sample(
    X: np.ndarray, y: np.ndarray, prior_sd: float, batch: int, step_size: float, draws: int
) -> np.ndarray:
    fit = sgmc.laplace(sgmc.GLM(X, y, prior=sgmc.Normal(0, prior_sd)))
    root = np.linalg.cholesky(fit.cov)

    def log_prior(u: jax.Array) -> jax.Array:
        return -jnp.sum((fit.mode + root @ u) ** 2) / (2 * prior_sd**2)

    def whitened_likelihood(u: jax.Array, row: Pair) -> jax.Array:
        return log_likelihood(fit.mode + root @ u, row)

    @jax.jit
    def chain(data: Pair) -> jax.Array:
        minibatch_gradient = gradients.grad_estimator(log_prior, whitened_likelihood, len(X))
        gradient = gradients.control_variates(minibatch_gradient, jnp.zeros(X.shape[1]), data)
        return sgld_chain(blackjax.sgld(gradient), data, batch, step_size, draws)

    return fit.mode + np.asarray(chain((X, y)))[None] @ root.T
