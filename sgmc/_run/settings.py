"""A trace's `settings`: all that a run uses, and which of it was chosen."""

from typing import Any

from sgmc._samplers.base import ReplicaExchange, SubsampledMH
from sgmc._samplers.tuned import Tuned

from .run import Run

CHOSEN_IF_NONE = ("warmup", "seed", "dtype", "threads", "draws")
PASSED_ON = ("draws", "warmup", "thin", "chains", "seed", "backend", "dtype", "threads")


def report(run: Run, tuned: Tuned) -> dict[str, Any]:
    """`warmup`, `dtype` and `threads` are as the caller gave them."""
    plan, own, asked = tuned.plan, vars(tuned.sampler), run.sampler
    name = type(tuned.sampler).__name__
    fitted = plan.metric.kind if plan.metric and own.get("mass") is None else None
    batches = None if isinstance(tuned.sampler, SubsampledMH) else plan.batches
    settings = {
        "sampler": name,
        **own,
        "jitter": plan.dynamics.jitter,
        "preconditioner": plan.dynamics.rmsprop or fitted or None,
        "minibatch": batches and batches.described(),
        "steps_per_draw": tuned.stride,
        # Exploring at temperature 0 undoes what a Metropolis test would ensure.
        "exact": plan.dynamics.metropolis and not plan.keeping(0, 1).exploring,
    }
    if asked is None or isinstance(asked, ReplicaExchange):
        settings.update(modes=plan.mode_count)
    stated = {"sampler": asked, "minibatch": run.minibatch}
    if isinstance(asked, ReplicaExchange):
        settings.update(sampler="ReplicaExchange", replicas=name)
        settings.update(temperatures=tuned.temperatures, swap_every=plan.swap_every)
        stated.update(vars(asked), sampler=asked, replicas=asked.sampler)
        asked = asked.sampler
    stated.update(vars(asked) if asked else {})
    stated.update(steps_per_draw=1 if tuned.stride == 1 else None, exact=True)
    given = vars(run)
    chosen = [n for n, value in settings.items() if value is not None and stated.get(n) is None]
    chosen += [n for n in CHOSEN_IF_NONE if given[n] is None or n in run.chosen]
    return {**settings, "chosen": tuple(chosen), **{n: given[n] for n in PASSED_ON}}
