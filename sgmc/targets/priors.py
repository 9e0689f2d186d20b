"""Priors. Each parameter is one number for all coefficients, or a number for each.

As a `scale_prior`, a prior is cut to the positive half line.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from ..linear import LinearMap
from ..validation import Array, finite_array, inverse_root


class Kind(IntEnum):
    """As in priors.h."""

    FLAT = 0
    NORMAL = 1
    STUDENT_T = 2
    LAPLACE = 3


@dataclass(frozen=True, eq=False)
class Density:
    """A prior at its full length: independent terms, times exp(-|root (x - loc)|^2 / 2)."""

    kind: Kind
    loc: Array
    inverse_scale: Array
    df: Array
    text: str
    root: Array | None = None

    @property
    def coupling(self) -> LinearMap | None:
        return None if self.root is None else LinearMap(len(self.loc), None, self.root.T, self.root)

    @property
    def is_flat(self) -> bool:
        return self.kind == Kind.FLAT and self.root is None

    def expand(self, x: Array, rounded: bool = False) -> tuple[Array, Array, Array]:
        """The log density and gradient at each point, and the independent terms' curvature.

        `rounded` replaces the Laplace prior's kink by a hyperbola, for Newton's method.
        """
        z, df = (x - self.loc) * self.inverse_scale, self.df
        if self.kind == Kind.STUDENT_T:
            w = (df + 1) / (df + z * z)
            terms = -(df + 1) / 2 * np.log1p(z * z / df), -w * z, -w * (df - z * z) / (df + z * z)
        elif self.kind == Kind.LAPLACE and rounded:
            size = np.sqrt(1 + z * z)
            terms = -size, -z / size, -(size**-3)
        elif self.kind == Kind.LAPLACE:
            terms = -np.abs(z), -np.sign(z), 0 * z
        else:
            terms = -z * z / 2, -z, 0 * z - 1
        value, gradient = terms[0].sum(axis=-1), terms[1] * self.inverse_scale
        if self.root is not None:
            coupled = (x - self.loc) @ self.root.T
            value, gradient = value - (coupled**2).sum(axis=-1) / 2, gradient - coupled @ self.root
        return value, gradient, terms[2] * self.inverse_scale**2

    def gradient(self, x: Array) -> Array:
        """As from `expand`, and quicker."""
        if self.kind == Kind.LAPLACE or self.root is not None:
            return self.expand(x)[1]
        z = (self.loc - x) * self.inverse_scale
        if self.kind == Kind.STUDENT_T:
            z *= (self.df + 1) / (self.df + z * z)
        return z * self.inverse_scale

    def reach(self) -> Array:
        """Sizes that this prior all but rules out; zero where it is flat."""
        scale = 1 / np.where(self.inverse_scale > 0, self.inverse_scale, np.inf)
        if self.root is not None and len(self.root) == len(self.loc):
            scale = np.linalg.norm(np.linalg.pinv(self.root), axis=1)
        return np.abs(self.loc) + scale * (1e9 if self.kind == Kind.STUDENT_T else 1e3)


class Prior:
    _kind = Kind.FLAT

    def _parts(self) -> tuple[Any, Any, Any]:
        """loc, scale and df."""
        return 0.0, np.inf, 1.0

    def _density(self, name: str, columns: int, repeats: int = 1) -> Density:
        """For `repeats` sets of `columns` coefficients. Parameters may cover one set or all."""
        loc, scale, df = (_spread(name, part, columns, repeats) for part in self._parts())
        return Density(self._kind, loc, 1 / scale, df, repr(self))

    def __repr__(self) -> str:
        shown = (
            f"{name}={_brief(value)}" for name, value in vars(self).items() if value is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"


class Flat(Prior):
    """No prior. The data alone must then make the posterior proper."""


class Normal(Prior):
    """Independent normals of standard deviation `sd`, or a joint one of covariance `cov`."""

    _kind = Kind.NORMAL

    def __init__(self, mean: Any = 0.0, sd: Any = None, *, cov: Any = None) -> None:
        if (sd is None) == (cov is None):
            raise ValueError("Normal needs either sd or cov, as in Normal(0, 2.5).")
        self.mean = finite_array("mean", mean)
        if np.ndim(sd) > 1:
            raise ValueError("sd must be a number or a vector. Give a matrix as cov=.")
        self.sd = None if sd is None else finite_array("sd", sd, above_zero=True)
        self.cov = None if cov is None else finite_array("cov", cov, above_zero=np.ndim(cov) < 2)
        if self.cov is not None and self.cov.ndim > 1:
            inverse_root("cov", self.cov)

    def _parts(self) -> tuple[Any, Any, Any]:
        if self.cov is None:
            return self.mean, self.sd, 1.0
        return self.mean, np.sqrt(self.cov) if self.cov.ndim < 2 else np.inf, 1.0

    def _density(self, name: str, columns: int, repeats: int = 1) -> Density:
        density = super()._density(name, columns, repeats)
        if self.cov is None or self.cov.ndim < 2:
            return density
        _spread(name, np.diag(self.cov), columns, repeats, exact=True)
        root = np.kron(np.eye(columns * repeats // len(self.cov)), inverse_root("cov", self.cov))
        return Density(
            Kind.FLAT, density.loc, density.inverse_scale, density.df, density.text, root
        )


class StudentT(Prior):
    """Independent Student-t priors."""

    _kind = Kind.STUDENT_T

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0) -> None:
        self.df = finite_array("df", df, above_zero=True)
        self.loc = finite_array("loc", loc)
        self.scale = finite_array("scale", scale, above_zero=True)

    def _parts(self) -> tuple[Any, Any, Any]:
        return self.loc, self.scale, self.df


class _LocationScale(Prior):
    def __init__(self, loc: Any = 0.0, scale: Any = 1.0) -> None:
        self.loc = finite_array("loc", loc)
        self.scale = finite_array("scale", scale, above_zero=True)

    def _parts(self) -> tuple[Any, Any, Any]:
        return self.loc, self.scale, 1.0


class Cauchy(_LocationScale):
    """Independent Cauchy priors."""

    _kind = Kind.STUDENT_T


class Laplace(_LocationScale):
    """Independent priors of density exp(-|x - loc| / scale)."""

    _kind = Kind.LAPLACE


def _spread(name: str, values: Any, columns: int, repeats: int, exact: bool = False) -> Array:
    size = np.size(values)
    if size not in (columns, columns * repeats) and (exact or size != 1):
        raise ValueError(
            f"{name} has {size} values where the model has {columns * repeats} parameters for it. "
            "Give one number for all, or one for each, counting any intercept."
        )
    return np.tile(np.ravel(values), columns * repeats // size).astype(float)


def _brief(values: Array) -> str:
    if values.ndim > 1:
        return f"<{' x '.join(map(str, values.shape))} matrix>"
    shown = ", ".join(f"{value:.3g}" for value in values.ravel()[:6])
    return f"[{shown}{', ...' * (values.size > 6)}]" if values.ndim else shown
