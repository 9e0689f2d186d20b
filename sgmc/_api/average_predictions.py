"""Predictions averaged as a run goes, so that its draws need not be kept."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sgmc._core import Array, BaseTarget, Minibatch
from sgmc._core.progress import Progress
from sgmc._core.validation import require_memory
from sgmc._engine import Checkpoint, Draws
from sgmc._results.diagnostics.checks import ESS_A_CHAIN
from sgmc._results.ending import finish
from sgmc._results.prediction import NewRows, Predictor, PredictsResponses, entropy_of
from sgmc._results.trace import Trace
from sgmc._run.arguments import new_run, state_bytes
from sgmc._run.run import Run
from sgmc._samplers.base import Sampler

from .c_target import check_target
from .execute import execute

# The most draws that a chain keeps for the general checks.
MOST_KEPT = 1000
# In draws of a chain. What is left in the buffer must be added up even after Ctrl-C.
LONGEST_BUFFER = 128


class Averages(NamedTuple):
    """`mean` is as Trace.predict gives it, and `sd` is its posterior sd, both from every draw.

    `entropy` is that of the mean, or None where there are no classes. `trace` holds evenly
    spaced draws (up to 40 a chain for a network, and 1,000 for a regression), with the run's
    settings and warnings.
    """

    mean: Array
    sd: Array
    entropy: Array | None
    trace: Trace


def average_predictions(
    target: BaseTarget,
    new: Any,
    sampler: Sampler | None = None,
    *,
    offset: Any = None,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int = 1,
    chains: int = 4,
    init: Any = None,
    minibatch: int | Minibatch | None = None,
    seed: Any = None,
    backend: str = "cpu",
    dtype: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
    check: bool = True,
) -> Averages:
    """Run as `sample` does, and average a network's or a regression's predictions at `new`.

    Memory does not grow with `draws`. With the same seed, the mean is that of
    `sample(...).predict(new)`. Ctrl-C returns the averages so far, with a warning.
    """
    rows = NewRows(check_target(target), new, offset)
    density = rows.model
    run = new_run(
        density,
        sampler,
        draws=draws,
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
    kept = run.chains * min(run.draws, _most_kept(density, run.chains))
    require_memory(
        kept * density.dim * np.dtype(run.precision).itemsize + state_bytes(run),
        f"The {kept:,} draws that the checks need, in {density.dim:,} dimensions,",
        "Use fewer chains.",
    )
    with Progress(progress) as bar:
        run, totals, error = execute(run, partial(RunningSums, rows), progress=bar)
        assert isinstance(totals, RunningSums)
        # The draws that remain are those of the same run, more thinly kept.
        every, draws = totals.every, totals.kept.capacity
        settings = run.settings | {"thin": run.thin * every, "draws": draws}
        run = replace(
            run, draws=draws, thin_iterations=run.thin_iterations * every, settings=settings
        )
        trace = finish(run, totals.kept, error, run.check)
    mean = totals.first + totals.sums[0] / totals.weight
    variance = totals.sums[1] / totals.weight - (mean - totals.first) ** 2
    entropy = entropy_of(mean) if density.classes else None
    return Averages(mean, np.sqrt(np.maximum(variance, 0)), entropy, trace)


def _most_kept(model: PredictsResponses, chains: int) -> int:
    affordable = 2**22 // (chains * model.dim)
    return model.draws_to_check or int(np.clip(affordable, 2 * ESS_A_CHAIN, MOST_KEPT))


class RunningSums(Draws):
    """Adds each draw's predictions to running sums, and passes a few draws on to `kept`.

    The sums are about the first draw's predictions, which keeps the digits of a small variance.
    They grow a full buffer at a time, so their rounding does not depend on where chunks end.
    """

    def __init__(self, rows: NewRows, run: Run) -> None:
        model, chains, capacity, dtype = rows.model, run.chains, run.draws, run.precision
        size = int(np.clip(2**21 // (chains * model.dim), 1, min(capacity, LONGEST_BUFFER)))
        self.rows, self.every = rows, math.ceil(capacity / _most_kept(model, chains))
        self.new_buffer = partial(Draws, chains, size, model.dim, dtype, model.converter())
        self.buffer = self.new_buffer()
        self.kept = Draws(chains, capacity // self.every, model.dim, dtype)
        self.capacity, self.count = capacity, 0
        self.first, self.sums, self.weight = np.empty(0), np.zeros(1), 0.0

    def room(self) -> Array:
        return self.buffer.room()

    def commit(self, kept: range, statistics: Mapping[str, Array]) -> None:
        before = self.buffer.count
        self.buffer.commit(kept, statistics)
        # Those of the new draws whose count in the run is a multiple of `every`.
        due = slice((-self.count - 1) % self.every, None, self.every)
        self.kept.room()[:, : len(kept[due])] = self.buffer.values[:, before:][:, due]
        self.kept.commit(
            kept[due], {name: v[:, due] if v.ndim > 1 else v for name, v in statistics.items()}
        )
        self.count += len(kept)
        if self.buffer.count == self.buffer.capacity:
            self.add_buffer()

    def finish(self, checkpoint: Checkpoint) -> tuple[Checkpoint, Exception | None]:
        self.add_buffer()
        return checkpoint, None

    def add_buffer(self) -> None:
        if not self.buffer.count:
            return
        new, mean = self.buffer.values, self.rows.model.family.mean
        if not self.weight:
            self.first = Predictor(self.rows, new[:1, 0], np.ones(1)).average(mean)
        weights = np.tile(self.buffer.statistic("step_size"), len(new))

        def moments(eta: Array, weights: Array, rows: slice) -> Array:
            gap = mean(eta) - self.first[rows]
            return np.stack([np.tensordot(weights, part, 1) for part in (gap, gap * gap)], 1)

        sums = Predictor(self.rows, new, weights).add_up(moments).swapaxes(0, 1)
        # All at once, so that Ctrl-C cannot leave a buffer to be added twice.
        weight, empty = self.weight + weights.sum(), self.new_buffer()
        self.sums, self.weight, self.buffer = self.sums + sums, weight, empty
