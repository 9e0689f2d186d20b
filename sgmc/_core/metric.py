"""Preconditioning: linear maps, the metrics made from them, and RMSprop. Vectors are rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .centring import Centring
from .validation import Array, flag, inverse_root, positive, require_memory, share


@dataclass(frozen=True, eq=False)
class LinearMap:
    """x -> x * diagonal + (x @ left) @ right: diagonal, dense, or diagonal plus low rank.

    A missing `diagonal` or `right` drops its term, and a missing `left` is the identity.

    An arrow is diagonal but for a few coordinates, its `hub`. It adds x[hub] @ from_hub to all the
    coordinates, and x @ to_hub.T to those of the hub. Either may be missing.
    """

    dim: int
    diagonal: Array | None = None
    left: Array | None = None
    right: Array | None = None
    hub: Array | None = None
    from_hub: Array | None = None
    to_hub: Array | None = None

    def __call__(self, x: Array) -> Array:
        out = np.zeros_like(x) if self.diagonal is None else x * self.diagonal
        if self.right is not None:
            out = out + (x if self.left is None else x @ self.left) @ self.right
        if self.from_hub is not None:
            out += x[..., self.hub] @ self.from_hub
        if self.to_hub is not None:
            out[..., self.hub] += x @ self.to_hub.T
        return out

    @property
    def is_dense(self) -> bool:
        return self.right is not None and self.left is None

    @property
    def entries(self) -> int:
        """How many numbers a product reads."""
        parts = self.diagonal, self.left, self.right, self.from_hub, self.to_hub
        return sum(part.size for part in parts if part is not None)

    def transposed(self) -> "LinearMap":
        left, right = (None if part is None else part.T for part in (self.left, self.right))
        if left is not None:
            left, right = right, left
        return replace(self, left=left, right=right, from_hub=self.to_hub, to_hub=self.from_hub)

    def after(self, first: Array) -> "LinearMap":
        """x -> self(x * first) for a vector, or self(x @ first) for a matrix."""
        if first.ndim == 2:
            return LinearMap(self.dim, right=self(first))
        diagonal = None if self.diagonal is None else first * self.diagonal
        left = None if self.left is None else first[:, None] * self.left
        right = self.right
        if right is not None and left is None:
            right = first[:, None] * right
        from_hub = None if self.from_hub is None else first[self.hub][:, None] * self.from_hub
        to_hub = None if self.to_hub is None else first * self.to_hub
        return LinearMap(self.dim, diagonal, left, right, self.hub, from_hub, to_hub)

    def magnitudes(self) -> "LinearMap":
        """A map that takes bounds on |x| to bounds on |self(x)|."""
        return replace(self, **{n: abs(part) for n, part in vars(self).items() if part is not None})

    def without_hub(self) -> "LinearMap":
        """The same map, with the hub's terms among those of low rank."""
        if self.hub is None:
            return self
        picks = 1.0 * (self.hub[:, None] == np.arange(self.dim))
        terms = [(picks, self.from_hub), (self.to_hub, picks)]
        terms.append((None if self.left is None else self.left.T, self.right))
        given = [(a, b) for a, b in terms if a is not None and b is not None]
        left, right = map(np.vstack, zip(*given, strict=True))
        return LinearMap(self.dim, self.diagonal, left.T, right)


@dataclass(frozen=True, eq=False)
class Metric:
    """The coordinates u that a loop works in, where the target sees x = centre + forward(u).

    Preconditioners and mass matrices are both metrics, so the loops only know unit mass.

    Any `centring` comes after that map. Only `to_target`, `from_target` and `gradient_in` follow
    it, and so it is only for samplers with a Metropolis test, at temperature 1.
    """

    centre: Array
    forward: LinearMap
    inverse: LinearMap
    centring: Centring | None = field(default=None, kw_only=True)

    @classmethod
    def scaled(cls, centre: Array, scale: Array) -> "Metric":
        return cls(centre, LinearMap(len(centre), scale), LinearMap(len(centre), 1 / scale))

    @classmethod
    def stretched(cls, centre: Array, scale: Array, directions: Array, sds: Array) -> "Metric":
        """Scale the coordinates, after stretching u by `sds` along orthonormal `directions`."""
        return cls.scaled(centre, scale).stretched_along(directions, sds)

    def stretched_along(self, directions: Array, sds: Array) -> "Metric":
        """The same stretch, ahead of a diagonal or arrow metric with no part of low rank."""
        assert self.forward.right is None
        back = self.inverse.transposed()(directions).T * (1 / sds - 1)
        left, right = directions.T * (sds - 1), self.forward(directions)
        forward = replace(self.forward, left=left, right=right)
        return Metric(self.centre, forward, replace(self.inverse, left=back, right=directions))

    def refined(self, centre: Array, factor: Array) -> "Metric":
        """The metric of v, where u = v * factor or v @ factor, moved to a new centre."""
        undo = 1 / factor if factor.ndim == 1 else np.linalg.inv(factor).T
        inverse = self.inverse.transposed().after(undo).transposed()
        return Metric(centre, self.forward.after(factor), inverse)

    def moved(self, u: Array) -> "Metric":
        """The same axes, centred on the point u."""
        return Metric(self.to_target(u), self.forward, self.inverse)

    def to_target(self, u: Array) -> Array:
        y = self.centre + self.forward(u)
        return self.centring.to_target(y) if self.centring else y

    def from_target(self, x: Array) -> Array:
        y = self.centring.from_target(x) if self.centring else x
        return self.inverse(y - self.centre)

    def distance(self, x: Array) -> float:
        """From the centre to a point, in sds."""
        return float(np.linalg.norm(self.from_target(x)))

    def separation(self, other: "Metric") -> float:
        """Between the two centres, in the sds of whichever metric makes it larger."""
        return max(self.distance(other.centre), other.distance(self.centre))

    def pull(self, gradient: Array) -> Array:
        """A gradient with respect to x, as one with respect to u."""
        return self.forward.transposed()(gradient)

    def gradient_in(self, x: Array, gradient: Array) -> Array:
        """The gradient of the log density of u, from that of x at the points x."""
        return self.pull(self.centring.pull(x, gradient) if self.centring else gradient)

    def log_jacobian(self, x: Array) -> Array | float:
        """What the log density of u has over that of x, up to a constant."""
        return self.centring.log_jacobian(x) if self.centring else 0.0

    @cached_property
    def sds(self) -> Array:
        """The sd of each coordinate of x, for standard normal u."""
        forward = self.forward.without_hub()
        diagonal, left, right = forward.diagonal, forward.left, forward.right
        variance = np.zeros(len(self.centre)) if diagonal is None else diagonal**2
        if right is not None and left is None:
            variance = variance + (right**2).sum(0)
        elif right is not None and left is not None and diagonal is not None:
            variance = variance + ((left.T @ left @ right + 2 * diagonal * left.T) * right).sum(0)
        return np.sqrt(variance)

    @property
    def kind(self) -> str:
        if self.forward.hub is not None:
            return "arrow"
        if self.forward.right is None:
            return "diagonal"
        return "dense" if self.forward.is_dense else "diagonal plus low rank"


def matrix_power(matrix: Array, power: float) -> Array:
    """A power of a symmetric matrix, with eigenvalues kept above rounding error."""
    values, vectors = np.linalg.eigh(matrix)
    floor = max(1e-15 * values[-1], 1e-300)
    return (vectors * np.maximum(values, floor) ** power) @ vectors.T


def mass_metric(mass: Array | None, dim: int) -> tuple[Metric | None, Array | float]:
    """The metric in which the mass is 1, and the inverse of the mass along each of its axes.

    Friction and gradient noise, which are stated in the caller's coordinates, scale by the latter.
    """
    if mass is None:
        return None, 1.0
    if mass.shape not in ((), (dim,), (dim, dim)):
        raise ValueError(
            f"mass has shape {mass.shape}. It must be a number, {dim} numbers, or a {dim} x {dim} "
            "matrix."
        )
    if mass.ndim < 2:
        return Metric.scaled(np.zeros(dim), np.full(dim, mass**-0.5)), 1 / mass
    require_memory(8 * mass.nbytes, f"A dense mass in {dim:,} dimensions", "Give a diagonal one.")
    root = inverse_root("mass", mass)
    rotation, singular_values, _ = np.linalg.svd(root)
    forward = rotation.T @ root
    maps = (LinearMap(dim, right=matrix) for matrix in (forward, np.linalg.inv(forward)))
    return Metric(np.zeros(dim), *maps), singular_values**2


def limit_in(metric: Metric | None, limit: Array) -> Array:
    """Bounds on the sizes of the coordinates, carried into a metric."""
    return limit if metric is None else metric.inverse.magnitudes()(limit + np.abs(metric.centre))


@dataclass(frozen=True)
class RMSprop:
    """A diagonal preconditioner that each chain learns from its own gradients.

        v = decay v + (1 - decay) g^2;   s = (epsilon + sqrt(v))^-1/2

    The sampler's update then runs on x/s, whose gradient is s g. For a Langevin step that is the
    update of Li, Chen, Carlson and Carin (2016). v starts at 1, and stops changing after warm-up.
    With `freeze=False` it goes on adapting, which adds a bias that no smaller step removes.
    """

    decay: float = 0.99
    epsilon: float = 1e-5
    freeze: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "decay", share("decay", self.decay))
        object.__setattr__(self, "epsilon", positive("epsilon", self.epsilon))
        object.__setattr__(self, "freeze", flag("freeze", self.freeze))


def default_warmup(rmsprop: RMSprop) -> int:
    """The steps for which it adapts in a caller's own loop: ten times the span of its average."""
    return round(10 / (1 - rmsprop.decay))


def rmsprop_scale(rmsprop: RMSprop, squares: Array) -> Array:
    """s, from the mean squares v. The compiled loops apply the same rule, in gradient.pxi."""
    return (rmsprop.epsilon + squares**0.5) ** -0.5
