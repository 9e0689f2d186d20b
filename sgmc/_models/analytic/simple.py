"""Targets with known answers."""

from collections.abc import Callable
from operator import length_hint
from typing import Any

import numpy as np

from sgmc._core.density import Density, check_names
from sgmc._core.metric import LinearMap
from sgmc._core.parameters import check_dim
from sgmc._core.target import BaseTarget, shown
from sgmc._core.validation import Array, finite_array, inverse_root, positive


class DoubleWell(BaseTarget):
    """The density exp(-U) with U = x^4 - 2 x^2, which has modes at -1 and 1.

    `gradient_noise` is the sd of normal noise that is added to each gradient a sampler takes, as a
    minibatch would add it. The one coordinate is named "x".
    """

    def __init__(self, gradient_noise: float = 0.0) -> None:
        self._density = DoubleWellDensity(gradient_noise)


class Gaussian(BaseTarget):
    """A normal density. `cov` is a matrix, a vector of variances, or one variance for all.

    `mean` is a vector, or one number for all. `gradient_noise` is the sd of normal noise that is
    added to each gradient a sampler takes. The coordinates are named "x0", "x1" and so on, or "x".
    """

    mean: Array = shown("mean")
    cov: Array = shown("cov")

    def __init__(self, mean: Any, cov: Any, gradient_noise: float = 0.0) -> None:
        self._density = GaussianDensity(mean, cov, gradient_noise)


class DoubleWellDensity(Density):
    may_hide_modes = False  # its valley is shallow
    dim = 1
    names = ("x",)

    def __init__(self, gradient_noise: float = 0.0) -> None:
        self.gradient_noise = positive("gradient_noise", gradient_noise, or_zero=True)

    def log_density(self, x: Array) -> Array:
        square = np.square(x[:, 0], dtype=float)
        return square * (2 - square)

    def gradient(self, x: Array) -> Array:
        return 4 * x * (1 - x * x)

    def kernel(self, kernels: Any, dtype: type) -> Callable[[Any], Any]:
        return lambda _: kernels.DoubleWell(self.gradient_noise)

    def cuda_binding(self) -> type:
        from .cuda import DoubleWellBinding

        return DoubleWellBinding

    def limit(self) -> Array:
        return np.array([1e4])


class GaussianDensity(Density):
    may_hide_modes = False

    def __init__(self, mean: Any, cov: Any, gradient_noise: float = 0.0) -> None:
        self.gradient_noise = positive("gradient_noise", gradient_noise, or_zero=True)
        for given in (mean, cov):
            check_dim(length_hint(given))
        mean, self.cov = finite_array("mean", mean), finite_array("cov", cov)
        self.dim = len(mean) if mean.ndim else len(np.atleast_1d(self.cov))
        if (
            mean.ndim > 1
            or not self.dim
            or self.cov.shape not in [(self.dim,) * n for n in (0, 1, 2)]
        ):
            raise ValueError(
                f"mean has shape {mean.shape} and cov {self.cov.shape}: they do not fit."
            )
        self.mean = np.full(self.dim, mean)
        self.names = check_names(None, self.dim)
        self.variances = np.diag(self.cov) if self.cov.ndim == 2 else np.full(self.dim, self.cov)
        finite_array("The variances in cov", self.variances, above_zero=True)
        self.precision = LinearMap(self.dim, 1 / self.variances)
        if np.count_nonzero(self.cov) > self.dim:
            root = inverse_root("cov", self.cov)
            self.precision = LinearMap(self.dim, right=root.T @ root)

    def log_density(self, x: Array) -> Array:
        return ((x - self.mean) * self.gradient(x)).sum(axis=1, dtype=float) / 2

    def gradient(self, x: Array) -> Array:
        return self.precision(self.mean - x)

    def kernel(self, kernels: Any, dtype: type) -> Callable[[Any], Any]:
        return lambda _: kernels.Gaussian(self.mean, self.precision, self.gradient_noise)

    def cuda_binding(self) -> type:
        from .cuda import GaussianBinding

        return GaussianBinding

    def start(self) -> Array:
        return self.mean

    def limit(self) -> Array:
        return 2 * np.abs(self.mean) + 1e6 * np.sqrt(self.variances)

    def work(self, batch: int | None) -> float:
        return self.dim * (5 + self.dim / 8 * self.precision.is_dense)
