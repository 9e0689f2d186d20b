"""A density's values at a few points, which show a change of prior, function or log density.

They are taken on all the rows or on none, since a sum over a few known rows would tell of those.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypedDict

import numpy as np

from sgmc._core.density import Density
from sgmc._core.validation import Array
from sgmc._engine.backends import BACKENDS
from sgmc._engine.plan import Plan
from sgmc._run.run import Run

from .abilities import HasKnownLikelihood, HasProbedPrior

# Gradients are taken at the first few points, and log densities at all of them. The most is of
# those about one chain.
GRADIENTS, MOST_POINTS = 4, 64
OTHER_GRADIENT = "its gradient is different, so its prior, likelihood or data has changed"


class Probe(TypedDict):
    """NaN stands for a value that the target does not give, or gives otherwise each time.

    A regression's values are those of its prior, since its family and data are known apart.
    """

    points: Array
    gradients: Array
    log_densities: Array


def take(run: Run) -> Probe | None:
    """None for a model that its settings and its data describe in full."""
    target = run.density
    if isinstance(target, HasKnownLikelihood) and not isinstance(target, HasProbedPrior):
        return None
    points, backend = _points(run), run.backend
    probe = _measure(target, backend, points)
    if target.calls_python:
        again = _measure(target, backend, points)
        if gradients_differ(target, probe["gradients"], again["gradients"]):
            probe["gradients"][:] = np.nan
        if _log_densities_differ(target, probe["log_densities"], again["log_densities"]):
            probe["log_densities"][:] = np.nan
    return probe


def change(target: Density, backend: str, probe: Probe) -> str | None:
    """How the target differs from the one that was probed, if it does."""
    now = _measure(target, backend, probe["points"])
    if gradients_differ(target, probe["gradients"], now["gradients"]):
        return OTHER_GRADIENT
    if _log_densities_differ(target, probe["log_densities"], now["log_densities"]):
        return "its log density is different, by more than a constant"
    return None


def _points(run: Run) -> Array:
    """A chain's position, a point beside it, and others from its bulk out to its far tails.

    Then the other chains and the other modes, since a change to one mode may not show in another.
    """
    assert run.checkpoint
    target, metric, position = run.density, run.plan.metric, run.checkpoint.state.position
    count = 1 if target.n_rows else int(np.clip(1024 // target.dim, 2, MOST_POINTS - 2))
    u = position.reshape(len(position), -1, target.dim)[:count, 0].astype(float)
    point, *others = metric.to_target(u) if metric else u
    # The start is often zero, where a prior's scale and much else leave no mark.
    nudge = (0.01 + 0.005 * np.cos(np.arange(target.dim))) * np.where(point == 0, 1, point)
    # The widest first, so that the gradient is taken there.
    radii = np.geomspace(6, 0.5, count)[:, None]
    moves = radii * np.random.default_rng(0).standard_normal((count, target.dim))
    around = point + (metric.forward(moves) if metric else moves)
    return np.vstack([point, point + nudge, around, *others, *_in_modes(run.plan, moves[-1])])


def _in_modes(plan: Plan, u: Array) -> list[Array]:
    """The place u in each mode. Only a regression jumps by blocks, and its likelihood is known."""
    whole = [jump for jump in plan.jumps if jump.project is None]
    return [mode.to_target(u) for mode in plan.modes] + [j.centres + u @ j.forward for j in whole]


def _measure(target: Density, backend: str, points: Array) -> Probe:
    if isinstance(target, HasProbedPrior):
        with np.errstate(all="ignore"):
            values, gradients = target.probe_prior(points)
    else:
        with opened(target, backend) as twin:
            gradients = _where_given(twin.gradient, points[:GRADIENTS], (target.dim,))
        values = log_densities(target, backend, points)
    return {"points": points, "gradients": gradients, "log_densities": values}


def log_densities(target: Density, backend: str, points: Array) -> Array:
    """-inf where the function gives NaN, which a Metropolis test takes alike."""
    if not target.has_log_density:
        return np.full(len(points), np.nan)
    with opened(target, backend) as twin:
        return _where_given(lambda x: np.fmax(twin.log_density(x), -np.inf), points, ())


@contextmanager
def opened(target: Density, backend: str) -> Iterator[Density]:
    """A GPU run's functions take only arrays on the GPU, which its backend sees to."""
    with np.errstate(all="ignore"):
        if target.on_device:
            yield target
            return
        with BACKENDS[backend if target.calls_python else "numpy"](target, target.dtype, 1) as on:
            yield on.density


def _where_given(function: Callable[[Array], Array], x: Array, shape: tuple[int, ...]) -> Array:
    """NaN where it raises. The caller's function need not be defined where no chain has been."""
    values = np.full((len(x), *shape), np.nan)
    for i in range(len(x)):
        with suppress(Exception):
            values[i] = function(x[i, None].copy())[0]
    return values


def gradients_differ(target: Density, then: Array, now: Array) -> bool:
    return _differ(then, now, _tolerance(target) * np.abs(_finite(then)).max(axis=0))


def _log_densities_differ(target: Density, then: Array, now: Array) -> bool:
    """Beyond the constant that makes the first finite values equal."""
    first = np.isfinite(then).argmax()
    shift = _finite(now)[first] - _finite(then)[first]
    size = np.maximum(np.abs(_finite(then)), np.abs(_finite(now)))
    slack = _tolerance(target) * (size + size[first])
    if target.calls_python and target.n_rows:
        slack /= target.n_rows**0.5  # the rows' rounding errors mostly cancel
    return _differ(then + shift, now, slack)


def _tolerance(target: Density) -> float:
    """Another machine rounds otherwise. The caller's functions may work in float32, and a
    regression's prior may come of inverting a matrix."""
    if target.calls_python:
        return 1e-6
    return 1e-7 if isinstance(target, HasProbedPrior) else 1e-10


def _finite(values: Array) -> Array:
    return np.nan_to_num(values, posinf=0, neginf=0)


def _differ(then: Array, now: Array, slack: Array) -> bool:
    with np.errstate(all="ignore"):
        return not (np.isnan(then) | np.isclose(now, then, 0, slack)).all()
