"""The caller's arguments, checked, and the course that tuning makes of them."""

import os
from typing import Any, NamedTuple

import numpy as np

from .. import streams
from ..backends import BACKENDS, Backend
from ..minibatch import Minibatch, check_minibatch
from ..plan import Plan
from ..running.draws import Checkpoint
from ..samplers import Sampler
from ..targets.base import BaseTarget
from ..validation import Array, one_of, whole
from .planning import make_plan


class Course(NamedTuple):
    """A plan, with which of its iterations are kept, and what to tell the caller of it."""

    request: "Request"
    plan: Plan
    warmup: int  # iterations
    thin: int  # iterations
    settings: dict[str, Any]
    warnings: tuple[str, ...]

    def iterations(self, draws: int) -> int:
        """How many it takes to make this many draws."""
        return self.plan.keeping(self.warmup, self.thin).iteration(draws - 1) + 1

    def engine(self, target: BaseTarget) -> Backend:
        """The backend as tuning left it."""
        return self.request._replace(dtype=self.settings["dtype"]).engine(target)


class Request(NamedTuple):
    """The arguments of `sample` that decide the draws. `init` is in free coordinates.

    `chosen` names those of `draws` and `seed` that were left as None, and are filled in here.
    """

    sampler: Sampler | None
    draws: int
    warmup: int | None
    thin: int
    chains: int
    init: Array | None
    minibatch: Minibatch | int | None
    seed: int
    backend: str
    dtype: str | None
    threads: int | None
    check: bool
    chosen: tuple[str, ...]

    @classmethod
    def checked(
        cls,
        target: BaseTarget,
        sampler: Sampler | None,
        *,
        draws: int | None,
        warmup: int | None,
        thin: int,
        chains: int,
        init: Any,
        minibatch: int | Minibatch | None,
        seed: Any,
        backend: str,
        dtype: Any,
        threads: int | None,
        check: bool,
    ) -> "Request":
        if sampler is not None and not isinstance(sampler, Sampler):
            raise TypeError(f"sampler must be a sampler such as sgmc.SGLD(), not {sampler!r}.")
        chosen = ("seed",) * (seed is None)
        if draws is None:
            draws = getattr(target, "_default_draws", 1000)
            chosen += ("draws",) * (draws != 1000)
        draws, thin, chains = whole("draws", draws), whole("thin", thin), whole("chains", chains)
        one_of("backend", backend, BACKENDS)
        if dtype is not None:
            dtype = np.dtype(dtype).name
            one_of("dtype", dtype, ("float64", "float32"))
        return cls(
            sampler,
            draws,
            None if warmup is None else whole("warmup", warmup, 0),
            thin,
            chains,
            _check_init(target, init, chains),
            check_minibatch(minibatch, target.n_rows),
            streams.resolve_seed(seed),
            backend,
            dtype,
            None if threads is None else whole("threads", threads),
            bool(check),
            chosen,
        )

    def precision(self, target: BaseTarget) -> type:
        """The dtype that tuning begins with."""
        return target._dtype if self.dtype is None else np.dtype(self.dtype).type

    def engine(self, target: BaseTarget) -> Backend:
        return BACKENDS[self.backend](target, self.precision(target), self.threads or cores())

    def tune(self, engine: Backend) -> tuple[Course, Checkpoint]:
        """Fill in the blanks, and place the chains. This may widen the engine's dtype."""
        key, may_widen = streams.key_from(self.seed), self.dtype is None
        sampler, minibatch, init = self.sampler, self.minibatch, self.init
        tuned = make_plan(engine, sampler, minibatch, init, self.chains, key, self.check, may_widen)
        warmup, start = self.warmup, tuned.start
        if warmup is None:
            warmup = tuned.default_warmup(self.draws * self.thin)
        elif warmup == 0 and init is not None:
            start = np.broadcast_to(init, start.shape)
        given = {
            name: None if name in self.chosen else getattr(self, name)
            for name in ("warmup", "seed", "dtype", "threads", "draws")
        }
        settings = tuned.settings(sampler, minibatch, given)
        settings.update(draws=self.draws, warmup=warmup, thin=self.thin, chains=self.chains)
        settings.update(seed=self.seed, backend=self.backend)
        settings.update(dtype=engine.dtype.__name__, threads=engine.threads)
        course = Course(
            self,
            tuned.plan,
            warmup * tuned.stride,
            self.thin * tuned.stride,
            settings,
            tuned.warnings,
        )
        return course, Checkpoint.at(tuned.plan, start, engine.dtype)


def _check_init(target: BaseTarget, init: Any, chains: int, name: str = "init") -> Array | None:
    if init is None:
        return None
    init = target._joined(init, name)
    shape = np.shape(init)
    if not shape:
        init = np.full(target.dim, init)
    elif target.dim == 1 and shape == (chains,):
        init = np.reshape(init, (chains, 1))
    elif shape not in ((target.dim,), (1, target.dim), (chains, target.dim)):
        raise ValueError(
            f"{name} has shape {shape}. Give one point, shaped {(target.dim,)}, or one for each "
            f"chain, shaped {(chains, target.dim)}."
        )
    return target._free_points(init, name)[0]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
