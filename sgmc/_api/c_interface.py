"""The Python side of the C interface, which include/sgmc.h describes."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from sgmc import _native
from sgmc._core import Array
from sgmc._core.schedules import value_at
from sgmc._core.validation import require_memory, whole
from sgmc._engine import Checkpoint, Chunk, Outcome, Status
from sgmc._engine.backends.cpu import CpuBackend
from sgmc._engine.driver import divergence

from .c_target import DTYPES
from .chain import Chain, LiveRun


def get_include() -> str:
    """The folder that holds sgmc.h, for a compiler's include path."""
    return str(Path(__file__).parents[1] / "include")


def _c_api(version: int, real_bytes: int) -> object:
    """The capsule of the function table. Compiled extensions call this by name, as sgmc._c_api."""
    return _native.kernels(DTYPES[real_bytes]).api(version)


class Loan:
    """A Chain in the hands of C, with all that Python would have worked out between its chunks.

    `pieces` are the chunks up to the last draw, with their rows. C moves `state` through them, and
    writes the latest draw to `last`. The chain is locked until `release` or `close`.
    """

    def __init__(self, chain: Chain, draws: int, real_bytes: int) -> None:
        self.draws = whole("draws", draws)
        if not isinstance(chain, Chain):
            raise TypeError(f"The C interface opens an sgmc.Chain, not a {type(chain).__name__}.")
        self.live = live = chain._live
        backend = _lendable_backend(live, DTYPES[real_bytes])
        self.plan = live.run.plan
        with ExitStack() as held:
            held.enter_context(live)
            self.target, self.runner, _ = backend.prepare(self.plan)
            self.state = live.checkpoint.state.copy()
            self.last = np.empty_like(self.state.position)
            self.pieces = list(self._pieces())
            self.release = held.pop_all().close

    def _pieces(self) -> Iterator[tuple[Chunk, Array]]:
        run, dynamics, dtype = self.live.run, self.plan.dynamics, self.live.backend.dtype
        keeping = run.keeping
        first, made = self.live.checkpoint.iteration, self.live.count
        total = run.iterations(made + self.draws)
        if dynamics.varies:
            size = 128 * dynamics.width * (total - first)
            require_memory(size, "The schedules of these draws", "Open the chain for fewer.")
        while first < total:
            chunk = keeping.chunk(first, total, made)
            yield chunk, dynamics.rows(self.plan.key, first, chunk.end, dtype)
            first, made = chunk.end, made + len(chunk.kept)

    def close(self, made: int, fell_short: bool, iteration: int, lane: int, status: int) -> None:
        """Give the chain back, and raise whatever kept C from the draws that it asked for."""
        live = self.live
        live.count += made
        if made:
            live.last = self.last
        if status == Status.FINISHED:
            live.run = live.run.at(Checkpoint(self.state, iteration))
        self.release()
        if status == Status.DIVERGED:
            step_size = value_at("step_size", self.plan.dynamics.step_size, iteration)
            raise divergence(Outcome(iteration, lane), step_size)
        if status != Status.FINISHED:
            error = self.target.error if status == Status.FAILED else None
            raise error or MemoryError
        if fell_short:
            raise ValueError(
                f"advance was asked for a negative count, or for more than the {self.draws:,} "
                "draws that the chain was opened for."
            )


def _lendable_backend(live: LiveRun, dtype: type) -> CpuBackend:
    backend = live.backend
    if backend.dtype is not dtype:
        raise TypeError(
            f"This Chain is in {backend.dtype.__name__}, but the extension was compiled for "
            f"{dtype.__name__}. Make the Chain with dtype={dtype.__name__!r}."
        )
    if not isinstance(backend, CpuBackend):
        cause = "is not on the cpu backend with its data in memory"
    elif live.convert:
        cause = "has bounds, or other draws that Python converts"
    elif live.run.plan.hotter:
        cause = "exchanges replicas"
    elif live.run.plan.jumps:
        cause = "jumps between modes"
    else:
        return backend
    raise ValueError(f"This Chain needs Python between steps, since it {cause}. Use its .advance.")
