"""`Chain`: a run that is tuned once, and that the caller advances."""

import threading
import weakref
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from sgmc._core.errors import warn
from sgmc._core.minibatch import Minibatch
from sgmc._core.validation import Array, whole
from sgmc._engine.plan import Checkpoint, State
from sgmc._engine.sinks import Draws
from sgmc._results.result import Result
from sgmc._results.trace import Trace, conclude, trace_of
from sgmc._run.arguments import check_init, new_run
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
    copied Chain goes on exactly where the original was.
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
        self._open(
            new_run(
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
        )
        self._count = 0
        self._last: Array | None = None
        self._advance(0)
        self.settings = {k: v for k, v in self._run.settings.items() if k != "draws"}
        for message in self._run.warnings:
            warn(message)

    def _open(self, run: Run) -> None:
        """Make the parts that belong to this object and process alone."""
        with ExitStack() as resources:
            self._run, self._backend = prepare(run, resources)
            weakref.finalize(self, resources.pop_all().close)
        self._lock, self._convert = threading.Lock(), run.density.converter()

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_backend", "_lock", "_convert")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open(self._run)

    @property
    def _checkpoint(self) -> Checkpoint:
        assert self._run.checkpoint
        return self._run.checkpoint

    def advance(self, draws: int = 1) -> Array:
        """The next draws, unchecked, as a new array shaped (chains, draws, dim).

        Any exception from the run, Ctrl-C included, carries the draws that this call had made as
        `.trace`. The next call goes on after them.
        """
        return self._advance(whole("draws", draws, 0))[0].values

    def sample(self, draws: int = 1000) -> Trace:
        """The next draws as a Trace, which is diagnosed unless `check` was False."""
        trace = self._trace(*self._advance(whole("draws", draws)))
        return conclude(trace, None, self._run.check)

    @property
    def count(self) -> int:
        """How many draws each chain has made."""
        return self._count

    @property
    def position(self) -> Array:
        """Where the chains are, shaped (chains, dim). To move them, assign what `init` takes."""
        if self._last is None:
            points, metric = self._checkpoint.state.position, self._run.plan.metric
            # With replicas, the first is the one that samples the target.
            points = points.reshape(len(points), -1, self._run.density.dim)[:, :1]
            points = np.array(metric.to_target(points) if metric else points, self._backend.dtype)
            if self._convert:
                self._convert(points)
            self._last = points[:, 0]
        # Writing to it would move no chain.
        self._last.flags.writeable = False
        return self._last

    @position.setter
    def position(self, value: Any) -> None:
        chains, dim = self._run.chains, self._run.density.dim
        if value is None:
            raise TypeError("position must be one point, or one for each chain, not None.")
        points = check_init(self._run.density, value, chains, "position")
        new = State.at(self._run.plan, np.broadcast_to(points, (chains, dim)), self._backend.dtype)
        self._acquire()
        try:
            state, iteration = self._checkpoint
            moved = state.position.copy()
            moved.reshape(chains, -1, dim)[:, 0] = new.position.reshape(chains, -1, dim)[:, 0]
            # After an error the checkpoint may lie before the last draw.
            iteration = max(iteration, self._run.iterations(self._count))
            checkpoint = Checkpoint(state._replace(position=moved), iteration)
            self._run = replace(self._run, checkpoint=checkpoint)
            self._last = None
        finally:
            self._lock.release()

    def _acquire(self) -> None:
        if not self._lock.acquire(blocking=False):
            raise RuntimeError(
                "This Chain is being advanced already, by another thread or through a C handle."
            )

    def _advance(self, n: int) -> tuple[Draws, Checkpoint]:
        """The next n draws, and the checkpoint from which they began."""

        def sink(run: Run) -> Draws:
            return Draws(
                run.chains, n, run.density.dim, self._backend.dtype, self._convert, self._count
            )

        self._acquire()
        try:
            start = self._checkpoint
            self._run, kept, error = execute(self._run, sink, backend=self._backend)
            self._count += kept.count
            if kept.count:
                self._last = kept.values[:, -1].copy()
        finally:
            self._lock.release()
        if error:
            vars(error)["trace"] = self._trace(kept, start)
            raise error
        return kept, start

    def _trace(self, kept: Draws, start: Checkpoint) -> Trace:
        """That of a run whose warm-up was all that came before these draws."""
        run, (state, iteration) = self._run, self._checkpoint
        settings = run.settings | {"draws": kept.capacity}
        settings["warmup"] += kept.earlier * settings["thin"]
        run = replace(run, draws=kept.capacity, settings=settings)
        if kept.earlier:
            state = state._replace(tallies=state.tallies - start.state.tallies)
            run = replace(
                run,
                warmup_iterations=run.iterations(kept.earlier),
                checkpoint=Checkpoint(state, iteration),
            )
        return trace_of(Result(run, kept.values, kept.statistic))
