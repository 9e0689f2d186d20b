"""The work that every contender does.

A contender is a module with the functions `double_well(work)`, `logistic(work)` and `hmc(work)`.
Each returns a `Run`, which starts at zero and gives that many draws as (chains, draws, dim).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Run = Callable[[int], np.ndarray]


@dataclass(frozen=True)
class DoubleWell:
    """Euler SGHMC on U = x^4 - 2 x^2, with noisy gradients and a new momentum for each draw."""

    chains: int
    step_size: float = 0.1
    friction: float = 3.0
    n_steps: int = 50
    gradient_noise: float = 2.0

    @property
    def injected_sd(self) -> float:
        h = self.step_size
        return (2 * (self.friction - self.gradient_noise**2 * h / 2) * h) ** 0.5

    @property
    def steps_per_draw(self) -> int:
        return self.chains * self.n_steps


@dataclass(frozen=True, eq=False)
class Logistic:
    """One SGLD chain under a N(0, 1) prior, on rows drawn with replacement. Every step is kept."""

    X: np.ndarray
    y: np.ndarray
    batch: int
    steps_per_draw = 1

    @property
    def step_size(self) -> float:
        """Well inside the stable range, since the posterior's precision is under N/4."""
        return 0.1 / len(self.X)


@dataclass(frozen=True, eq=False)
class Hmc:
    """HMC with a Metropolis test, on a Gaussian with this covariance or else on the double well."""

    chains: int
    covariance: np.ndarray | None = None
    step_size: float = 0.1
    n_steps: int = 50

    @property
    def dim(self) -> int:
        return 1 if self.covariance is None else len(self.covariance)

    @property
    def precision(self) -> np.ndarray | None:
        """A vector if the matrix is diagonal, so that no contender multiplies by zeros."""
        if self.covariance is None:
            return None
        matrix = np.linalg.inv(self.covariance)
        return matrix.diagonal().copy() if np.count_nonzero(matrix) == self.dim else matrix

    @property
    def steps_per_draw(self) -> int:
        return self.chains * self.n_steps


def covariance(dim: int, dense: bool) -> np.ndarray:
    """Sds from 1 to 3, along random axes if it is dense."""
    matrix = np.diag(np.linspace(1, 3, dim) ** 2)
    if not dense:
        return matrix
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((dim, dim))).Q
    return axes @ matrix @ axes.T


def logistic_data(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """An intercept and unit normal columns, with logits of sd near 1."""
    rng = np.random.default_rng(0)
    coefficients = rng.standard_normal(columns) / np.sqrt(columns)
    X, y = np.empty((rows, columns)), np.empty(rows)
    # Small blocks, so that no temporary array hides a later peak in memory.
    for first in range(0, rows, 4096):
        block = rng.standard_normal(out=X[first : first + 4096])
        block[:, 0] = 1
        y[first : first + 4096] = rng.logistic(size=len(block)) < block @ coefficients
    return X, y
