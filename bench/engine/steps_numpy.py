"""The workloads in idiomatic NumPy: arrays across chains or rows, and a Python loop over steps."""

import numpy as np

from .workloads import DoubleWell, Hmc, Logistic, Run


def double_well(work: DoubleWell) -> Run:
    h, decay = work.step_size, 1 - work.step_size * work.friction

    def run(draws: int) -> np.ndarray:
        rng = np.random.default_rng(0)
        x, kept = np.zeros(work.chains), np.empty((draws, work.chains))
        for draw in range(draws):
            p = rng.standard_normal(work.chains)
            errors, kicks = rng.standard_normal((2, work.n_steps, work.chains))
            for noise in h * work.gradient_noise * errors + work.injected_sd * kicks:
                p = decay * p + 4 * h * x * (1 - x * x) + noise
                x += h * p
            kept[draw] = x
        return kept.T[..., None]

    return run


def logistic(work: Logistic) -> Run:
    X, y, h = work.X, work.y, work.step_size
    n_rows, dim = X.shape

    def run(draws: int) -> np.ndarray:
        rng = np.random.default_rng(0)
        # Each row holds its step's noise until the draw replaces it.
        x, kept = np.zeros(dim), rng.normal(0, np.sqrt(2 * h), (draws, dim))
        for draw, rows in enumerate(rng.integers(n_rows, size=(draws, work.batch))):
            batch = X.take(rows, axis=0)
            residuals = y[rows] - 1 / (1 + np.exp(-(batch @ x)))
            x += h * (n_rows / work.batch * (residuals @ batch) - x) + kept[draw]
            kept[draw] = x
        return kept[None]

    return run


def hmc(work: Hmc) -> Run:
    h, precision, shape = work.step_size, work.precision, (work.chains, work.dim)

    def potential_gradient(x: np.ndarray) -> np.ndarray:
        if precision is None:
            return 4 * x * (x * x - 1)
        return x * precision if precision.ndim == 1 else x @ precision

    def energy(x: np.ndarray, p: np.ndarray, g: np.ndarray) -> np.ndarray:
        potential = x * x * (x * x - 2) if precision is None else x * g / 2
        return (potential + p * p / 2).sum(axis=1, keepdims=True)

    def run(draws: int) -> np.ndarray:
        rng = np.random.default_rng(0)
        x, kept = np.zeros(shape), np.empty((draws, *shape))
        for draw in range(draws):
            p, g, moved = rng.standard_normal(shape), potential_gradient(x), x.copy()
            allowed = energy(x, p, g) + rng.standard_exponential((work.chains, 1))
            p += h / 2 * g
            for _ in range(work.n_steps):
                p -= h * g
                moved += h * p
                g = potential_gradient(moved)
            kept[draw] = x = np.where(energy(moved, p - h / 2 * g, g) < allowed, moved, x)
        return kept.swapaxes(0, 1)

    return run
