"""The workloads as Numba loops, in the fastest forms that were found.

A Generator makes normals over three times as fast as Numba's legacy np.random, and SFC64 is a
little faster than PCG64. Drawing SGHMC's noise ahead, to vectorise across chains, gains nothing.
"""

from collections.abc import Callable

import numba
import numpy as np

from .workloads import DoubleWell, Hmc, Logistic, Run

Array = np.ndarray
compiled = numba.njit(fastmath=True, error_model="numpy")
# From this many columns, copying the batch out for BLAS beats looping over rows in place.
WIDE = 16


def double_well(work: DoubleWell) -> Run:
    rng = np.random.Generator(np.random.SFC64(0))
    chains, n_steps, h = work.chains, work.n_steps, work.step_size
    decay, error_sd, injected_sd = 1 - h * work.friction, work.gradient_noise, work.injected_sd

    @compiled
    def fill(rng: np.random.Generator, kept: Array) -> Array:
        for chain in range(chains):
            x = 0.0
            for draw in range(kept.shape[1]):
                p = rng.standard_normal()
                for _ in range(n_steps):
                    g = 4 * x * (1 - x * x) + error_sd * rng.standard_normal()
                    p = decay * p + h * g + injected_sd * rng.standard_normal()
                    x += h * p
                kept[chain, draw, 0] = x
        return kept

    return lambda draws: fill(rng, np.empty((chains, draws, 1)))


def logistic(work: Logistic) -> Run:
    rng = np.random.Generator(np.random.SFC64(0))
    (n_rows, dim), size, h = work.X.shape, work.batch, work.step_size

    # Numba freezes `dim` as a constant, and so unrolls these loops.
    @numba.njit(fastmath=True, error_model="numpy", inline="always")
    def gradient_in_place(
        X: Array, y: Array, rows: Array, x: Array, scores: Array, g: Array
    ) -> None:
        for i in range(size):
            logit = 0.0
            for j in range(dim):
                logit += X[rows[i], j] * x[j]
            scores[i] = logit
        for i in range(size):
            scores[i] = y[rows[i]] - 1 / (1 + np.exp(-scores[i]))
        g[:] = 0
        for i in range(size):
            for j in range(dim):
                g[j] += scores[i] * X[rows[i], j]

    gradient = gradient_in_place if dim < WIDE else gradient_by_blas

    @compiled
    def fill(rng: np.random.Generator, X: Array, y: Array, kept: Array) -> Array:
        x, g, rows = np.zeros(dim), np.empty(dim), np.empty(size, np.uint64)
        spare = np.empty(size * (dim + 2))
        for draw in range(len(kept)):
            for i in range(size):
                rows[i] = int(rng.random() * n_rows)
            gradient(X, y, rows, x, spare, g)
            for j in range(dim):
                x[j] += h * (n_rows / size * g[j] - x[j]) + np.sqrt(2 * h) * rng.standard_normal()
                kept[draw, j] = x[j]
        return kept

    return lambda draws: fill(rng, work.X, work.y, np.empty((draws, dim)))[None]


@compiled
def gradient_by_blas(X: Array, y: Array, rows: Array, x: Array, spare: Array, g: Array) -> None:
    """Copying in a pass of its own lets the cache misses overlap, which a fused loop does not."""
    size, dim = len(rows), len(x)
    scores, labels = spare[:size], spare[size : 2 * size]
    batch = spare[2 * size :].reshape(size, dim)
    for i in range(size):
        row = rows[i]
        labels[i] = y[row]
        for j in range(dim):
            batch[i, j] = X[row, j]
    np.dot(batch, x, scores)
    for i in range(size):
        scores[i] = labels[i] - 1 / (1 + np.exp(-scores[i]))
    np.dot(scores, batch, g)


def hmc(work: Hmc) -> Run:
    rng = np.random.Generator(np.random.SFC64(0))
    if work.covariance is None:
        fill = well_hmc(work.chains, work.step_size, work.n_steps)
        return lambda draws: fill(rng, np.empty((draws, work.chains))).T[..., None]
    fill, precision = gaussian_hmc(work), work.precision
    return lambda draws: fill(rng, precision, np.empty((draws, work.dim)))[None]


def well_hmc(chains: int, h: float, n_steps: int) -> Callable[..., Array]:
    """A trajectory needs no noise, so the loop over chains goes inside it and is vectorised."""

    @compiled
    def fill(rng: np.random.Generator, kept: Array) -> Array:
        start, x, p, allowed = (
            np.zeros(chains),
            np.empty(chains),
            np.empty(chains),
            np.empty(chains),
        )
        for draw in range(len(kept)):
            for c in range(chains):
                at, drawn = start[c], rng.standard_normal()
                allowed[c] = at * at * (at * at - 2) + drawn**2 / 2 + rng.standard_exponential()
                x[c], p[c] = at, drawn - 2 * h * at * (1 - at * at)
            for _ in range(n_steps):
                for c in range(chains):
                    p[c] += 4 * h * x[c] * (1 - x[c] * x[c])
                    x[c] += h * p[c]
            for c in range(chains):
                at = x[c]
                last = p[c] + 2 * h * at * (1 - at * at)
                if at * at * (at * at - 2) + last**2 / 2 < allowed[c]:
                    start[c] = at
                kept[draw, c] = start[c]
        return kept

    return fill


def gaussian_hmc(work: Hmc) -> Callable[..., Array]:
    """One chain. A dense precision goes to BLAS, and a diagonal one is fused into the step."""
    dim, h, n_steps, dense = work.dim, work.step_size, work.n_steps, work.precision.ndim == 2

    @compiled
    def fill(rng: np.random.Generator, precision: Array, kept: Array) -> Array:
        start, start_g, g = np.zeros(dim), np.zeros(dim), np.empty(dim)
        x, p = np.empty(dim), np.empty(dim)
        for draw in range(len(kept)):
            allowed = rng.standard_exponential()
            for j in range(dim):
                drawn = rng.standard_normal()
                allowed += (start[j] * start_g[j] + drawn**2) / 2
                x[j], g[j], p[j] = start[j], start_g[j], drawn + h / 2 * start_g[j]
            for _ in range(n_steps):
                for j in range(dim):
                    p[j] -= h * (g[j] if dense else precision.flat[j] * x[j])
                    x[j] += h * p[j]
                if dense:
                    np.dot(precision.reshape(dim, -1), x, g)
            for j in range(dim):
                if not dense:
                    g[j] = precision.flat[j] * x[j]
                allowed -= (x[j] * g[j] + (p[j] - h / 2 * g[j]) ** 2) / 2
            for j in range(dim):
                if allowed > 0:
                    start[j], start_g[j] = x[j], g[j]
                kept[draw, j] = start[j]
        return kept

    return fill
