"""Priors. Each parameter is one number for all coefficients, or a number for each.

As a `scale_prior`, a prior is cut to the positive half line.
"""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from .device import host_values
from .metric import LinearMap
from .validation import Array, finite_array, inverse_root


class Kind(IntEnum):
    """The form of a prior's independent terms, as in priors.h."""

    FLAT = 0
    NORMAL = 1
    STUDENT_T = 2
    LAPLACE = 3


@dataclass(frozen=True, eq=False)
class PriorDensity:
    """A prior at its full length: independent terms, times exp(-|root (x - loc)|^2 / 2).

    A row of `root` whose sign is -1 takes its square away. `sds` are those of a normal prior that
    has a root.
    """

    kind: Kind
    loc: Array
    inverse_scale: Array
    df: Array
    text: str
    root: Array | None = None
    signs: Array | float = 1.0
    sds: Array | None = None
    is_default: bool = False

    @property
    def coupling(self) -> LinearMap | None:
        """The part of the precision that the root gives."""
        if self.root is None:
            return None
        return LinearMap(len(self.loc), None, self.root.T * self.signs, self.root)

    @property
    def is_flat(self) -> bool:
        return self.kind == Kind.FLAT and self.root is None

    def expand(self, x: Array, *, rounded: bool = False) -> tuple[Array, Array, Array]:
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
            signed = coupled * self.signs
            value = value - (signed * coupled).sum(axis=-1) / 2
            gradient = gradient - signed @ self.root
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
        scale = scale if self.sds is None else self.sds
        return np.abs(self.loc) + scale * (1e9 if self.kind == Kind.STUDENT_T else 1e3)


class Prior:
    _kind = Kind.FLAT
    _loc: Array | float = 0.0
    _scale: Array | float = np.inf
    _df: Array | float = 1.0
    _arguments = ""

    def _show(self, **arguments: Array | float) -> None:
        self._arguments = ", ".join(f"{name}={_brief(value)}" for name, value in arguments.items())

    def _density(self, name: str, columns: int, repeats: int) -> PriorDensity:
        parts = self._loc, self._scale, self._df
        loc, scale, df = (_spread(name, part, columns, repeats) for part in parts)
        return PriorDensity(self._kind, loc, 1 / scale, df, repr(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._arguments})"


class Flat(Prior):
    """No prior. The data alone must then make the posterior proper."""


class Normal(Prior):
    """Independent normals of standard deviation `sd`, or a joint one of covariance `cov`."""

    _kind = Kind.NORMAL
    _root: Array | None = None

    def __init__(
        self, mean: ArrayLike = 0.0, sd: ArrayLike | None = None, *, cov: ArrayLike | None = None
    ) -> None:
        if (sd is None) == (cov is None):
            raise ValueError("Normal needs either sd or cov, as in Normal(0, 2.5).")
        self._loc, sd, cov = finite_array("mean", mean), host_values(sd), host_values(cov)
        if sd is not None and np.ndim(sd) > 1:
            raise ValueError("sd must be a number or a vector. Give a matrix as cov=.")
        if cov is None:
            self._scale = finite_array("sd", sd, above_zero=True)
            self._show(mean=self._loc, sd=self._scale)
            return
        cov = finite_array("cov", cov, above_zero=np.ndim(cov) < 2)
        if cov.ndim < 2:
            self._scale = np.sqrt(cov)
        else:
            self._root, self._sds = inverse_root("cov", cov), np.sqrt(np.diag(cov))
        self._show(mean=self._loc, cov=cov)

    def _density(self, name: str, columns: int, repeats: int) -> PriorDensity:
        density = super()._density(name, columns, repeats)
        if self._root is None:
            return density
        sds = _spread(name, self._sds, columns, repeats, exact=True)
        root = np.kron(np.eye(columns * repeats // len(self._root)), self._root)
        return replace(density, kind=Kind.FLAT, root=root, sds=sds)


class _LocationScale(Prior):
    def __init__(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        self._loc = finite_array("loc", loc)
        self._scale = finite_array("scale", scale, above_zero=True)
        self._show(loc=self._loc, scale=self._scale)


class StudentT(_LocationScale):
    """Independent Student-t priors."""

    _kind = Kind.STUDENT_T

    def __init__(self, df: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        self._df = finite_array("df", df, above_zero=True)
        super().__init__(loc, scale)
        self._show(df=self._df, loc=self._loc, scale=self._scale)


class Cauchy(_LocationScale):
    """Independent Cauchy priors."""

    _kind = Kind.STUDENT_T


class Laplace(_LocationScale):
    """Independent priors of density exp(-|x - loc| / scale)."""

    _kind = Kind.LAPLACE


def prior_density(prior: Prior, name: str, columns: int, repeats: int = 1) -> PriorDensity:
    """On `repeats` sets of `columns` coefficients. The prior's values may cover one set or all."""
    return prior._density(name, columns, repeats)


def _spread(
    name: str, values: ArrayLike, columns: int, repeats: int, *, exact: bool = False
) -> Array:
    size = np.size(values)
    if size not in (columns, columns * repeats) and (exact or size != 1):
        raise ValueError(
            f"{name} has {size} values where the model has {columns * repeats} parameters for it. "
            "Give one number for all, or one for each, counting any intercept."
        )
    return np.tile(np.ravel(values), columns * repeats // size).astype(float)


def _brief(values: Array | float) -> str:
    values = np.asarray(values)
    if values.ndim > 1:
        return f"<{' x '.join(map(str, values.shape))} matrix>"
    shown = ", ".join(f"{value:.3g}" for value in values.ravel()[:6])
    more = ", ..." if values.size > 6 else ""
    return f"[{shown}{more}]" if values.ndim else shown
