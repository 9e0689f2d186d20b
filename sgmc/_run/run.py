"""The caller's arguments, checked, and the course that tuning makes of them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from sgmc._core import streams
from sgmc._core.density import Density
from sgmc._core.minibatch import Minibatch, check_minibatch
from sgmc._core.validation import Array, finite_array, one_of, whole, whole_or_none
from sgmc._engine.backends import BACKENDS, Backend
from sgmc._engine.plan import Checkpoint, Plan
from sgmc._samplers.base import Sampler

from .limits import check_sizes, check_threads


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
    def checked(cls, target: Density, given: Mapping[str, Any]) -> "Request":
        """`given` holds the arguments by name, as the `locals()` of a way in do."""
        sampler, draws, dtype = given["sampler"], given.get("draws"), given["dtype"]
        if sampler is not None and not isinstance(sampler, Sampler):
            raise TypeError(f"sampler must be a sampler such as sgmc.SGLD(), not {sampler!r}.")
        chosen = ("seed",) * (given["seed"] is None)
        if draws is None:
            draws = getattr(target, "default_draws", 1000)
            chosen += ("draws",) * (draws != 1000)
        chains = whole("chains", given["chains"])
        one_of("backend", given["backend"], BACKENDS)
        request = cls(
            sampler,
            whole("draws", draws),
            whole_or_none("warmup", given["warmup"], 0),
            whole("thin", given["thin"]),
            chains,
            None,
            check_minibatch(given["minibatch"], target.n_rows),
            streams.resolve_seed(given["seed"]),
            given["backend"],
            None if dtype is None else _check_dtype(dtype),
            whole_or_none("threads", given["threads"]),
            bool(given["check"]),
            chosen,
        )
        check_sizes(target, request)
        return request._replace(init=check_init(target, given["init"], chains))

    def precision(self, target: Density) -> type:
        """The dtype that tuning begins with."""
        return target.dtype if self.dtype is None else np.dtype(self.dtype).type

    def engine(self, target: Density) -> Backend:
        return BACKENDS[self.backend](target, self.precision(target), self.threads or cores())


class Course(NamedTuple):
    """A plan, with which of its iterations are kept, and what to tell the caller of it."""

    request: Request
    plan: Plan
    warmup: int  # iterations
    thin: int  # iterations
    settings: dict[str, Any]
    warnings: tuple[str, ...]

    def iterations(self, draws: int) -> int:
        """How many it takes to make this many draws."""
        return self.plan.keeping(self.warmup, self.thin).iteration(draws - 1) + 1

    def engine(self, target: Density) -> Backend:
        """The backend as tuning left it."""
        return self.request._replace(dtype=self.settings["dtype"]).engine(target)

    def lengthened(self, made: int, more: int | None, threads: int | None) -> "Course":
        """For `more` draws after those `made`, or else for as many as were first asked for."""
        check_threads(threads, self.request.chains)
        request = self.request._replace(threads=threads or self.request.threads)
        draws = self.settings["draws"] if more is None else made + more
        settings = {**self.settings, "draws": draws, "threads": request.threads or cores()}
        return self._replace(request=request, settings=settings)


class Bookmark(NamedTuple):
    """Where a trace's run stopped."""

    course: Course
    checkpoint: Checkpoint | None
    shape: tuple[int, ...]  # of the draws
    folder: os.PathLike[str] | None


def _check_dtype(dtype: Any) -> str:
    with suppress(TypeError):
        dtype = np.dtype(dtype).name
    one_of("dtype", dtype, ("float64", "float32"))
    return dtype


def check_init(target: Density, init: Any, chains: int, name: str = "init") -> Array | None:
    if init is None:
        return None
    init = finite_array(name, target.joined(init, name))
    shape = init.shape
    if not shape:
        init = np.full(target.dim, init)
    elif target.dim == 1 and shape == (chains,):
        init = np.reshape(init, (chains, 1))
    elif shape not in ((target.dim,), (1, target.dim), (chains, target.dim)):
        raise ValueError(
            f"{name} has shape {shape}. Give one point, shaped {(target.dim,)}, or one for each "
            f"chain, shaped {(chains, target.dim)}."
        )
    return target.unconstrain(init, name)[0]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
