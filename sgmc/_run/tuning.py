"""From the caller's settings to a plan: as they stand, or by way of a pilot run."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from sgmc._adapt.batches import prepare_batches
from sgmc._adapt.mode import find_mode, fit_for_tuning
from sgmc._adapt.pilot import Pilot
from sgmc._core import streams
from sgmc._core.blas import one_blas_thread
from sgmc._core.metric import Metric
from sgmc._core.minibatch import Batches, Minibatch, needs_mode
from sgmc._core.schedules import value_at
from sgmc._core.validation import Array
from sgmc._engine.backends import Backend
from sgmc._engine.dynamics import Subsampled
from sgmc._engine.plan import Checkpoint, Plan, State
from sgmc._models.glm.density import GLMDensity
from sgmc._models.glm.mode_checks import hazards, too_coarse
from sgmc._models.glm.robust_modes import rescue
from sgmc._models.lda.density import LDADensity
from sgmc._models.lda.warm_up import tune_topics
from sgmc._models.mlp.density import MLPDensity
from sgmc._models.mlp.warm_up import tune_network
from sgmc._samplers import replica_exchange, subsampled_mh
from sgmc._samplers.automatic import choose
from sgmc._samplers.base import HMC, SGFS, SGHMC, ByGradient, ReplicaExchange, Single, SubsampledMH
from sgmc._samplers.mode_jumps import choose_and_join
from sgmc._samplers.refusals import check_exchange, check_together, plain_scheme
from sgmc._samplers.stated import dynamics_of, is_complete, limit_in, mass_metric
from sgmc._samplers.tuned import Tuned

from .run import Run
from .settings import report

# Targets that have no single mode to tune at. A tuner that returns None leaves the work to a pilot.
OWN_TUNERS: dict[type, Callable[..., Tuned | None]] = {
    LDADensity: tune_topics,
    MLPDensity: tune_network,
}


@np.errstate(all="ignore")
def tune(run: Run, backend: Backend) -> Run:
    """Fill in the blanks, and place the chains. This may widen the backend's dtype."""
    tuned = _plan(backend, run)
    warmup, start, stride = run.warmup, tuned.start, tuned.stride
    if warmup is None:
        warmup = tuned.default_warmup(run.draws * run.thin)
    elif warmup == 0 and run.init is not None:
        start = np.broadcast_to(run.init, start.shape)
    settings = report(run, tuned)
    settings.update(warmup=warmup, dtype=backend.dtype.__name__, threads=backend.threads)
    return replace(
        run,
        tuned_plan=tuned.plan,
        warmup_iterations=warmup * stride,
        thin_iterations=run.thin * stride,
        settings=settings,
        warnings=tuned.warnings,
        checkpoint=Checkpoint(State.at(tuned.plan, start, backend.dtype)),
    )


def _plan(backend: Backend, run: Run) -> Tuned:
    """By the target's own tuner, as the caller stated it, or by way of a pilot run."""
    target, sampler, minibatch = backend.density, run.sampler, run.minibatch
    key, init, exchange = streams.key_from(run.seed), run.init, None
    if isinstance(sampler, ReplicaExchange):
        exchange, sampler = sampler, sampler.sampler or (SGHMC() if minibatch else HMC())
        check_exchange(target, minibatch)
    for kind, tuner in OWN_TUNERS.items():
        arguments = backend, sampler, minibatch, init, run.chains, key
        if isinstance(target, kind) and (tuned := tuner(*arguments)):
            return replica_exchange.copied_ladder(tuned, exchange)
    check_together(target, sampler, minibatch)
    if isinstance(sampler, SubsampledMH):
        backend.dtype = np.float64 if run.dtype is None else backend.dtype
        subsampled_mh.check(backend, minibatch)
    points = target.start()[None] if init is None else init
    start = points.repeat(run.chains // len(points), axis=0)
    target.check_start(points if init is None else start, run.check)
    T = 1.0 if sampler is None else value_at("temperature", sampler.temperature)
    hottest = T * replica_exchange.temperatures_for(exchange, target.dim)[-1] if exchange else T
    limit = target.limit() * max(1, hottest) + 10 * np.abs(points).max(axis=0)
    if sampler and sampler.step_size is not None and isinstance(minibatch, int):
        minibatch = Minibatch(minibatch, plain_scheme(sampler))
    if not (sampler and is_complete(sampler)):
        run = replace(run, minibatch=minibatch)
        with one_blas_thread():
            return _piloted(backend, run, sampler, exchange, start, limit, key)

    assert not isinstance(minibatch, int)
    metric, inverse_mass = mass_metric(getattr(sampler, "mass", None), target.dim)
    batches = _stated_batches(backend, minibatch, run.check and T > 0)
    plan = Plan(dynamics_of(sampler, inverse_mass), key, limit_in(metric, limit), batches, metric)
    return replica_exchange.copied_ladder(Tuned(plan, sampler, start), exchange)


def _piloted(
    backend: Backend,
    run: Run,
    sampler: Single | None,
    exchange: ReplicaExchange | None,
    start: Array,
    limit: Array,
    key: int,
) -> Tuned:
    target, minibatch, init, chains = backend.density, run.minibatch, run.init, len(start)
    metric, inverse_mass = mass_metric(getattr(sampler, "mass", None), target.dim)
    fit = fit_for_tuning(target, backend.map, minibatch, init)
    if run.dtype is None and too_coarse(target, fit, backend.dtype):
        backend.dtype = np.float64
    stated = backend.dtype if run.dtype else None
    warnings = hazards(target, fit, stated) if run.check else []
    # Schedules and temperature 0 are tuned for as temperature 1.
    T = 1.0 if sampler is None or callable(sampler.temperature) else sampler.temperature or 1.0
    size = np.clip(chains, 4, 16)
    spaced = np.arange(size) * chains // size
    trial = np.tile(fit.metric.centre, (size, 1)) if fit else start[spaced]
    pilot = Pilot(backend, key, trial, limit + target.reach(), T, fit)
    if fit or init is None:
        pilot.scatter(0.5)
    frame = metric
    # A step or a noise variance is stated in the caller's coordinates, so those are kept.
    known_noise = isinstance(sampler, SGHMC) and sampler.noise_variance
    if metric is None and (_is_textbook(sampler) or known_noise):
        frame = Metric.scaled(np.zeros(target.dim), np.ones(target.dim))
    if sampler is None and minibatch is None:
        tuned = choose_and_join(pilot, np.unique(start, axis=0), init is not None, key)
    else:
        tuned = choose(pilot, sampler, minibatch, (frame, inverse_mass) if frame else None, key)
    if exchange and isinstance(sampler, ByGradient) and sampler.step_size is None:
        tuned = replica_exchange.tuned_ladder(
            pilot, tuned, sampler, exchange, np.unique(start, axis=0)
        )
    else:
        tuned = replica_exchange.copied_ladder(tuned, exchange)
    # A fit warns of other modes, which jumps have then joined.
    if fit and run.check and not (tuned.plan.mode_count and fit.all_rivals):
        warnings += fit.warnings
    tuned = tuned._replace(warnings=(*warnings, *tuned.warnings))

    dynamics = tuned.plan.dynamics
    if _is_textbook(sampler):
        plan = replace(tuned.plan, metric=metric, limit=limit_in(metric, limit))
        return tuned._replace(plan=plan, start=start)
    if init is not None and (fit or chains > size) and not callable(dynamics.step_size):
        # No pilot chain has carried these chains on from where the caller put them.
        if isinstance(dynamics, Subsampled):
            start = subsampled_mh.ease_in(pilot, start)
        else:
            settled = pilot.position
            start = pilot.ease_in(dynamics, start, tuned.stride)
            if fit and isinstance(target, GLMDensity) and target.family.name == "student_t":
                start = rescue(target, start, settled, T)
    else:
        # The inverse of `spaced`, so a chain goes on from the pilot chain that had its start.
        start = pilot.position[-(-np.arange(chains) * size // chains) % size]
    return tuned._replace(start=start, warmup=100)


def _is_textbook(sampler: Single | None) -> bool:
    """Whether it has a step size, and an update that needs no metric fitted to the target."""
    fitted = isinstance(sampler, SGFS | SubsampledMH)
    return sampler is not None and sampler.step_size is not None and not fitted


def _stated_batches(backend: Backend, minibatch: Minibatch | None, check: bool) -> Batches | None:
    model = backend.density
    # Looking for the mode is also what shows whether a flat prior leaves a posterior.
    flat = isinstance(model, GLMDensity) and model.prior.is_flat
    search = needs_mode(minibatch) or (check and flat)
    with one_blas_thread() if search else nullcontext():
        fit = find_mode(model, backend.map) if search else None
        return prepare_batches(model, minibatch, fit, backend.map) if minibatch else None
