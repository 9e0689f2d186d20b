"""`Chain`: a run that is tuned once, and that the caller advances."""

import threading
import weakref
from typing import Any

import numpy as np

from sgmc._core.errors import warn
from sgmc._core.minibatch import Minibatch
from sgmc._core.validation import Array, whole
from sgmc._engine import driver
from sgmc._engine.backends import Backend
from sgmc._engine.plan import Checkpoint, State
from sgmc._engine.sinks import Draws
from sgmc._results.trace import Trace
from sgmc._run.run import Request, check_init
from sgmc._run.tuning import tune
from sgmc._samplers.base import Sampler

from .c_target import check_target
from .execute import conclude, make_trace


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
        self._target = target = check_target(target)
        self._request = request = Request.checked(target, locals())
        self._attach(request.engine(target))
        self._course, self._checkpoint = tune(self._engine, request)
        self._count = 0
        self._last: Array | None = None
        self._run(0)
        self.settings = {k: v for k, v in self._course.settings.items() if k != "draws"}
        for message in self._course.warnings:
            warn(message)

    def _attach(self, engine: Backend) -> None:
        """Make the parts that belong to this object and process alone."""
        self._engine, self._lock = engine, threading.Lock()
        self._convert = self._target.converter()
        weakref.finalize(self, engine.__exit__, None, None, None)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_engine", "_lock", "_convert")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._attach(self._course.engine(self._target))

    def advance(self, draws: int = 1) -> Array:
        """The next draws, unchecked, as a new array shaped (chains, draws, dim).

        Any exception from the run, Ctrl-C included, carries the draws that this call had made as
        `.trace`. The next call goes on after them.
        """
        return self._run(whole("draws", draws, 0))[0].values

    def sample(self, draws: int = 1000) -> Trace:
        """The next draws as a Trace, which is diagnosed unless `check` was False."""
        trace = self._trace(*self._run(whole("draws", draws)))
        return conclude(trace, None, self._request.check)

    @property
    def count(self) -> int:
        """How many draws each chain has made."""
        return self._count

    @property
    def position(self) -> Array:
        """Where the chains are, shaped (chains, dim). To move them, assign what `init` takes."""
        if self._last is None:
            points, metric = self._checkpoint.state.position, self._course.plan.metric
            # With replicas, the first is the one that samples the target.
            points = points.reshape(len(points), -1, self._target.dim)[:, :1]
            points = np.array(metric.to_target(points) if metric else points, self._engine.dtype)
            if self._convert:
                self._convert(points)
            self._last = points[:, 0]
        # Writing to it would move no chain.
        self._last.flags.writeable = False
        return self._last

    @position.setter
    def position(self, value: Any) -> None:
        chains, dim = self._request.chains, self._target.dim
        points = check_init(self._target, value, chains, "position")
        if points is None:
            raise TypeError("position must be one point, or one for each chain, not None.")
        new = State.at(
            self._course.plan, np.broadcast_to(points, (chains, dim)), self._engine.dtype
        )
        self._acquire()
        try:
            state, iteration = self._checkpoint
            moved = state.position.copy()
            moved.reshape(chains, -1, dim)[:, 0] = new.position.reshape(chains, -1, dim)[:, 0]
            # After an error the checkpoint may lie before the last draw.
            iteration = max(iteration, self._course.iterations(self._count))
            self._checkpoint = Checkpoint(state._replace(position=moved), iteration)
            self._last = None
        finally:
            self._lock.release()

    def _acquire(self) -> None:
        if not self._lock.acquire(blocking=False):
            raise RuntimeError(
                "This Chain is being advanced already, by another thread or through a C handle."
            )

    def _run(self, n: int) -> tuple[Draws, Checkpoint]:
        """The next n draws, and the checkpoint from which they began."""
        engine, course, chains = self._engine, self._course, self._request.chains
        self._acquire()
        try:
            start = self._checkpoint
            kept = Draws(chains, n, self._target.dim, engine.dtype, self._convert, self._count)
            run = driver.run(engine, course.plan, start, kept, course.warmup, course.thin)
            self._checkpoint, self._count = run.checkpoint, self._count + kept.count
            if kept.count:
                self._last = kept.values[:, -1].copy()
        finally:
            self._lock.release()
        if run.error:
            vars(run.error)["trace"] = self._trace(kept, start)
            raise run.error
        return kept, start

    def _trace(self, kept: Draws, start: Checkpoint) -> Trace:
        """That of a run whose warm-up was all that came before these draws."""
        course, (state, iteration) = self._course, self._checkpoint
        settings = {**course.settings, "draws": kept.capacity}
        settings["warmup"] += kept.earlier * settings["thin"]
        course = course._replace(settings=settings)
        if kept.earlier:
            course = course._replace(warmup=course.iterations(kept.earlier))
            state = state._replace(tallies=state.tallies - start.state.tallies)
            kept.earlier = 0
        return make_trace(self._target, course, kept, Checkpoint(state, iteration))
