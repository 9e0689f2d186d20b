"""`Chain`: a run that is tuned once, and that the caller advances."""

import threading
from contextlib import ExitStack, nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from sgmc._core import Array, Minibatch
from sgmc._core.device import cupy
from sgmc._core.errors import warn
from sgmc._core.validation import whole
from sgmc._engine import Checkpoint, Draws, State
from sgmc._results.ending import conclude
from sgmc._results.result import Result
from sgmc._results.trace import Trace, trace_of
from sgmc._run.arguments import check_init, new_run
from sgmc._run.reports import as_reported
from sgmc._run.run import Run
from sgmc._samplers.base import Sampler

from .c_target import check_target
from .execute import execute, prepare


class Chain:
    """Chains that go on when you say so, and keep none of their past.

        chain = sgmc.Chain(target, seed=0)
        draws = chain.advance(100)

    The arguments are those of `sample`. Making a Chain tunes it and warms it up, as `sample` does
    for its default number of draws. With the same arguments and warm-up, the draws have the same
    bits as those of `sample`, however the calls are split. `settings` is as on a Trace.

    Nothing is computed ahead, so the functions of a Target may change between calls. A pickled or
    copied Chain goes on exactly where the original was. With backend="cuda", a Chain stays on the
    GPU that was current when it was made.
    """

    def __init__(
        self,
        target: Any,
        sampler: Sampler | None = None,
        *,
        warmup: int | None = None,
        thin: int = 1,
        chains: int = 4,
        init: Any = None,
        minibatch: int | Minibatch | None = None,
        seed: Any = None,
        backend: str = "cpu",
        dtype: Any = None,
        threads: int | None = None,
        check: bool = True,
    ) -> None:
        run = new_run(
            check_target(target),
            sampler,
            draws=None,
            warmup=warmup,
            thin=thin,
            chains=chains,
            init=init,
            minibatch=minibatch,
            seed=seed,
            backend=backend,
            dtype=dtype,
            threads=threads,
            check=check,
        )
        self._live = LiveRun(run)
        self._live.advance(0)
        self.settings = {k: v for k, v in self._live.run.settings.items() if k != "draws"}
        for message in self._live.run.warnings:
            warn(message)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _live=copy(self._live))
        return twin

    def advance(self, draws: int = 1) -> Array:
        """The next draws, unchecked, as a new array shaped (chains, draws, dim).

        Any exception from the run, Ctrl-C included, carries the draws that this call had made as
        `.trace`. The next call goes on after them.
        """
        kept, _ = self._live.advance(whole("draws", draws, 0))
        return as_reported(self._live.run.density, kept.values)

    def sample(self, draws: int = 1000) -> Trace:
        """The next draws as a Trace, which is diagnosed unless `check` was False."""
        live = self._live
        trace = live.trace(*live.advance(whole("draws", draws)))
        with live.device:
            return conclude(trace, live.run.check)

    @property
    def count(self) -> int:
        """How many draws each chain has made."""
        return self._live.count

    @property
    def position(self) -> Array:
        """Where the chains are, shaped (chains, dim). To move them, assign what `init` takes."""
        position = as_reported(self._live.run.density, self._live.position())
        position.flags.writeable = False  # writing to it would move no chain
        return position

    @position.setter
    def position(self, value: Any) -> None:
        if value is None:
            raise TypeError("position must be one point, or one for each chain, not None.")
        run = self._live.run
        self._live.move(check_init(run.density, value, run.chains, "position"))


class LiveRun:
    """A tuned run with its backend open, for a Chain or a C handle to advance. `with` locks it.

    Each chain has made `count` draws. `last` is where they are, once that has been worked out.
    """

    def __init__(self, run: Run, count: int = 0, last: Array | None = None) -> None:
        with ExitStack() as resources:
            self.run, self.backend = prepare(run, resources)
            # The backend is never closed, but lets go of its threads and memory when it is
            # collected. Closing waits for the threads, which can deadlock the garbage collector.
            resources.pop_all()
        # The backend's arrays are there, whichever is current later, or in another thread.
        self.device = cupy().cuda.Device() if self.backend.reads_device_data else nullcontext()
        self.count, self.last = count, last
        self.lock, self.convert = threading.Lock(), run.density.converter()

    def __reduce__(self) -> tuple[Any, ...]:
        return LiveRun, (self.run, self.count, self.last)

    @property
    def checkpoint(self) -> Checkpoint:
        assert self.run.checkpoint
        return self.run.checkpoint

    def position(self) -> Array:
        if self.last is None:
            points, metric = self.checkpoint.state.position, self.run.plan.metric
            # With replicas, the first is the one that samples the target.
            points = points.reshape(len(points), -1, self.run.density.dim)[:, :1]
            points = np.array(metric.to_target(points) if metric else points, self.backend.dtype)
            if self.convert:
                self.convert(points)
            self.last = points[:, 0]
        return self.last

    def move(self, points: Array) -> None:
        chains, dim = self.run.chains, self.run.density.dim
        new = State.at(self.run.plan, np.broadcast_to(points, (chains, dim)), self.backend.dtype)
        with self:
            state, iteration = self.checkpoint
            moved = state.position.copy()
            moved.reshape(chains, -1, dim)[:, 0] = new.position.reshape(chains, -1, dim)[:, 0]
            # After an error the checkpoint may lie before the last draw.
            iteration = max(iteration, self.run.iterations(self.count))
            checkpoint = Checkpoint(state._replace(position=moved), iteration)
            self.run = self.run.at(checkpoint)
            self.last = None

    def __enter__(self) -> None:
        if not self.lock.acquire(blocking=False):
            raise RuntimeError(
                "This Chain is being advanced already, by another thread or through a C handle."
            )

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def advance(self, n: int) -> tuple[Draws, Checkpoint]:
        """The next n draws, and the checkpoint from which they began."""

        def sink(run: Run) -> Draws:
            dim, dtype = run.density.dim, self.backend.dtype
            return Draws(run.chains, n, dim, dtype, self.convert, earlier=self.count)

        with self, self.device:
            start = self.checkpoint
            self.run, kept, error = execute(self.run, sink, backend=self.backend)
            self.count += kept.count
            if kept.count:
                self.last = kept.values[:, -1].copy()
        if error:
            vars(error)["trace"] = self.trace(kept, start)
            raise error
        return kept, start

    def trace(self, kept: Draws, start: Checkpoint) -> Trace:
        """That of a run whose warm-up was all that came before these draws."""
        run, (state, iteration) = self.run, self.checkpoint
        settings = run.settings | {"draws": kept.capacity}
        settings["warmup"] += kept.earlier * settings["thin"]
        run = replace(run, draws=kept.capacity, settings=settings)
        if kept.earlier:
            state = state._replace(tallies=state.tallies - start.state.tallies)
            warmup, checkpoint = run.iterations(kept.earlier), Checkpoint(state, iteration)
            run = replace(run, warmup_iterations=warmup, checkpoint=checkpoint)
        return trace_of(Result(run, kept.values, kept.statistic))
