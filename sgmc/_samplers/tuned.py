"""What tuning hands back."""

from typing import NamedTuple

from sgmc._core.validation import Array
from sgmc._engine.plan import Plan

from .base import Single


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
