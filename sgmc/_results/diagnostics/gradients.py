"""Fresh gradients at a finished run's draws, at a cost that stays a fraction of the run's."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sgmc._adapt.curvature import first_order
from sgmc._adapt.row_table import with_table
from sgmc._core import streams
from sgmc._core.density import Density
from sgmc._core.minibatch import Batches
from sgmc._core.validation import Array
from sgmc._data.chunked import Chunked
from sgmc._engine.backends import Backend, Opener
from sgmc._engine.plan import Plan
from sgmc._run.absent import Absent

if TYPE_CHECKING:
    from sgmc._store.identity import Identity


@dataclass(frozen=True, eq=False)
class Origin:
    """What made a trace."""

    target: Density
    kept_plan: Plan  # which has no table of weighted rows if the run was stored or pickled
    backend: Opener
    dtype: type
    threads: int
    iterations: int  # of all chains together
    warmup: int  # iterations
    thin: int  # iterations
    # What tells the target from others, if that has been recorded.
    known: "Identity | None" = None

    @cached_property
    def plan(self) -> Plan:
        """With any table of weighted rows, where there is a target to make it from."""
        batches = self.kept_plan.batches
        if isinstance(self.target, Absent) or not (batches and batches.lacks_table):
            return self.kept_plan
        with self._opened() as backend:
            return with_table(self.kept_plan, backend)

    def estimates(self, x: Array, plan: Plan, first_index: int = 0) -> Array:
        """At free points of any leading shape, in the plan's metric, on a key of their own."""
        flat = x.reshape(-1, self.target.dim)
        points = plan.metric.from_target(flat) if plan.metric else flat
        plan = replace(plan, key=streams.derive(plan.key, 0))
        with self._opened() as backend:
            return backend.gradients(plan, points, first_index).reshape(x.shape).astype(float)

    def log_density(self, x: Array) -> Array:
        with self._opened() as backend:
            return backend.density.log_density(x.reshape(-1, self.target.dim))

    @contextmanager
    def _opened(self) -> Iterator[Backend]:
        backend = self.backend(self.target, self.dtype, self.threads)
        with backend, np.errstate(all="ignore"):
            yield backend

    def affordable_points(self) -> int:
        evaluations = self.iterations * self.plan.dynamics.n_steps
        return int(min(np.clip(evaluations // 4, 2000, 40_000), max(400, 4e6 / self.target.dim)))

    def gradients(self, x: Array) -> Array:
        """Unbiased gradients with little noise, in the free coordinates."""
        model, batches, points = self.target, self.plan.batches, x[..., 0].size
        if batches:
            if points * model.work(None) < 1e8:
                batches = None
            elif batches.alias is None or batches.expansion is None:
                # A control variate at the draws' own mean needs no mode. Going through all the
                # rows four times makes sure that even a rare one is heard.
                with self._opened() as backend:
                    expansion = first_order(backend.density, x.mean(axis=(0, 1)))
                size = min(batches.n_rows, max(256, batches.size, 4 * batches.n_rows // points))
                if any(isinstance(array, Chunked) for array in model.row_arrays()):
                    # Scattered rows of a file are dear, so take no more than the run itself did.
                    used = self.iterations * self.plan.dynamics.n_steps * batches.size
                    size = min(size, max(batches.size, max(used, 2**20) // points))
                batches = Batches(size, "shuffle", batches.n_rows, None, expansion)
        return self.estimates(x, replace(self.plan, batches=batches, metric=None))
