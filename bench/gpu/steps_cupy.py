"""The GPU workloads as plain CuPy array code: arrays across chains, and a Python loop of steps."""

import cupy
import numpy as np

from bench.engine.workloads import Run

from .workloads import Regression, Wells


def double_well(work: Wells) -> Run:
    h, decay = work.step_size, 1 - work.step_size * work.friction

    def run(draws: int) -> np.ndarray:
        rng, x, kept = cupy.random.default_rng(0), cupy.zeros(work.chains, np.float32), []
        for trajectory in range(1, draws * work.thin + 1):
            p = rng.standard_normal(work.chains, np.float32)
            for _ in range(work.n_steps):
                error, kick = rng.standard_normal((2, work.chains), np.float32)
                gradient = 4 * x * (1 - x * x) + work.gradient_noise * error
                p = decay * p + h * gradient + work.injected_sd * kick
                x += h * p
            if trajectory % work.thin == 0:
                kept.append(x.get())
        return np.stack(kept, axis=1)[..., None]

    return run


def logistic(work: Regression) -> Run:
    X, y, h = cupy.asarray(work.X), cupy.asarray(work.y), work.step_size

    def run(draws: int) -> np.ndarray:
        rng, x, kept = cupy.random.default_rng(0), cupy.asarray(work.start()), []
        for step in range(1, draws * work.thin + 1):
            rows = rng.integers(0, len(X), (work.chains, work.batch))
            batch = X[rows]
            residuals = y[rows] - 1 / (1 + np.exp(-(batch @ x[:, :, None])[:, :, 0]))
            gradient = len(X) / work.batch * (residuals[:, None] @ batch)[:, 0] - x
            x += h * gradient + (2 * h) ** 0.5 * rng.standard_normal(x.shape, np.float32)
            if step % work.thin == 0:
                kept.append(x.get())
        return np.stack(kept, axis=1)

    return run
