"""Runs stored in version 1 of the format, which become version 2 when they are resumed.

Version 1 kept the table of weighted rows, a digest of each array, and gradients on 64 known rows.
It kept no bounds and no log densities, and a regression's default prior was another. Its
unconstrained coordinates were a log beside any one bound and a logit between any two, however far.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from sgmc._adapt.abilities import HasLaplace
from sgmc._adapt.batches import MOST_HEAVY, with_table, without_table
from sgmc._core import Array, Bounds, Density, Expansion, LinearMap, Metric, Weighting
from sgmc._core.machine import one_blas_thread
from sgmc._engine import Backend, Plan, Subsampled
from sgmc._engine.sinks import draw_blocks
from sgmc._run.run import Run

from . import identity
from .identity import OtherTarget

PROBED_ROWS = 64
# The parts of Batches that hold something for each row.
TABLE = ("alias", "heavy")


class RowProbe(TypedDict):
    points: Array
    on_rows: bool
    gradients: Array


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """A manifest of version 1 in the terms of version 2, as far as that needs no target."""
    target = dict(manifest["target"])
    if "digests" in target:
        target["digest"] = identity.digest_of_sums(target.pop("digests"))
    target["row_probe"] = target.pop("probe", None)
    priors = [line for line in target["description"] if line.startswith("Prior: ")]
    defaults = [line.removeprefix("Prior: ") for line in priors if line.endswith("(the default)")]
    target.update(warnings=[], former_prior=defaults[0] if defaults else None)
    return {**manifest, "target": target}


def check(run: Run, probe: RowProbe | None, draws: Array) -> None:
    """Raise OtherTarget if the run's density differs in what only this version can show."""
    density, former = run.density, _former_coordinates(run.density)
    if probe and not (probe["on_rows"] and density.on_device):
        points, then = probe["points"].copy(), probe["gradients"]
        if former:
            points, then = former.points(points), former.gradients(points, then)
        with identity.on_host_points(run) as opened:
            if probe["on_rows"]:
                assert density.n_rows
                rows = np.tile(np.arange(PROBED_ROWS) * density.n_rows // PROBED_ROWS, (2, 1))
                now = opened.batch_gradient(points, rows, np.ones(rows.shape), None)
            else:
                now = opened.gradient(points)
        if identity.gradients_differ(density, then, now):
            raise OtherTarget(identity.OTHER_GRADIENT)
    # Draws that a model converts in a way of its own tell nothing of bounds.
    if draws.size and (density.bounds or not density.converter()):
        _check_bounds(run, draws, former.constrain if former else density.constrain)


def _check_bounds(run: Run, draws: Array, constrain: Callable[[Array], Array]) -> None:
    """The bounds that made the draws take the state to the last of them, and hold them all."""
    assert run.checkpoint
    (state, iteration), keeping, metric = run.checkpoint, run.keeping, run.plan.metric
    # After an error the draws run ahead of the state, and after a kill it may lie between two.
    last = bisect_left(range(draws.shape[1]), iteration - 1, key=keeping.iteration)
    if last < draws.shape[1] and keeping.iteration(last) == iteration - 1:
        u = state.position.reshape(run.chains, -1, run.density.dim)[:, 0].astype(float)
        point = metric.to_target(u) if metric else u
        # A loop rounds the sum of the metric's terms in its own precision.
        terms = np.abs(metric.centre) + metric.forward.magnitudes()(abs(u)) if metric else abs(u)
        rounding = 100 * np.finfo(draws.dtype).eps
        with np.errstate(all="ignore"):
            now = constrain(point)
            slack = np.abs(constrain(point + rounding * (1 + terms)) - now)
        if not np.isclose(draws[:, last], now, rtol=rounding, atol=slack).all():
            raise OtherTarget("its bounds are different")
    if bounds := run.density.bounds:
        low, high = bounds.low.astype(draws.dtype), bounds.high.astype(draws.dtype)
        if any(((draws[:, at] < low) | (draws[:, at] > high)).any() for at in draw_blocks(draws)):
            raise OtherTarget("some of the run's draws lie outside its bounds")


def with_weighting(run: Run) -> Run:
    """Add the weighting that makes the plan's own table again, if one does so bit for bit."""
    plan, batches = run.plan, run.plan.batches
    if not batches or batches.alias is None or batches.weighting:
        return run
    order = None if isinstance(plan.dynamics, Subsampled) else batches.described().control_variate
    most = batches.n_rows if batches.heavy is None else MOST_HEAVY
    with run.open_backend() as backend:
        candidates = (
            replace(plan, batches=replace(batches, weighting=Weighting(metric, order, most)))
            for metric in _likely_metrics(plan, backend)
        )
        if _former_coordinates(run.density):
            # Its draws change in any case, so it takes a new table, from the mode if there is one.
            return replace(run, tuned_plan=without_table(list(candidates)[-1]))
        for candidate in candidates:
            made = with_table(without_table(candidate), backend).batches
            assert made
            if all(np.array_equal(getattr(made, p), getattr(batches, p)) for p in TABLE):
                return replace(run, tuned_plan=candidate)
    return run


def _likely_metrics(plan: Plan, backend: Backend) -> Iterator[Metric]:
    """The rows were weighed in the metric at the mode, which tuning most often went on to use."""
    if plan.metric:
        yield plan.metric
    assert isinstance(backend.density, HasLaplace)
    with one_blas_thread(), np.errstate(all="ignore"):
        fit = backend.density.laplace(backend.map)
    if fit:
        yield fit.metric


def _former_coordinates(density: Density) -> "FormerCoordinates | None":
    """None if its unconstrained coordinates are what they were."""
    bounds = density.bounds
    return FormerCoordinates(bounds) if bounds and bounds.has_far_side else None


class FormerCoordinates:
    """Its methods take points u of the former coordinates, and give results in the present ones."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        below, above = np.isfinite(bounds.low), np.isfinite(bounds.high)
        self.sides = [below & above, below, above]

    @np.errstate(all="ignore")
    def constrain(self, u: Array) -> Array:
        low, high = self.bounds.low, self.bounds.high
        each = [low + (high - low) / (1 + np.exp(-u)), low + np.exp(u), high - np.exp(u)]
        return np.clip(np.select(self.sides, each, u), self.bounds.least, self.bounds.most)

    def points(self, u: Array) -> Array:
        return self.bounds.unconstrain(self.constrain(u))

    @np.errstate(all="ignore")
    def stretch(self, u: Array) -> Array:
        """The derivative of each present coordinate in the former one."""
        width = self.bounds.high - self.bounds.low
        dx_du = np.select(self.sides, [width / (2 + 2 * np.cosh(u)), np.exp(u), -np.exp(u)], 1)
        return dx_du / self.bounds.jacobian(self.points(u))

    def jacobian_gap(self, u: Array) -> Array:
        """What the change of coordinates adds to the gradient of a log density."""
        former = np.select(self.sides, [-np.tanh(u / 2), 1, 1], 0)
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


def in_present_coordinates(run: Run) -> Run:
    """A run with far bounds goes on from the same points, in a metric that is as wide there as its
    own was. Its draws are then of the same posterior, though not those that it would have made."""
    if not (former := _former_coordinates(run.density)):
        return run
    if run.checkpoint is None:
        return run if run.init is None else replace(run, init=former.points(run.init))
    plan, batches, state, dim = run.plan, run.plan.batches, run.checkpoint.state, run.density.dim
    metric = plan.metric or Metric.scaled(np.zeros(dim), np.ones(dim))
    u, memory = metric.to_target(state.position.astype(float)), state.memory.copy()
    metric = former.metric(metric, np.median(u.reshape(run.chains, -1, dim)[:, 0], axis=0))
    position = np.ascontiguousarray(metric.from_target(former.points(u)), state.position.dtype)
    if batches and batches.expansion:
        batches = replace(batches, expansion=former.expansion(batches.expansion))
    if batches and batches.recentre:
        centre, gradient = np.split(memory[..., -2 * dim :], 2, axis=-1)
        centre[:], gradient[:] = former.points(centre), former.gradients(centre, gradient)
    modes = tuple(former.metric(mode, mode.centre) for mode in plan.modes)
    return replace(
        run,
        tuned_plan=replace(plan, metric=metric, batches=batches, modes=modes),
        checkpoint=run.checkpoint._replace(state=state._replace(position=position, memory=memory)),
    )
