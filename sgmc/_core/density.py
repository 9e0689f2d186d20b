"""What samplers, tuning and diagnostics may ask of any target.

The private methods take points shaped (n, dim) in free coordinates, where a bounded parameter is
replaced by its log or logit and the density includes the Jacobian.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from .bounds import Bounds
from .minibatch import Expansion
from .parameters import Shapes, check_dim, join
from .validation import Array, finite_array, listing


class BaseTarget:
    """A density over `dim` coordinates, which have `names`. With data, it has `n_rows` rows."""

    dim: int
    names: tuple[str, ...]
    n_rows: int | None = None

    # The sd of normal noise that the loops add to each gradient.
    _gradient_noise: float = 0.0
    _bounds: Bounds | None = None
    # Parameters that come back shaped, in the order of the coordinates, which they cover.
    _shapes: Shapes | None = None
    _has_log_density: bool = True
    _dtype: type = np.float64
    _on_device: bool = False
    # Whether the compiled target calls into Python, which keeps all chains on the calling thread.
    _calls_python: bool = False
    # What a summary calls it, if not by its class.
    _title: str = ""
    # Which of a trace's "summary" and "mean" would mislead if a stored run were opened without it.
    _special: tuple[str, ...] = ()
    # Findings about the model's data, which begin a trace's warnings.
    _warnings: tuple[str, ...] = ()
    # If `_row_arrays` joins the caller's arrays when they fit in memory: those arrays, which are
    # what a run recorded if they did not fit.
    _rows_as_given: tuple[Array, ...] = ()

    def log_density(self, x: Any) -> Any:
        """The log density, up to a constant, at a point or at each of an array of points.

        `x` is shaped (dim,) or (..., dim), in the units of the draws, or is a dict by name.
        """
        u, shape = self._free_points(x)
        value = self._log_density(u)
        if self._bounds:
            value = value - self._bounds.log_jacobian(u)
        return value.reshape(shape[:-1])[()]

    def gradient(self, x: Any) -> Array:
        """The gradient of `log_density`, shaped (..., dim), on all the data and with no noise."""
        u, shape = self._free_points(x)
        gradient = self._gradient(u)
        if self._bounds:
            gradient = (gradient - self._bounds.log_jacobian_gradient(u)) / self._bounds.slope(u)
        return gradient.reshape(shape)

    def _plain(self, u: Array) -> Array:
        """Free points in the caller's units."""
        return self._bounds.constrain(u) if self._bounds else u

    def _joined(self, x: Any, name: str) -> Any:
        """Values by name as points, with the default start for the rest. Anything else as it is."""
        if not isinstance(x, Mapping):
            return x
        rest = self._plain(self._start())
        return join(name, self._shapes or dict.fromkeys(self.names, ()), x, rest)

    def _free_points(self, x: Any, name: str = "x") -> tuple[Array, tuple[int, ...]]:
        points = np.atleast_1d(finite_array(name, self._joined(x, name)))
        if points.shape[-1] != self.dim:
            raise ValueError(
                f"{name} has shape {points.shape}, but its last axis must match the target's "
                f"{self.dim} coordinates."
            )
        if self._bounds:
            self._bounds.check_inside(name, points)
            points = self._bounds.unconstrain(points)
        return points.reshape(-1, self.dim), points.shape

    def _converter(self) -> Callable[[Array], None] | None:
        """What takes new draws to the caller's units, in place. It treats each draw on its own."""
        bounds = self._bounds
        return (lambda x: np.copyto(x, bounds.constrain(x))) if bounds else None

    def _log_density(self, x: Array) -> Array:
        raise NotImplementedError

    def _gradient(self, x: Array) -> Array:
        raise NotImplementedError

    def _batch_gradient(
        self, x: Array, rows: Array, scale: Array, expansion: Expansion | None
    ) -> Array:
        """For targets with data: each point's estimate from its own rows, with their factors."""
        raise NotImplementedError

    def _row_arrays(self) -> tuple[Any, ...]:
        """For targets with data: every array that is indexed by row, or None in its place."""
        return ()

    def _with_rows(self, arrays: tuple[Any, ...]) -> Self:
        """A shallow copy on other arrays of the same kinds, which are not checked."""
        raise NotImplementedError

    def _compiled(self, kernels: Any, dtype: type) -> Callable[[Expansion | None], Any]:
        """What makes the target's twin in a compiled module, for a plan with any control variate.

        A backend asks once, so data that is converted here is shared by all of its plans.
        """
        raise TypeError(f"The cpu backend cannot run a {type(self).__name__}.")

    def _start(self) -> Array:
        """Where chains begin if the caller does not say."""
        return self._bounds.start() if self._bounds else np.zeros(self.dim)

    def _check_start(self, start: Array, thorough: bool) -> None:
        """Raise or warn if sampling from these points would go wrong."""

    def _limit(self) -> Array:
        """Sizes that no coordinate of a sound chain can reach."""
        return np.full(self.dim, 1e12)

    def _reach(self) -> Array:
        """How far out the density may prove to lie, where far bounds say so, and otherwise 0."""
        return self._bounds.reach() if self._bounds else np.zeros(self.dim)

    def _work(self, batch: int | None) -> float:
        """Very roughly, the nanoseconds of one gradient."""
        return 5.0 * self.dim

    def _least_batch(self) -> int:
        """Below this size the batch is not what a step spends its time on."""
        return int(np.clip(self.dim // 8 * 8, 32, 256))

    def _describe(self) -> list[str]:
        """Lines for the head of a summary."""
        title = self._title or type(self).__name__
        return [f"{title} in {self.dim} dimension{'s' * (self.dim > 1)}"]

    def __repr__(self) -> str:
        return "\n".join(self._describe())


def check_names(names: Sequence[Any] | None, dim: int) -> tuple[str, ...]:
    if names is None:
        check_dim(dim)
        return ("x",) if dim == 1 else tuple(f"x{j}" for j in range(dim))
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise TypeError(f"names must list a name for each coordinate in order, not {names!r:.200}.")
    checked = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(checked) != dim:
        raise ValueError(f"names has {len(checked)} entries for {dim} coordinates.")
    if repeated := [name for name, count in Counter(checked).items() if count > 1]:
        raise ValueError(f"Names must be distinct, but {listing(repeated)} is repeated.")
    return checked
