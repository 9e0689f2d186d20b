"""Targets with known answers."""

from operator import length_hint
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from sgmc._adapt.abilities import HasKnownModes
from sgmc._core import Array, BaseTarget, Density, KernelFactory, LinearMap, Metric
from sgmc._core.density import shown
from sgmc._core.metric import matrix_power
from sgmc._core.parameters import check_dim, check_names
from sgmc._core.validation import finite_array, inverse_root, positive


class DoubleWell(BaseTarget):
    """The density exp(-U) with U = x^4 - 2 x^2, which has modes at -1 and 1.

    `gradient_noise` is the sd of normal noise that is added to each gradient a sampler takes, as a
    minibatch would add it. The one coordinate is named "x".
    """

    def __init__(self, gradient_noise: float = 0.0) -> None:
        self._hold(DoubleWellDensity(gradient_noise))


class Gaussian(BaseTarget):
    """A normal density. `cov` is a matrix, a vector of variances, or one variance for all.

    `mean` is a vector, or one number for all. `gradient_noise` is the sd of normal noise that is
    added to each gradient a sampler takes. The coordinates are named "x0", "x1" and so on, or "x".
    """

    mean: Array = shown("mean")
    cov: Array = shown("cov")

    def __init__(self, mean: ArrayLike, cov: ArrayLike, gradient_noise: float = 0.0) -> None:
        self._hold(GaussianDensity(mean, cov, gradient_noise))


class GaussianMixture(BaseTarget):
    """A weighted sum of normal densities.

    means
        Shaped (components, dim), or (components,) in one dimension.
    cov
        One variance for all, a variance for each component, one matrix for all, or a matrix for
        each, shaped (components, dim, dim).
    weights
        In any units. By default they are equal.
    gradient_noise
        The sd of normal noise that is added to each gradient a sampler takes.

    `sample` jumps between the components if it chooses the sampler, and so does ReplicaExchange().
    Other samplers stay in one mode, unless they have a Cyclical step size.
    """

    means: Array = shown("means")
    weights: Array = shown("weights")

    def __init__(
        self,
        means: ArrayLike,
        cov: ArrayLike,
        weights: ArrayLike | None = None,
        gradient_noise: float = 0.0,
    ) -> None:
        self._hold(GaussianMixtureDensity(means, cov, weights, gradient_noise))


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

    def kernel(self, kernels: ModuleType, dtype: type) -> KernelFactory:
        return lambda _: kernels.DoubleWell(self.gradient_noise)

    def cuda_binding(self) -> type:
        from .cuda import DoubleWellBinding

        return DoubleWellBinding

    def limit(self) -> Array:
        return np.array([1e4])


class GaussianDensity(Density):
    may_hide_modes = False

    def __init__(self, mean: ArrayLike, cov: ArrayLike, gradient_noise: float = 0.0) -> None:
        self.gradient_noise = positive("gradient_noise", gradient_noise, or_zero=True)
        for given in (mean, cov):
            check_dim(length_hint(given))
        mean, self.cov = finite_array("mean", mean), finite_array("cov", cov)
        self.dim = len(mean) if mean.ndim else len(np.atleast_1d(self.cov))
        fitting = (), (self.dim,), (self.dim, self.dim)
        if mean.ndim > 1 or not self.dim or self.cov.shape not in fitting:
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

    def kernel(self, kernels: ModuleType, dtype: type) -> KernelFactory:
        return lambda _: kernels.Gaussian(self.mean, self.precision, self.gradient_noise)

    def cuda_binding(self) -> type:
        from .cuda import GaussianBinding

        return GaussianBinding

    def start(self) -> Array:
        return self.mean

    def limit(self) -> Array:
        return 2 * np.abs(self.mean) + 1e6 * np.sqrt(self.variances)

    def work(self, batch: int | None) -> float:
        return self.dim * (5 + self.dim / 8 if self.precision.is_dense else 5.0)


class GaussianMixtureDensity(HasKnownModes):
    def __init__(self, means: object, cov: object, weights: object, gradient_noise: float) -> None:
        self.gradient_noise = positive("gradient_noise", gradient_noise, or_zero=True)
        means, cov = finite_array("means", means), finite_array("cov", cov)
        if means.ndim not in (1, 2) or not means.size:
            raise ValueError(f"means must be shaped (components, dim), not {means.shape}.")
        self.means = means.reshape(len(means), -1)
        count, self.dim = self.means.shape
        self.mode_count = count
        square = (self.dim, self.dim)
        if cov.shape not in ((), (count,), square, (count, *square)):
            raise ValueError(
                f"cov has shape {cov.shape}. For {count} components in {self.dim} dimensions it "
                f"must be a number, or shaped {(count,)}, {square} or {(count, *square)}."
            )
        weights = np.ones(count) if weights is None else weights
        weights = finite_array("weights", weights, above_zero=True)
        if weights.shape != (count,):
            raise ValueError(f"weights has shape {weights.shape}, but there are {count} means.")
        self.weights = weights / weights.sum()
        one_each = cov.ndim in (1, 3)
        covs = cov if one_each else np.broadcast_to(cov, (count, *cov.shape))
        self.components = [GaussianDensity(*pair) for pair in zip(self.means, covs, strict=True)]
        log_determinants = np.linalg.slogdet(covs)[1] if cov.ndim > 1 else self.dim * np.log(covs)
        self.log_heights = np.log(self.weights) - log_determinants / 2
        self.names = self.components[0].names

    def _evaluate(self, x: Array) -> tuple[Array, Array]:
        """The log density and its gradient."""
        gradients = np.stack([component.gradient(x) for component in self.components])
        terms = ((x - self.means[:, None]) * gradients).sum(axis=2) / 2 + self.log_heights[:, None]
        top = terms.max(axis=0)
        shares = np.exp(terms - top)
        total = shares.sum(axis=0)
        return top + np.log(total), ((shares / total)[..., None] * gradients).sum(axis=0)

    def log_density(self, x: Array) -> Array:
        return self._evaluate(x)[0]

    def gradient(self, x: Array) -> Array:
        return self._evaluate(x)[1]

    def kernel(self, kernels: ModuleType, dtype: type) -> KernelFactory:
        parts = [component.kernel(kernels, dtype)(None) for component in self.components]
        return lambda _: kernels.GaussianMixture(parts, self.log_heights, self.gradient_noise)

    def cuda_binding(self) -> type:
        from .cuda import MixtureBinding

        return MixtureBinding

    def mode_metrics(self) -> list[Metric]:
        metrics = []
        for component in self.components:
            sds = np.sqrt(component.variances)
            metric = Metric.scaled(component.mean, sds)
            if component.cov.ndim == 2:
                correlation = component.cov / np.outer(sds, sds)
                metric = metric.refined(component.mean, matrix_power(correlation, 0.5))
            metrics.append(metric)
        return metrics

    def start(self) -> Array:
        return self.weights @ self.means

    def limit(self) -> Array:
        return np.max([component.limit() for component in self.components], axis=0)

    def work(self, batch: int | None) -> float:
        return sum(5 + component.work(None) for component in self.components)
