"""Setting up the pilot run in which a sampler adapts, and carrying the chains on from it."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from sgmc._adapt.abilities import HasLaplace
from sgmc._adapt.pilot import Pilot
from sgmc._core.machine import one_blas_thread
from sgmc._core.metric import Metric, limit_in, mass_metric
from sgmc._core.validation import Array
from sgmc._engine.backends import Backend
from sgmc._samplers.base import Sampler, Tuned

from .run import Run

FEWEST_CHAINS, MOST_CHAINS = 4, 16
TOO_COARSE = (
    "float32 cannot resolve this posterior: its rounding errors are not small beside a posterior "
    "sd. Use dtype='float64', or centre the columns and the response."
)


def pilot_size(chains: int) -> int:
    return min(max(chains, FEWEST_CHAINS), MOST_CHAINS)


def run_pilot(
    run: Run, backend: Backend, resources: ExitStack, starts: Array, limit: Array
) -> tuple[Tuned, Backend]:
    """If the dtype is ours to choose and proves too coarse, a wider backend replaces this one."""
    assert run.sampler
    density, fit, warnings = backend.density, None, []
    sampler = run.sampler.replica(density, run.minibatch)
    with one_blas_thread():
        metric, inverse_mass = mass_metric(sampler.mass, density.dim)
        if isinstance(density, HasLaplace):
            fit = density.laplace_for_tuning(backend.map, run.minibatch, run.init)
            too_coarse = density.too_coarse(fit, backend.dtype)
            if too_coarse and run.dtype is None:
                resources.close()
                backend = resources.enter_context(run.open_backend(np.float64))
            elif too_coarse:
                warnings.append(TOO_COARSE)
            warnings += density.mode_warnings(fit)
        pilot = Pilot(
            backend,
            run.key,
            limit + density.reach(),
            sampler.tuning_temperature,
            fit,
            run.minibatch,
            starts,
            has_init=run.init is not None,
        )
        tuned = _adapt(run.sampler, sampler, pilot, metric, inverse_mass)
    # A fit warns of other modes, which jumps may since have joined.
    if fit and not (tuned.plan.mode_count and fit.all_rivals):
        warnings += fit.warnings
    if run.check:
        tuned = tuned._replace(warnings=(*warnings, *tuned.warnings))
    if sampler.is_textbook:
        plan = replace(tuned.plan, metric=metric, limit=limit_in(metric, limit))
        tuned = tuned._replace(plan=plan)
    return tuned, backend


def _adapt(
    asked: Sampler,
    sampler: Sampler,
    pilot: Pilot,
    metric: Metric | None,
    inverse_mass: Array | float,
) -> Tuned:
    chains, size = len(pilot.starts), pilot_size(len(pilot.starts))
    if metric is None and sampler.keeps_coordinates:
        metric = Metric.scaled(np.zeros(pilot.dim), np.ones(pilot.dim))
    state = replace(
        pilot.begin(pilot.starts[np.arange(size) * chains // size]),
        batches=sampler.first_batches(pilot),
        fixed_metric=metric,
        inverse_mass=inverse_mass,
        free_batch=pilot.minibatch is None,
    )
    tuned = asked.adapt(pilot, state)
    if sampler.is_textbook:
        return tuned._replace(start=pilot.starts)
    scheduled = callable(tuned.plan.dynamics.step_size)
    if pilot.has_init and (pilot.fit or chains > size) and not scheduled:
        # No pilot chain has carried these chains on from where the caller put them.
        start = tuned.sampler.ease_in(pilot, tuned.continuing(state), tuned)
    else:
        start = tuned.start[_pilot_chain_of(chains, size)]
    return tuned._replace(start=start, warmup=100)


def _pilot_chain_of(chains: int, size: int) -> Array:
    """For each chain, the pilot chain that had its start, or else the next one that had any."""
    return np.ceil(np.arange(chains) * size / chains).astype(int) % size
