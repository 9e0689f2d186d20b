"""Chains spread over the workers of an executor.

The state stays here. Each chunk goes out as one task for each slice of the chains, so a lost worker
costs one chunk. A worker keeps the density and plan between tasks, and asks if it lacks them.
"""

import os
import pickle
import sys
import threading
import time
import traceback
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import ExitStack, suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sgmc._core import Array, Density

from ..plan import Chunk, Outcome, Plan, State, Status
from . import Backend
from .out_of_core import OutOfCoreBackend

# Long beside a task's round trip, and short enough for a commit a second.
TASK_SECONDS = 0.5
MOST_LOSSES = 3
# A worker forgets the oldest of more runs than this, in case their ends were never announced.
MOST_HELD = 3


def spread(executor: object, local: Backend, plan: Plan, resources: ExitStack) -> Backend:
    """What runs the chains of `local` on the workers. `resources` will close it."""
    local = local.serving(plan)
    if isinstance(local, OutOfCoreBackend) and local.reads_here(plan):
        # Rows are read here once, and the workers get only those that they will use.
        local.carrier = partial(RemoteBackend, executor)
        local.chunk_seconds, local.most_coefficients = 1, RemoteBackend.most_coefficients
        return local
    return resources.enter_context(RemoteBackend(executor, local))


class Parcel:
    """What a worker needs once. It is no tuple or dataclass, so that Dask leaves it whole."""

    def __init__(self, density: Density, plan: Plan, kind: type[Backend], dtype: type) -> None:
        self.density, self.plan, self.kind, self.dtype = density, plan, kind, dtype


class PackedParcel(Parcel):
    """For executors that use plain pickle, which refuses lambdas and a notebook's functions.

    It arrives as bytes, since a fault in unpickling a task would break the caller's whole pool.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return bytes, (cloudpickle.dumps(Parcel(**vars(self))),)


class Task:
    def __init__(self, token: str, state: State, chunk: Chunk, rows: Array) -> None:
        self.token, self.state, self.chunk, self.rows = token, state, chunk, rows


class Reply(NamedTuple):
    outcome: Outcome
    state: State
    draws: Array
    seconds: float
    traceback: str  # of the outcome's error, which loses its own on the way


class RemoteBackend(Backend):
    most_coefficients = 2**18  # a chunk must be long enough to be worth its journey

    def __init__(self, executor: Any, local: Backend) -> None:
        super().__init__(local.density, local.dtype, 1)
        self._executor, self._local, self._token = executor, local, os.urandom(16).hex()
        self._is_dask = _is_dask(executor)
        self._submit = partial(executor.submit, pure=False) if self._is_dask else executor.submit
        self._parcel: Any = None
        self._busy, self._round_trip = 1.0, np.inf
        self._span, self._renewal = range(1), 1

    def work(self, plan: Plan) -> float:
        return self._local.work(plan)

    def growth(self, seconds: float) -> float:
        """Goes by the workers' own time, since a shorter chunk would travel no faster."""
        self._round_trip = min(self._round_trip, seconds - self._busy)
        growth = max(TASK_SECONDS, min(5 * self._round_trip, 10 * TASK_SECONDS)) / self._busy
        # A task that begins between two renewals must replay from the first of them.
        length = len(self._span)
        end = self._span.stop + max(1, int(growth * length))
        end += -end % self._renewal
        return (end - self._span.stop + 0.5) / length

    def advance(self, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        chains, self._span = len(state.position), range(chunk.first, chunk.end)
        self._renewal = plan.dynamics.renewal
        shares = min(self._workers(), chains)
        spans = [slice(*ends) for ends in pairwise(chains * k // shares for k in range(shares + 1))]
        tasks = []
        for span in spans:
            share = chunk._replace(first_chain=chunk.first_chain + span.start)
            tasks.append(Task(self._token, State(*(part[span] for part in state)), share, rows))
        replies = self._run(plan, tasks)
        self._busy = max(reply.seconds for reply in replies)
        outcomes = []
        for span, reply in zip(spans, replies, strict=True):
            for whole, part in zip(state, reply.state, strict=True):
                whole[span] = part
            draws[span, : reply.draws.shape[1]] = reply.draws
            if (error := reply.outcome.error) and not error.__traceback__:
                error.add_note(f"On the worker:\n{reply.traceback}")
            outcomes.append(reply.outcome._replace(chain=span.start + reply.outcome.chain))
        return min(outcomes, key=lambda outcome: outcome[:2])

    def _workers(self) -> int:
        if self._is_dask:
            return max(1, sum(self._executor.nthreads().values()))
        # The standard executors, and those modelled on them, tell it in no other way.
        return getattr(self._executor, "_max_workers", None) or self._local.threads

    def _run(self, plan: Plan, tasks: list[Task]) -> list[Reply]:
        replies: dict[Task, Reply] = {}
        futures: dict[Task, Future[Reply | None]] = {}
        enclose, losses = self._parcel is None, 0
        try:
            while waiting := [task for task in tasks if task not in replies]:
                try:
                    parcel = self._sent(plan) if enclose else None
                    for task in waiting:
                        futures[task] = self._submit(run_task, task, parcel)
                    for task in waiting:
                        if reply := self._awaited(futures[task], parcel):
                            replies[task] = reply
                except Exception as error:
                    losses += 1
                    if not self._is_loss(error) or losses > MOST_LOSSES:
                        _explain(error)
                        raise
                    self._parcel = None
                enclose = True
        except BaseException:
            for future in futures.values():
                with suppress(Exception):
                    future.cancel()
            raise
        return [replies[task] for task in tasks]

    def _awaited(self, future: Future[Reply | None], parcel: Any) -> Reply | None:
        """Dask may keep a task waiting for ever on a parcel that died with its workers."""
        while self._is_dask and parcel is not None and not future.done():
            try:
                return future.result(timeout=1)
            except TimeoutError:
                if parcel.status != "finished":
                    raise CancelledError from None
        return future.result()

    def _sent(self, plan: Plan) -> Any:
        """The parcel, or Dask's handle on the copies of it that the workers hold."""
        if self._parcel is None or (self._is_dask and self._parcel.status != "finished"):
            kind = Parcel if self._is_dask else PackedParcel
            self._parcel = kind(self.density, plan, type(self._local), self.dtype)
            if self._is_dask:
                self._executor.wait_for_workers(1)
                self._parcel = self._executor.scatter(self._parcel, broadcast=True, hash=False)
        return self._parcel

    def _is_loss(self, error: Exception) -> bool:
        """Dask reruns a dead worker's task by itself, unless the parcel died with the worker."""
        return self._is_dask and (
            isinstance(error, CancelledError | OSError | sys.modules["distributed"].KilledWorker)
        )

    def __exit__(self, *exception: object) -> None:
        self._parcel = None
        forget(self._token)
        # Nothing waits for this, and a cluster that has gone has no need of it.
        with suppress(Exception):
            each: list[dict[str, Any]] = [{}] * self._workers()
            if self._is_dask:
                names = self._executor.nthreads()
                each = [{"workers": name, "allow_other_workers": True} for name in names]
            for options in each:
                future = self._submit(forget, self._token, **options)
                if self._is_dask:
                    sys.modules["distributed"].fire_and_forget(future)


def _is_dask(executor: object) -> bool:
    return "distributed" in sys.modules and isinstance(executor, sys.modules["distributed"].Client)


def check_executor(executor: object, backend: str) -> None:
    if executor is None:
        return
    if not (isinstance(executor, Executor) or _is_dask(executor)):
        raise TypeError(
            "executor must be a Dask Client or a concurrent.futures.Executor, such as "
            f"ProcessPoolExecutor(4), not {executor!r}."
        )
    if backend == "cuda":
        raise ValueError("executor spreads chains over CPUs. Leave it out with backend='cuda'.")


def _explain(error: Exception) -> None:
    if isinstance(error, pickle.PicklingError) or "pickl" in str(error) or "serializ" in str(error):
        raise TypeError(
            f"The target or a schedule cannot be sent to the workers: {error}. Open files, locks "
            "and pointers to compiled code cannot leave their process. Leave out executor, or use "
            "a ThreadPoolExecutor."
        ) from error
    if isinstance(error, BrokenExecutor | CancelledError | OSError):
        error.add_note(
            "The draws so far are on this error's .trace. Go on with sgmc.resume(trace, target, "
            "executor=...), on a working executor or none."
        )


# The rest runs on the workers. A backend serves one thread, and a parcel all of a process's.
_held: dict[str, tuple[Parcel, dict[int, Backend]]] = {}
_guard = threading.Lock()


def run_task(task: Task, parcel: Parcel | bytes | None) -> Reply | None:
    """None asks for the parcel."""
    with _guard:
        if not (held := _held.pop(task.token, None)):
            if parcel is None:
                return None
            held = (pickle.loads(parcel) if isinstance(parcel, bytes) else parcel), {}
        _held[task.token] = parcel, backends = held
        if len(_held) > MOST_HELD:
            del _held[next(iter(_held))]
    # The task's own arrays may be read-only, and are needed again if it is rerun.
    state, chunk = State(*(np.array(part, order="C") for part in task.state)), task.chunk
    size = parcel.density.dim + len(parcel.plan.dynamics.recorded)
    shape = len(state.position), len(chunk.kept), size
    draws: Array = np.empty(shape, parcel.dtype)
    began = time.perf_counter()
    try:
        if (thread := threading.get_ident()) not in backends:
            backends[thread] = parcel.kind(parcel.density, parcel.dtype, 1)
        backends[thread].expect(chunk.end)
        with np.errstate(all="ignore"):
            rows = np.require(task.rows, requirements=["C", "A"])
            outcome = backends[thread].advance(parcel.plan, state, chunk, rows, draws)
    except Exception as error:
        outcome = Outcome(chunk.first, 0, Status.FAILED, error)
    lines = traceback.format_exception(outcome.error) if outcome.error else []
    return Reply(outcome, state, draws, time.perf_counter() - began, "".join(lines))


def forget(token: str) -> None:
    with _guard:
        _held.pop(token, None)
