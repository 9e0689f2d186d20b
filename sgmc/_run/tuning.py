"""From the caller's settings to a plan: as they stand, or by way of a warm-up or a pilot run."""

from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from sgmc._adapt.abilities import HasLaplace
from sgmc._adapt.batches import prepare_batches
from sgmc._adapt.pilot import Pilot
from sgmc._core import Array, Batches, Metric, Minibatch
from sgmc._core.machine import one_blas_thread
from sgmc._core.metric import limit_in, mass_metric
from sgmc._core.minibatch import needs_mode
from sgmc._core.progress import phase
from sgmc._core.schedules import value_at
from sgmc._engine import Backend, Checkpoint, Plan, State
from sgmc._samplers.automatic import Automatic, choose_sampler
from sgmc._samplers.base import Sampler, Tuned

from .run import Run, WarmsUp

CHOSEN_IF_NONE = ("warmup", "seed", "dtype", "threads", "draws")
PASSED_ON = ("draws", "warmup", "thin", "chains", "seed", "backend", "dtype", "threads")
FEWEST_PILOT_CHAINS, MOST_PILOT_CHAINS = 4, 16
TOO_COARSE = (
    "float32 cannot resolve this posterior: its rounding errors are not small beside a posterior "
    "sd. Use dtype='float64', or centre the columns and the response."
)


class TooLargeToTuneError(ValueError):
    """From a search for the mode that finds none, where tuning without one would take hours."""


@np.errstate(all="ignore")
def tune(run: Run, resources: ExitStack) -> tuple[Run, Backend]:
    """Fill in the blanks, and place the chains. `resources` will close the backend."""
    tuned, backend = _plan(run, resources)
    start, stride, iterations = tuned.start, tuned.stride, run.draws * run.thin
    warmup = tuned.warmup if run.warmup is None else run.warmup
    if warmup is None:
        warmup = min(iterations, max(1000, iterations // 10))
    if run.warmup == 0 and run.init is not None:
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
    phase("checking the model")
    density.check_start(points if init is None else starts, run.check)
    temperature = value_at("temperature", sampler.temperature)
    hottest = temperature * asked.ladder(density.dim)[-1]
    limit = density.limit() * max(1, hottest) + 10 * np.abs(points).max(axis=0)
    if sampler.step_size is not None and isinstance(minibatch, int):
        minibatch = Minibatch(minibatch, sampler.batch_scheme)
    if not sampler.is_complete:
        run = replace(run, sampler=asked, minibatch=minibatch)
        del density  # it may hold the data on a GPU, and the pilot may replace the backend
        with one_blas_thread():
            return _run_pilot(run, sampler, backend, resources, starts, limit)

    assert not isinstance(minibatch, int)
    metric, inverse_mass = mass_metric(sampler.mass, density.dim)
    batches = _stated_batches(backend, minibatch, check=run.check and temperature > 0)
    plan = Plan(sampler.dynamics(inverse_mass), run.key, limit_in(metric, limit), batches, metric)
    return asked.replicate(Tuned(plan, sampler, starts)), backend


def _stated_batches(
    backend: Backend, minibatch: Minibatch | None, *, check: bool
) -> Batches | None:
    density, fit = backend.density, None
    doubtful = check and isinstance(density, HasLaplace) and density.may_be_improper
    search = needs_mode(minibatch) or doubtful
    with one_blas_thread() if search else nullcontext():
        if search and isinstance(density, HasLaplace):
            phase("finding the mode")
            fit = density.laplace(backend.map)
        phase("preparing the minibatches")
        return prepare_batches(density, minibatch, fit, backend.map) if minibatch else None


def pilot_size(chains: int) -> int:
    return min(max(chains, FEWEST_PILOT_CHAINS), MOST_PILOT_CHAINS)


def _run_pilot(
    run: Run, sampler: Sampler, backend: Backend, resources: ExitStack, starts: Array, limit: Array
) -> tuple[Tuned, Backend]:
    """If the dtype is ours to choose and proves too coarse, a wider backend replaces this one."""
    assert run.sampler
    density, fit, warnings = backend.density, None, []
    metric, inverse_mass = mass_metric(sampler.mass, density.dim)
    if isinstance(density, HasLaplace):
        phase("finding the mode")
        try:
            fit = density.laplace_for_tuning(backend.map, run.minibatch, run.init)
        except TooLargeToTuneError:
            # A caller who states a step, or names an exact sampler, is obeyed at any cost.
            if not sampler.is_textbook and (isinstance(sampler, Automatic) or not sampler.exact):
                raise
        too_coarse = density.too_coarse(fit, backend.dtype)
        warnings += density.mode_warnings(fit)
        if too_coarse and run.dtype is None:
            resources.close()
            backend = resources.enter_context(run.open_backend(np.float64))
            density = backend.density
        elif too_coarse:
            warnings.insert(0, TOO_COARSE)

    phase("tuning")
    T, has_init, size = sampler.tuning_temperature, run.init is not None, pilot_size(run.chains)
    reach = limit + density.reach()
    pilot = Pilot(backend, run.key, reach, T, fit, run.minibatch, starts, has_init=has_init)
    fixed = metric
    if metric is None and (sampler.is_textbook or sampler.noise_variance):
        # A step or a noise variance is stated in the caller's coordinates, so those are kept.
        fixed = Metric.scaled(np.zeros(density.dim), np.ones(density.dim))
    state = replace(
        pilot.begin(starts[np.arange(size) * run.chains // size]),
        batches=sampler.first_batches(pilot),
        fixed_metric=fixed,
        inverse_mass=inverse_mass,
        free_batch=run.minibatch is None,
    )
    tuned = run.sampler.adapt(pilot, state)

    # A fit warns of other modes, which jumps may since have joined.
    if fit and not (tuned.plan.mode_count and fit.all_rivals):
        warnings += fit.warnings
    if run.check:
        tuned = tuned._replace(warnings=(*warnings, *tuned.warnings))
    if sampler.is_textbook:
        plan = replace(tuned.plan, metric=metric, limit=limit_in(metric, limit))
        return tuned._replace(plan=plan, start=starts), backend
    if has_init and (fit or run.chains > size) and not callable(tuned.plan.dynamics.step_size):
        # No pilot chain has carried these chains on from where the caller put them.
        starts = tuned.sampler.ease_in(pilot, tuned.continuing(state), tuned)
    else:
        starts = tuned.start[_pilot_chain_of(run.chains, size)]
    return tuned._replace(start=starts, warmup=100), backend


def _pilot_chain_of(chains: int, size: int) -> Array:
    """For each chain, the pilot chain that had its start, or else the next one that had any."""
    return np.ceil(np.arange(chains) * size / chains).astype(int) % size


def _hubs(run: Run, plan: Plan) -> str | None:
    """The coordinates that a learned centring follows."""
    centring = plan.metric and plan.metric.centring
    return "by " + " and ".join(run.density.names[j] for j in centring.hubs) if centring else None


def _settings(run: Run, tuned: Tuned) -> dict[str, Any]:
    """A trace's `settings`: all that the run uses, and which of it was chosen."""
    plan, sampler = tuned.plan, tuned.sampler
    fitted = plan.metric.kind if plan.metric and sampler.mass is None else None
    settings = {
        "sampler": sampler.name,
        **vars(sampler),
        **plan.dynamics.reported(),
        "preconditioner": plan.dynamics.rmsprop or fitted,
        **({"centring": hubs} if (hubs := _hubs(run, plan)) else {}),
        "minibatch": plan.batches.described() if plan.batches and sampler.takes_minibatch else None,
        "exact_rows": (plan.batches and plan.batches.n_exact) or None,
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
