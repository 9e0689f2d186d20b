"""What the caller sees of any target."""

from operator import attrgetter
from typing import Any, Self

from .density import Density
from .validation import Array


def shown(name: str) -> Any:
    """A read-only attribute of a public target, which is that of its density."""
    return property(attrgetter(f"_density.{name}"))


class BaseTarget:
    """A density over `dim` coordinates, which have `names`. With data, it has `n_rows` rows."""

    _density: Density
    dim: int = shown("dim")
    names: tuple[str, ...] = shown("names")
    n_rows: int | None = shown("n_rows")

    @classmethod
    def _of(cls, density: Density) -> Self:
        target = cls.__new__(cls)
        target._density = density
        return target

    def log_density(self, x: Any) -> Any:
        """The log density, up to a constant, at a point or at each of an array of points.

        `x` is shaped (dim,) or (..., dim), in the units of the draws, or is a dict by name.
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
        if density.bounds:
            gradient = (
                gradient - density.bounds.log_jacobian_gradient(u)
            ) / density.bounds.jacobian(u)
        return gradient.reshape(shape)

    def __repr__(self) -> str:
        return "\n".join(self._density.describe())


def density_of(target: object) -> Density:
    if not isinstance(target, BaseTarget):
        raise TypeError(
            f"target must be a sgmc target such as GLM, not a {type(target).__name__}. Wrap your "
            "own functions in sgmc.Target(gradient, log_density, dim=...), or in sgmc.Model."
        )
    return target._density
