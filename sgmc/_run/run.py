"""The one record of a run, and what stands in for its target once it is stored or pickled."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NotRequired, TypedDict

import numpy as np

from sgmc._core import Array, Density, Minibatch
from sgmc._core.device import require_current
from sgmc._core.report import Report
from sgmc._core.streams import key_from
from sgmc._core.trees import Tree
from sgmc._data.chunked import any_chunked
from sgmc._engine import Backend, Checkpoint, Keeping, Plan
from sgmc._engine.backends.cpu import CpuBackend
from sgmc._engine.backends.numpy import NumpyBackend
from sgmc._engine.backends.out_of_core import OutOfCoreBackend
from sgmc._samplers.base import Sampler, Tuned


@dataclass(frozen=True, eq=False)
class Run:
    """The first fields are the arguments of `sample` that decide the draws, checked.

    `init` is unconstrained. `chosen` names those of `draws` and `seed` that were left as None. The
    fields with defaults are filled in by tuning, and `checkpoint` is where the chains go on from.
    """

    density: Density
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

    tuned_plan: Plan | None = None
    warmup_iterations: int = 0
    thin_iterations: int = 1
    settings: dict[str, Any] = field(default_factory=dict)  # as a trace reports them
    warnings: tuple[str, ...] = ()
    checkpoint: Checkpoint | None = None

    @property
    def plan(self) -> Plan:
        assert self.tuned_plan, "the run has not been tuned"
        return self.tuned_plan

    @property
    def precision(self) -> type:
        """The dtype that tuning settled on, or else the one that it begins with."""
        return np.dtype(self.settings.get("dtype") or self.dtype or self.density.dtype).type

    @property
    def keeping(self) -> Keeping:
        return self.plan.keeping(self.warmup_iterations, self.thin_iterations)

    @property
    def key(self) -> int:
        return key_from(self.seed)

    def iterations(self, draws: int) -> int:
        """How many it takes to make this many draws."""
        return self.keeping.iteration(draws - 1) + 1

    def open_backend(self, dtype: type | None = None) -> Backend:
        open_it = BACKENDS[self.backend]
        return open_it(self.density, dtype or self.precision, self.threads or cores())

    def at(self, checkpoint: Checkpoint) -> "Run":
        """`replace` would add a sixth to the time of a Chain's shortest advance."""
        run = object.__new__(Run)
        vars(run).update(vars(self), checkpoint=checkpoint)
        return run

    def with_draws(self, draws: int, threads: int | None) -> "Run":
        """The same run, to end after `draws` in all. `threads` stay as they were if None."""
        run = replace(self, draws=draws, threads=threads or self.threads)
        if self.checkpoint is None:
            return run
        settings = self.settings | {"draws": draws, "threads": run.threads or cores()}
        return replace(run, settings=settings)


class WarmsUp(Density):
    """A posterior that has no one mode to tune at, and so warms its own chains up."""

    def warm_up(self, run: Run, backend: Backend, sampler: Sampler | None) -> Tuned | None:
        """None leaves the sampler, which is that of the coldest replica, to be tuned as usual."""
        raise NotImplementedError


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cpu(density: Density, dtype: type, threads: int) -> Backend:
    is_chunked = any_chunked(density.row_arrays())
    return (OutOfCoreBackend if is_chunked else CpuBackend)(density, dtype, threads)


def _cuda(density: Density, dtype: type, threads: int) -> Backend:
    # It would add a sixth to the time that `import sgmc` takes.
    from sgmc._engine.backends.cuda.backend import CudaBackend

    require_current("The data", *density.row_arrays())
    return CudaBackend(density, dtype, threads)


BACKENDS: dict[str, Callable[[Density, type, int], Backend]] = {
    "cpu": _cpu,
    "cuda": _cuda,
    "numpy": NumpyBackend,
}


class Description(TypedDict):
    """What a trace shows of its target, besides the names. The stored format has these keys."""

    shapes: Iterable[tuple[str, tuple[int, ...]]]
    tree: NotRequired[Sequence[Any]]  # only if the parameters are nested
    axes: NotRequired[Iterable[tuple[str, str]]]  # only if any have labels
    report: NotRequired[Mapping[str, Any]]  # only if it has one
    description: Iterable[str]
    special: Iterable[str]
    warnings: Iterable[str]


def describe(target: Density) -> Description:
    known: Description = {
        "shapes": list((target.shapes or {}).items()),
        "description": target.describe(),
        "special": list(target.special),
        "warnings": list(target.warnings),
    }
    if target.tree:
        known["tree"] = target.tree.stored()
    if target.axes:
        known["axes"] = list(target.axes.items())
    if target.report:
        known["report"] = target.report.stored()
    return known


class Absent(Density):
    """It has names and a description, and no density.

    A pickled trace's has its `model`, with only the parts that predict.
    """

    def __init__(
        self, names: Sequence[str], known: Description, model: Density | None = None
    ) -> None:
        self.model_without_rows = model
        self.names = names  # type: ignore[assignment]  # an LDA's are made when asked for
        self.dim, self.shapes = len(names), dict(known["shapes"]) or None
        self.axes = dict(known.get("axes", ()))
        if "tree" in known:
            self.tree = Tree.from_stored(known["tree"])
            if self.tree.leaves != list(self.shapes or ()):
                raise ValueError("the tree does not fit the parameters")
        if "report" in known:
            self.report = Report.from_stored(known["report"])
        self._description = list(known["description"])
        self.special, self.warnings = tuple(known["special"]), tuple(known["warnings"])

    def describe(self) -> list[str]:
        return self._description
