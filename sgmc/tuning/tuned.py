"""What tuning hands back, and how it is reported."""

from typing import Any, NamedTuple

from ..minibatch import Minibatch
from ..plan import Plan
from ..samplers import Sampler
from ..validation import Array


class Tuned(NamedTuple):
    """`sampler` has its blanks filled in. A draw takes `stride` iterations before any thinning.

    `warmup` is in strides, and is None where tuning has not brought the chains in.
    """

    plan: Plan
    sampler: Sampler
    start: Array
    stride: int = 1
    warmup: int | None = None
    warnings: tuple[str, ...] = ()

    def default_warmup(self, iterations: int) -> int:
        if self.warmup is None:
            return min(iterations, max(1000, iterations // 10))
        return self.warmup

    def settings(
        self, asked: Sampler | None, minibatch: Minibatch | int | None, given: dict[str, Any]
    ) -> dict[str, Any]:
        """`given` holds the caller's other arguments that may be left as None."""
        plan = self.plan
        preconditioned = plan.basis and getattr(self.sampler, "mass", None) is None
        settings = {
            "sampler": type(self.sampler).__name__,
            **vars(self.sampler),
            "jitter": getattr(plan.dynamics, "jitter", None),
            "preconditioner": plan.basis.kind if plan.basis and preconditioned else None,
            "minibatch": plan.batches and plan.batches.described(),
            "steps_per_draw": self.stride,
            "exact": plan.dynamics.metropolis,
        }
        stated = {"sampler": asked, "minibatch": minibatch, **(vars(asked) if asked else {})}
        stated.update(given, steps_per_draw=1 if self.stride == 1 else None, exact=True)
        used = [name for name, value in settings.items() if value is not None] + list(given)
        chosen = [name for name in used if stated.get(name) is None]
        return {**settings, "chosen": tuple(chosen)}
