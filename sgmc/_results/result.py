"""What stands behind a trace: its run, and fresh gradients at a small share of that run's cost."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sgmc._adapt.abilities import HasControlVariate
from sgmc._adapt.batches import with_table
from sgmc._core import streams
from sgmc._core.density import Density
from sgmc._core.minibatch import Batches
from sgmc._core.validation import Array
from sgmc._data.chunked import Chunked
from sgmc._engine.backends import Backend
from sgmc._engine.plan import Plan
from sgmc._run.absent import Absent
from sgmc._run.run import Run
from sgmc._samplers.base import SAMPLERS, Sampler

if TYPE_CHECKING:
    from sgmc._store.identity import Identity


@dataclass(frozen=True, eq=False)
class Result:
    """`shape` is that of all the run's draws, of which a sliced trace holds only some.

    The trace's draw k ends iteration warmup + (k + 1) thin. `identity` tells the run's target from
    others, if that has been recorded.
    """

    run: Run
    shape: tuple[int, ...]
    folder: os.PathLike[str] | None
    warmup: int
    thin: int
    identity: "Identity | None" = None

    @property
    def density(self) -> Density:
        return self.run.density

    @property
    def sampler_class(self) -> type[Sampler]:
        """That of the sampler whose draws were kept. A model's own sampler has no remedies."""
        settings = self.run.settings
        return SAMPLERS.get(settings.get("replicas", settings["sampler"]), Sampler)

    @property
    def iterations(self) -> int:
        """Of all chains together."""
        chains, draws, _ = self.shape
        return chains * (self.run.warmup_iterations + draws * self.run.thin_iterations)

    @cached_property
    def plan(self) -> Plan:
        """With any table of weighted rows, where there is a target to make it from."""
        batches = self.run.plan.batches
        if isinstance(self.density, Absent) or not (batches and batches.lacks_table):
            return self.run.plan
        with self.opened() as backend:
            return with_table(self.run.plan, backend)

    def estimates(self, x: Array, plan: Plan, first_index: int = 0) -> Array:
        """At free points of any leading shape, in the plan's metric, on a key of their own."""
        flat = x.reshape(-1, self.density.dim)
        points = plan.metric.from_target(flat) if plan.metric else flat
        plan = replace(plan, key=streams.derive(plan.key, 0))
        with self.opened() as backend:
            return backend.gradients(plan, points, first_index).reshape(x.shape).astype(float)

    def log_density(self, x: Array) -> Array:
        with self.opened() as backend:
            return backend.density.log_density(x.reshape(-1, self.density.dim))

    @contextmanager
    def opened(self) -> Iterator[Backend]:
        backend = self.run.open_backend()
        with backend, np.errstate(all="ignore"):
            yield backend

    def affordable_points(self) -> int:
        evaluations = self.iterations * self.plan.dynamics.n_steps
        return int(min(np.clip(evaluations // 4, 2000, 40_000), max(400, 4e6 / self.density.dim)))

    def gradients(self, x: Array) -> Array:
        """Unbiased gradients with little noise, in the free coordinates."""
        model, batches, points = self.density, self.plan.batches, x[..., 0].size
        if batches:
            if points * model.work(None) < 1e8:
                batches = None
            elif batches.alias is None or batches.expansion is None:
                # A control variate at the draws' own mean needs no mode. The batches go through
                # all the rows four times, so that rare rows are included.
                with self.opened() as backend:
                    density, expansion = backend.density, None
                    if isinstance(density, HasControlVariate):
                        expansion = density.control_variate(x.mean(axis=(0, 1)))
                size = min(batches.n_rows, max(256, batches.size, 4 * batches.n_rows // points))
                if any(isinstance(array, Chunked) for array in model.row_arrays()):
                    # Scattered rows of a file are dear, so take no more than the run itself did.
                    used = self.iterations * self.plan.dynamics.n_steps * batches.size
                    size = min(size, max(batches.size, max(used, 2**20) // points))
                batches = Batches(size, "shuffle", batches.n_rows, None, expansion)
        return self.estimates(x, replace(self.plan, batches=batches, metric=None))
