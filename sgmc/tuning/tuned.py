"""What tuning hands back, and how it is reported."""

from typing import Any, NamedTuple

from ..minibatch import Minibatch
from ..plan import Plan
from ..samplers import ReplicaExchange, Sampler, Single, SubsampledMH
from ..validation import Array


class Tuned(NamedTuple):
    """`sampler` has its blanks filled in. A draw takes `stride` iterations before any thinning.

    `warmup` is in strides, and is None where tuning has not brought the chains in.
    """

    plan: Plan
    sampler: Single
    start: Array
    stride: int = 1
    warmup: int | None = None
    warnings: tuple[str, ...] = ()
    temperatures: tuple[float, ...] = ()  # of replica exchange

    def default_warmup(self, iterations: int) -> int:
        if self.warmup is None:
            return min(iterations, max(1000, iterations // 10))
        return self.warmup

    def settings(
        self, asked: Sampler | None, minibatch: Minibatch | int | None, given: dict[str, Any]
    ) -> dict[str, Any]:
        """`given` holds the caller's other arguments that may be left as None."""
        plan, own = self.plan, vars(self.sampler)
        name, fitted = type(self.sampler).__name__, plan.basis and own.get("mass") is None
        settings = {
            "sampler": name,
            **own,
            "jitter": plan.dynamics.jitter,
            "preconditioner": plan.dynamics.rmsprop
            or (fitted and plan.basis and plan.basis.kind)
            or None,
            "minibatch": plan.batches and plan.batches.described(),
            "steps_per_draw": self.stride,
            # Exploring at temperature 0 undoes what a Metropolis test would ensure.
            "exact": plan.dynamics.metropolis and not plan.keeping(0, 1).exploring,
        }
        if isinstance(self.sampler, SubsampledMH):
            settings["minibatch"] = None
        stated = {"sampler": asked, "minibatch": minibatch, **given}
        if isinstance(asked, ReplicaExchange):
            settings.update(sampler="ReplicaExchange", replicas=name)
            settings.update(temperatures=self.temperatures, swap_every=plan.swap_every)
            stated.update(vars(asked), sampler=asked, replicas=asked.sampler)
            asked = asked.sampler
        stated.update(vars(asked) if asked else {})
        stated.update(steps_per_draw=1 if self.stride == 1 else None, exact=True)
        used = [name for name, value in settings.items() if value is not None] + list(given)
        chosen = [name for name in used if stated.get(name) is None]
        return {**settings, "chosen": tuple(chosen)}
