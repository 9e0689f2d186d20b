"""From the caller's settings to a plan: as they stand, or by way of a warm-up or a pilot run."""

from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from sgmc._adapt.abilities import HasLaplace
from sgmc._adapt.batches import prepare_batches
from sgmc._core.machine import one_blas_thread
from sgmc._core.metric import limit_in, mass_metric
from sgmc._core.minibatch import Batches, Minibatch, needs_mode
from sgmc._core.schedules import value_at
from sgmc._engine.backends import Backend
from sgmc._engine.plan import Checkpoint, Plan, State
from sgmc._samplers.automatic import choose_sampler
from sgmc._samplers.base import Tuned

from .pilot_run import run_pilot
from .run import Run, WarmsUp

CHOSEN_IF_NONE = ("warmup", "seed", "dtype", "threads", "draws")
PASSED_ON = ("draws", "warmup", "thin", "chains", "seed", "backend", "dtype", "threads")


@np.errstate(all="ignore")
def tune(run: Run, resources: ExitStack) -> tuple[Run, Backend]:
    """Fill in the blanks, and place the chains. `resources` will close the backend."""
    tuned, backend = _plan(run, resources)
    warmup, start, stride = run.warmup, tuned.start, tuned.stride
    if warmup is None:
        iterations = run.draws * run.thin
        warmup = (
            min(iterations, max(1000, iterations // 10)) if tuned.warmup is None else tuned.warmup
        )
    elif warmup == 0 and run.init is not None:
        start = np.broadcast_to(run.init, start.shape)
    used = {"warmup": warmup, "dtype": backend.dtype.__name__, "threads": backend.threads}
    run = replace(
        run,
        tuned_plan=tuned.plan,
        warmup_iterations=warmup * stride,
        thin_iterations=run.thin * stride,
        settings=_settings(run, tuned) | used,
        warnings=tuned.warnings,
        checkpoint=Checkpoint(State.at(tuned.plan, start, backend.dtype)),
    )
    return run, backend


def _plan(run: Run, resources: ExitStack) -> tuple[Tuned, Backend]:
    init, minibatch = run.init, run.minibatch
    asked = run.sampler or choose_sampler(run.density, minibatch)
    sampler = asked.replica(run.density, minibatch)
    backend = resources.enter_context(run.open_backend(None if run.dtype else sampler.dtype))
    density = backend.density
    if isinstance(density, WarmsUp) and (
        tuned := density.warm_up(run, backend, run.sampler and sampler)
    ):
        return asked.replicate(tuned), backend

    sampler.validate(backend, minibatch)
    points = density.start()[None] if init is None else init
    starts = points.repeat(run.chains // len(points), axis=0)
    density.check_start(points if init is None else starts, run.check)
    temperature = value_at("temperature", sampler.temperature)
    hottest = temperature * asked.ladder(density.dim)[-1]
    limit = density.limit() * max(1, hottest) + 10 * np.abs(points).max(axis=0)
    if sampler.step_size is not None and isinstance(minibatch, int):
        minibatch = Minibatch(minibatch, sampler.batch_scheme)
    if not sampler.is_complete:
        run = replace(run, sampler=asked, minibatch=minibatch)
        return run_pilot(run, backend, resources, starts, limit)

    assert not isinstance(minibatch, int)
    metric, inverse_mass = mass_metric(sampler.mass, density.dim)
    batches = _stated_batches(backend, minibatch, check=run.check and temperature > 0)
    plan = Plan(sampler.dynamics(inverse_mass), run.key, limit_in(metric, limit), batches, metric)
    return asked.replicate(Tuned(plan, sampler, starts)), backend


def _stated_batches(
    backend: Backend, minibatch: Minibatch | None, *, check: bool
) -> Batches | None:
    density, fit = backend.density, None
    search = needs_mode(minibatch) or (
        check and isinstance(density, HasLaplace) and density.may_be_improper
    )
    with one_blas_thread() if search else nullcontext():
        if search and isinstance(density, HasLaplace):
            fit = density.laplace(backend.map)
        return prepare_batches(density, minibatch, fit, backend.map) if minibatch else None


def _settings(run: Run, tuned: Tuned) -> dict[str, Any]:
    """A trace's `settings`: all that the run uses, and which of it was chosen."""
    plan, sampler = tuned.plan, tuned.sampler
    fitted = plan.metric.kind if plan.metric and sampler.mass is None else None
    settings = {
        "sampler": sampler.name,
        **vars(sampler),
        "jitter": plan.dynamics.jitter,
        "preconditioner": plan.dynamics.rmsprop or fitted,
        "minibatch": plan.batches.described() if plan.batches and sampler.takes_minibatch else None,
        "steps_per_draw": tuned.stride,
        # Exploring at temperature 0 undoes what a Metropolis test would ensure.
        "exact": plan.dynamics.metropolis and not plan.keeping(0, 1).exploring,
        **(run.sampler.reported(tuned) if run.sampler else {"modes": plan.mode_count}),
    }
    stated = {"minibatch": run.minibatch, **(run.sampler.stated() if run.sampler else {})}
    stated.update(steps_per_draw=1 if tuned.stride == 1 else None, exact=True)
    given = vars(run)
    chosen = [n for n, value in settings.items() if value is not None and stated.get(n) is None]
    chosen += [n for n in CHOSEN_IF_NONE if given[n] is None or n in run.chosen]
    return {**settings, "chosen": tuple(chosen), **{n: given[n] for n in PASSED_ON}}
