"""A model as samplers, backends and checks see it, and as the caller does: Density and BaseTarget.

A density's points are shaped (n, dim), and unconstrained: a bounded parameter is replaced by its
log or logit, and the density includes the Jacobian.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from operator import attrgetter
from types import MappingProxyType, ModuleType
from typing import Any, Protocol, Self

import numpy as np

from .bounds import Bounds
from .minibatch import Expansion
from .parameters import Block, Parameters, Shapes
from .report import Report
from .trees import Tree
from .validation import Array, finite_array

# The size at which a coordinate has diverged, if no more is known of it.
LIMIT = 1e12


class Kernel(Protocol):
    """A density in a compiled module. `error` is what its last call into Python raised."""

    error: BaseException | None
    can_leave_out_prior: bool
    # Whether making it copies all the data, even arrays that are C-ordered and of its dtype.
    copies_rows: bool

    def lanes(self, plan: Any) -> int:
        """How many chains should share a tile."""

    def leave_out_prior(self) -> None:
        """Give the log likelihood alone from now on, so that blocks of rows can be added up."""


KernelFactory = Callable[[Expansion | None], Kernel]


class Density:
    """A density over `dim` coordinates, which have `names`. With data, it has `n_rows` rows."""

    dim: int
    names: tuple[str, ...]
    n_rows: int | None = None
    default_draws = 1000

    # The sd of normal noise that the loops add to each gradient.
    gradient_noise: float = 0.0
    bounds: Bounds | None = None
    # Parameters that come back shaped, in the order of the coordinates, which they cover.
    shapes: Shapes | None = None
    # For each of those that is a vector with labels, as in "effect[label]": its axis's name.
    axes: Mapping[str, str] = MappingProxyType({})
    # How the caller nests those, if not in a plain dict.
    tree: Tree | None = None
    # What a trace shows in place of the coordinates, if the model has other variables.
    report: Report | None = None
    # An unconstrained start that came with the model, as a network's own weights do.
    initial: Array | None = None
    has_log_density: bool = True
    dtype: type = np.float64
    on_device: bool = False
    # Whether the compiled target calls into Python, which keeps all chains on the calling thread.
    calls_python: bool = False
    # Whether the caller's functions take several points at once, and so may compile for each count.
    vectorized: bool = False
    # False if chains are known to find all its modes unaided, so that none are searched for.
    may_hide_modes: bool = True
    # What a summary calls it, if not by its class.
    title: str = ""
    # Which of a trace's "summary" and "mean" would mislead if a stored run were opened without it.
    special: tuple[str, ...] = ()
    # Findings about the model's data, which begin a trace's warnings.
    warnings: tuple[str, ...] = ()
    # If `row_arrays` joins the caller's arrays when they fit in memory: those arrays, which are
    # what a run recorded if they did not fit.
    rows_as_given: tuple[Array, ...] = ()

    @cached_property
    def kind(self) -> str:
        """The name of the public class, for messages."""
        return type(self).__name__.removesuffix("Density")

    @cached_property
    def parameters(self) -> Parameters:
        """A model with blocks of its own sets this, and takes its names and bounds from it.
        Otherwise the blocks have only names and shapes."""
        shapes = self.shapes or dict.fromkeys(self.names, ())
        return Parameters({name: Block(shape) for name, shape in shapes.items()})

    def constrain(self, u: Array) -> Array:
        """Unconstrained points in the caller's units."""
        return self.bounds.constrain(u) if self.bounds else u

    def joined(self, x: object, name: str) -> object:
        """Values by name as points, with the default start for the rest. Anything else as it is."""
        if self.tree and self.tree.takes(x):
            x = {leaf: value for leaf, (_, value) in self.tree.by_leaf(name, x).items()}
        if not isinstance(x, Mapping):
            return x
        return self.parameters.join(name, x, rest=self.constrain(self.start()))

    def unconstrain(self, x: object, name: str = "x") -> tuple[Array, tuple[int, ...]]:
        """The caller's points as unconstrained ones shaped (n, dim), and the shape they had."""
        points = np.atleast_1d(finite_array(name, self.joined(x, name)))
        if points.shape[-1] != self.dim:
            raise ValueError(
                f"{name} has shape {points.shape}, but its last axis must match the target's "
                f"{self.dim} coordinates."
            )
        if self.bounds:
            self.bounds.check_inside(name, points)
            points = self.bounds.unconstrain(points)
        return points.reshape(-1, self.dim), points.shape

    def converter(self) -> Callable[[Array], None] | None:
        """What takes new draws to the caller's units, in place. It treats each draw on its own."""
        bounds = self.bounds
        return (lambda x: np.copyto(x, bounds.constrain(x))) if bounds else None

    def log_density(self, x: Array) -> Array:
        raise NotImplementedError

    def gradient(self, x: Array) -> Array:
        raise NotImplementedError

    def log_density_and_gradient(self, x: Array) -> tuple[Array, Array]:
        """A density that can find both for the price of one overrides this."""
        return self.log_density(x), self.gradient(x)

    def batch_gradient(
        self, x: Array, rows: Array, scale: Array, expansion: Expansion | None
    ) -> Array:
        """For targets with data: each point's estimate from its own rows, with their factors."""
        raise NotImplementedError

    def row_arrays(self) -> tuple[Any, ...]:
        """For targets with data: every array that is indexed by row, or None in its place."""
        return ()

    def with_rows(self, arrays: tuple[Any, ...]) -> Self:
        """A shallow copy on other arrays of the same kinds, which are not checked."""
        raise NotImplementedError

    def check_backend(self, name: str) -> None:
        """Raise if it cannot run there, before that backend looks for its hardware."""

    def kernel(self, kernels: ModuleType, dtype: type) -> KernelFactory:
        """What makes its Kernel in this compiled module, for a plan with any control variate.

        A backend asks once, so data that is converted here is shared by all of its plans.
        """
        raise TypeError(f"The cpu backend cannot run a {self.kind}.")

    def cuda_binding(self) -> type:
        """Its subclass of the cuda backend's `Binding`, which is imported only when asked for."""
        raise TypeError(f"The cuda backend cannot run a {self.kind}.")

    def inner_threads(self, kernel: Any = None, threads: int = 1) -> AbstractContextManager[Any]:
        """Held while its `kernel` runs, which may use `threads` for each gradient."""
        return nullcontext()

    def start(self) -> Array:
        """Where chains begin if the caller does not say."""
        if self.initial is not None:
            return self.initial.copy()
        return self.bounds.start() if self.bounds else np.zeros(self.dim)

    def check_start(self, start: Array, thorough: bool) -> None:
        """Raise or warn if sampling from these points would go wrong."""

    def limit(self) -> Array:
        """Sizes that no coordinate of a sound chain can reach."""
        return np.full(self.dim, LIMIT)

    def reach(self) -> Array:
        """How far out the density may prove to lie, where far bounds say so, and otherwise 0."""
        return self.bounds.reach() if self.bounds else np.zeros(self.dim)

    def work(self, batch: int | None) -> float:
        """Very roughly, the nanoseconds of one gradient."""
        return 5.0 * self.dim

    def least_batch(self) -> int:
        """Below this size the batch is not what a step spends its time on."""
        return int(np.clip(self.dim // 8 * 8, 32, 256))

    def describe(self) -> list[str]:
        """Lines for the head of a summary."""
        dimensions = "dimensions" if self.dim > 1 else "dimension"
        return [f"{self.title or self.kind} in {self.dim} {dimensions}"]


def shown(name: str) -> Any:
    """A read-only attribute of a public target, which is that of its density."""
    return property(attrgetter(f"_density.{name}"))


class BaseTarget:
    """A density over `dim` coordinates, which have `names`. With data, it has `n_rows` rows."""

    _density: Density
    dim: int = shown("dim")
    names: tuple[str, ...] = shown("names")
    n_rows: int | None = shown("n_rows")

    def _hold(self, density: Density) -> None:
        """As setting `_density`, and a caller's subclass then appears under its own name."""
        self._density, density.kind = density, type(self).__name__

    @classmethod
    def _of(cls, density: Density) -> Self:
        target = cls.__new__(cls)
        target._density = density
        return target

    def log_density(self, x: Any) -> Any:
        """The log density, up to a constant, at a point or at each of an array of points.

        `x` is shaped (dim,) or (..., dim), in the units of the draws. Or it is a dict by name, or
        is nested as the parameters are.
        """
        density = self._density
        u, shape = density.unconstrain(x)
        value = density.log_density(u)
        if density.bounds:
            value = value - density.bounds.log_jacobian(u)
        return value.reshape(shape[:-1])[()]

    def gradient(self, x: Any) -> Array:
        """The gradient of `log_density`, shaped (..., dim), on all the data and with no noise."""
        density = self._density
        u, shape = density.unconstrain(x)
        gradient = density.gradient(u)
        if bounds := density.bounds:
            gradient = (gradient - bounds.log_jacobian_gradient(u)) / bounds.jacobian(u)
        return gradient.reshape(shape)

    def __repr__(self) -> str:
        return "\n".join(self._density.describe())


def density_of(target: object) -> Density:
    if not isinstance(target, BaseTarget):
        raise TypeError(
            f"target must be a sgmc target such as GLM, not a {type(target).__name__}. Wrap your "
            "own functions in sgmc.Target(gradient, log_density, dim=...), or in sgmc.Model. "
            "For a PyMC or Bambi model, give sgmc.Target.from_pymc(model)."
        )
    return target._density
