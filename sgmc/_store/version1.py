"""Runs stored in version 1 of the format, which become version 2 when they are resumed.

Version 1 kept the table of weighted rows, a digest of each array, and gradients on 64 known rows.
It kept no bounds and no log densities, and a regression's default prior was another.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from sgmc._adapt.abilities import HasLaplace
from sgmc._adapt.batches import with_table, without_table
from sgmc._adapt.row_weights import MOST_HEAVY
from sgmc._core.bounds import Bounds
from sgmc._core.density import Density
from sgmc._core.machine import one_blas_thread
from sgmc._core.metric import LinearMap, Metric
from sgmc._core.minibatch import Batches, Expansion, Weighting
from sgmc._core.validation import Array
from sgmc._engine.backends import Backend
from sgmc._engine.dynamics import Subsampled
from sgmc._engine.plan import Checkpoint, Plan
from sgmc._engine.sinks import blocks
from sgmc._run.run import Run

from . import identity
from .identity import OtherTarget, sealed

PROBED_ROWS = 64


class RowProbe(TypedDict):
    points: Array
    on_rows: bool
    gradients: Array


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """A manifest of version 1 in the terms of version 2, as far as that needs no target."""
    target = dict(manifest["target"])
    if "digests" in target:
        target["digest"] = sealed(target.pop("digests"))
    target["row_probe"] = target.pop("probe", None)
    priors = [line for line in target["description"] if line.startswith("Prior: ")]
    defaults = [line.removeprefix("Prior: ") for line in priors if line.endswith("(the default)")]
    target.update(warnings=[], former_prior=defaults[0] if defaults else None)
    return {**manifest, "target": target}


def former_coordinates(target: Density) -> "FormerCoordinates | None":
    """None if the target's free coordinates are what they were."""
    bounds = target.bounds
    return FormerCoordinates(bounds) if bounds and bounds.has_far_side else None


def check_gradients(target: Density, backend: str, probe: RowProbe) -> None:
    if probe["on_rows"] and target.on_device:
        return
    points, then = probe["points"].copy(), probe["gradients"]
    if former := former_coordinates(target):
        points, then = former.points(points), former.gradients(points, then)
    with identity.opened(target, backend) as twin:
        if probe["on_rows"]:
            assert target.n_rows
            rows = np.tile(np.arange(PROBED_ROWS) * target.n_rows // PROBED_ROWS, (2, 1))
            now = twin.batch_gradient(points, rows, np.ones(rows.shape), None)
        else:
            now = twin.gradient(points)
    if identity.gradients_differ(target, then, now):
        raise OtherTarget(identity.OTHER_GRADIENT)


def check_bounds(run: Run, draws: Array) -> None:
    """The bounds that made the draws take the state to the last of them, and hold them all."""
    target, at = run.density, run.checkpoint
    has_own_conversion = target.converter() and not target.bounds
    if has_own_conversion or not (at and draws.size):
        return
    keeping, metric = run.keeping, run.plan.metric
    # After an error the draws run ahead of the state, and after a kill it may lie between two.
    made = bisect_left(range(draws.shape[1]), at.iteration - 1, key=keeping.iteration)
    if made < draws.shape[1] and keeping.iteration(made) == at.iteration - 1:
        u = at.state.position.reshape(len(draws), -1, target.dim)[:, 0].astype(float)
        free = metric.to_target(u) if metric else u
        # A loop rounds the sum of the metric's terms in its own precision.
        terms = (
            np.abs(metric.centre) + metric.forward.magnitudes()(np.abs(u)) if metric else np.abs(u)
        )
        rounding = 100 * np.finfo(draws.dtype).eps
        plain = former.plain if (former := former_coordinates(target)) else target.constrain
        with np.errstate(all="ignore"):
            now = plain(free)
            slack = np.abs(plain(free + rounding * (1 + terms)) - now)
        if not np.isclose(draws[:, made], now, rounding, slack).all():
            raise OtherTarget("its bounds are different")
    if bounds := target.bounds:
        low, high = bounds.low.astype(draws.dtype), bounds.high.astype(draws.dtype)
        if any(((draws[:, part] < low) | (draws[:, part] > high)).any() for part in blocks(draws)):
            raise OtherTarget("some of the run's draws lie outside its bounds")


def with_weighting(run: Run) -> Run:
    """Add the weighting that makes the plan's own table again, if one does so bit for bit."""
    batches = run.plan.batches
    if not batches or batches.alias is None or batches.weighting:
        return run
    with run.open_backend() as backend:
        return replace(run, tuned_plan=_weighted(run.plan, batches, backend))


def _weighted(plan: Plan, batches: Batches, backend: Backend) -> Plan:
    order = None if isinstance(plan.dynamics, Subsampled) else batches.described().control_variate
    most = batches.n_rows if batches.heavy is None else MOST_HEAVY
    plans = (
        replace(plan, batches=replace(batches, weighting=Weighting(metric, order, most)))
        for metric in _likely_metrics(plan, backend)
    )
    if former_coordinates(backend.density):
        # Its draws change in any case, so it takes a new table, from the mode if there is one.
        return without_table(list(plans)[-1])
    for found in plans:
        made = with_table(without_table(found), backend).batches
        assert made
        if all(map(_same, (made.alias, made.heavy), (batches.alias, batches.heavy))):
            return found
    return plan


def _same(one: Array | None, other: Array | None) -> bool:
    return one is other if one is None or other is None else np.array_equal(one, other)


def _likely_metrics(plan: Plan, backend: Backend) -> Iterator[Metric]:
    """The rows were weighed in the metric at the mode, which tuning most often went on to use."""
    if plan.metric:
        yield plan.metric
    assert isinstance(backend.density, HasLaplace)
    with one_blas_thread(), np.errstate(all="ignore"):
        fit = backend.density.laplace(backend.map)
    if fit:
        yield fit.metric


class FormerCoordinates:
    """Its methods take points u of the former coordinates, and give results in the present ones."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        below, above = np.isfinite(bounds.low), np.isfinite(bounds.high)
        self.kinds = [below & above, below, above]

    @np.errstate(all="ignore")
    def plain(self, u: Array) -> Array:
        low, high = self.bounds.low, self.bounds.high
        each = [low + (high - low) / (1 + np.exp(-u)), low + np.exp(u), high - np.exp(u)]
        return np.clip(np.select(self.kinds, each, u), self.bounds.least, self.bounds.most)

    def points(self, u: Array) -> Array:
        return self.bounds.unconstrain(self.plain(u))

    @np.errstate(all="ignore")
    def stretch(self, u: Array) -> Array:
        """The derivative of each present coordinate in the former one."""
        width = self.bounds.high - self.bounds.low
        slope = np.select(self.kinds, [width / (2 + 2 * np.cosh(u)), np.exp(u), -np.exp(u)], 1)
        return slope / self.bounds.slope(self.points(u))

    def jacobian_gap(self, u: Array) -> Array:
        """What the change of coordinates adds to the gradient of a log density."""
        former = np.select(self.kinds, [-np.tanh(u / 2), 1, 1], 0)
        return self.bounds.log_jacobian_gradient(self.points(u)) - former / self.stretch(u)

    def gradients(self, u: Array, gradients: Array) -> Array:
        return gradients / self.stretch(u) + self.jacobian_gap(u)

    def metric(self, metric: Metric, centre: Array) -> Metric:
        stretch = self.stretch(centre)
        forward = metric.forward.transposed().after(stretch).transposed()
        return Metric(self.points(centre), forward, metric.inverse.after(1 / stretch))

    def expansion(self, expansion: Expansion) -> Expansion:
        centre, hessian = expansion.centre, expansion.hessian
        stretch = self.stretch(centre)
        gradient = expansion.gradient / stretch
        if hessian:
            matrix = hessian(np.diag(1 / stretch)) / stretch
            matrix += np.diag(gradient * self.jacobian_gap(centre))
            hessian = LinearMap(len(centre), right=matrix)
        return Expansion(self.points(centre), gradient, hessian)

    def run(self, plan: Plan, at: Checkpoint) -> tuple[Plan, Checkpoint]:
        dim, batches, memory = len(plan.limit), plan.batches, at.state.memory.copy()
        former = plan.metric or Metric.scaled(np.zeros(dim), np.ones(dim))
        u = former.to_target(at.state.position.astype(float))
        metric = self.metric(former, np.median(u.reshape(len(u), -1, dim)[:, 0], axis=0))
        position = np.ascontiguousarray(metric.from_target(self.points(u)), at.state.position.dtype)
        if batches and batches.expansion:
            batches = replace(batches, expansion=self.expansion(batches.expansion))
        if batches and batches.recentre:
            anchor, whole = np.split(memory[..., -2 * dim :], 2, axis=-1)
            anchor[:], whole[:] = self.points(anchor), self.gradients(anchor, whole)
        modes = tuple(self.metric(mode, mode.centre) for mode in plan.modes)
        plan = replace(plan, metric=metric, batches=batches, modes=modes)
        return plan, at._replace(state=at.state._replace(position=position, memory=memory))
