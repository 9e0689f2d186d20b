"""What stands behind a trace: its draws and its run, as diagnostics, plots and models read them."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from sgmc._adapt.abilities import HasControlVariate
from sgmc._adapt.batches import with_table, without_table
from sgmc._core import Array, Batches, Density, streams
from sgmc._data.chunked import any_chunked
from sgmc._engine import Backend, Dynamics, Langevin, Plan, Subsampled
from sgmc._engine.sinks import draw_blocks, gather
from sgmc._run.reports import Reports, added_columns, as_reported
from sgmc._run.run import Absent, Run, describe
from sgmc._samplers.base import SAMPLERS, Sampler
from sgmc._store import schema
from sgmc._store.identity import Identity, identify

from .names import unknown

Value = TypeVar("Value")

WHOLE = "Of the whole run: "
GIVE_TARGET = (
    "Build the same target again, and give it with sgmc.load(path, target), or for a pickled trace "
    "with sgmc.load(trace, target)."
)


class Predicts(Density):
    """A model that can predict without its data, so that a pickled trace still does."""

    # They are listed, so that an attribute that is added to a model stays out of pickles.
    needed_to_predict: tuple[str, ...]

    def without_rows(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update({name: getattr(self, name) for name in self.needed_to_predict})
        return twin


class Result:
    """`stats`, `settings` and `warnings` are a Trace's public attributes. So are `draws` and
    `names`, unless the density has a report.

    `shape` is that of all the run's draws, of which a sliced trace holds only some. Draw k ends
    iteration warmup + (k + 1) thin. `identity` tells the run's target from others, once recorded.
    """

    is_prior = False
    # The values of the density's report, once they have been read or computed.
    known_report: Array | None = None
    # Whether it has derived variables, which may rightly be constant.
    has_derived = False

    def __init__(
        self,
        run: Run,
        draws: Array,
        statistic: Callable[[str], Array],
        folder: os.PathLike[str] | None = None,
        identity: Identity | None = None,
    ) -> None:
        self.run, self.folder, self.identity = run, folder, identity
        self.draws, self.shape, self.names = draws, draws.shape, run.density.names
        self.warmup, self.thin = run.warmup_iterations, run.thin_iterations
        self.stats = {name: statistic(name) for name in Dynamics.per_draw}
        for name, dtype in self.recorded.items():
            self.stats[name] = statistic(name) if draws.shape[1] else draws[..., 0].astype(dtype)
        if run.checkpoint:
            self.stats |= run.plan.chain_statistics(run.checkpoint.rates(run.warmup_iterations))
        self.settings, self.warnings = dict(run.settings), [*run.density.warnings, *run.warnings]

    def replaced(self, **changes: object) -> Self:
        """A copy that shares no list or dict, and makes its own `plan`."""
        twin = copy(self)
        twin.stats, twin.settings = dict(self.stats), dict(self.settings)
        twin.warnings = list(self.warnings)
        vars(twin).update(changes)
        vars(twin).pop("plan", None)
        return twin

    @property
    def density(self) -> Density:
        return self.run.density

    @property
    def reported(self) -> Array:
        """The draws as the caller sees them."""
        if not added_columns(self.density):
            return self.draws
        if self.known_report is None:
            self.known_report = as_reported(self.density, self.draws)
        return self.known_report

    @reported.setter
    def reported(self, values: Array) -> None:
        setattr(self, "known_report" if added_columns(self.density) else "draws", values)

    @property
    def reported_names(self) -> tuple[str, ...]:
        return self.density.report.names if self.density.report else self.names

    @reported_names.setter
    def reported_names(self, names: tuple[str, ...]) -> None:
        if not self.density.report:
            self.names = names
        elif tuple(names) != self.density.report.names:
            raise AttributeError("These names are the model's own. Rename its variables there.")

    @property
    def recorded(self) -> Mapping[str, type]:
        """The statistics that are shaped (chains, draws)."""
        return self.run.plan.dynamics.recorded if self.run.checkpoint else {}

    @property
    def made(self) -> int:
        """How many draws each chain has made."""
        return self.draws.shape[1]

    @property
    def has_target(self) -> bool:
        return not isinstance(self.density, Absent)

    def need_target(self, what: str) -> None:
        if not self.has_target:
            raise ValueError(
                f"{what} needs the target, which no stored or pickled run holds. {GIVE_TARGET}"
            )

    def need_posterior(self, what: str) -> None:
        if self.is_prior:
            raise ValueError(
                f"{what} needs a run of sgmc.sample, and these are independent draws of the prior."
            )

    def refuse_if_reported(self) -> None:
        if isinstance(self.density, Reports):
            raise TypeError(self.density.no_predictions)

    def need_draws(self) -> None:
        if not self.draws.shape[1]:
            raise ValueError("This trace has no draws: the run has not got past warm-up.")

    @property
    def sampler_name(self) -> str:
        """Of the sampler whose draws were kept."""
        return self.run.settings.get("replicas", self.run.settings["sampler"])

    @property
    def sampler_class(self) -> type[Sampler]:
        """A model's own sampler counts as the base class, which has no remedies."""
        return SAMPLERS.get(self.sampler_name, Sampler)

    @property
    def weights(self) -> Array:
        self.need_draws()
        return self.stats["step_size"] / self.stats["step_size"].sum()

    def parameter(self, name: str) -> Array:
        """The draws of a shaped parameter, or of one coordinate."""
        shapes = self.density.shapes
        if name in self.names:
            return self.draws[..., self.names.index(name)]
        if not (shapes and name in shapes):
            raise unknown(name, list(shapes or self.names))
        return self.density.parameters.split(self.draws)[name]

    def has_subtree(self, path: str) -> bool:
        return self.density.tree is not None and path in self.density.tree.subtrees

    def subtree(self, path: str | None) -> Any:
        """The draws in the caller's own containers: those under a path, or with None all."""
        blocks, tree = self.density.parameters.split(self.draws), self.density.tree
        return tree.subtrees[path].build(blocks) if tree else blocks

    def average(self, function: Callable[[Array], Array]) -> Array:
        """The step-weighted mean of a function of the draws, which may not fit in memory."""
        weights, draws = self.weights, np.asarray(self.draws)
        sums = (
            (weights[at] @ function(draws[:, at])).sum(axis=0) for at in draw_blocks(self.draws)
        )
        return np.divide(sum(sums), len(draws))

    def places(self, count: int, first: int = 0) -> Array:
        """Up to `count` draws from `first` on, evenly spaced in the sum of the steps."""
        steps = self.stats["step_size"][first:]
        count = min(count, len(steps))
        if steps.min() == steps.max():
            return first + np.arange(count) * len(steps) // count
        time = np.cumsum(steps)
        return first + np.searchsorted(time, (np.arange(count) + 0.5) / count * time[-1])

    def spaced(self, points: int, first: int = 0, most_chains: int | None = None) -> Array:
        """About `points` unconstrained draws that count equally, shaped (chains, draws, dim)."""
        chains = min(len(self.draws), most_chains or points)
        x = gather(self.draws, chains, self.places(max(1, points // chains), first))
        x, bounds = x.astype(float, copy=False), self.density.bounds
        return bounds.unconstrain(x) if bounds else x

    def part(self, chains: slice | Array, kept: slice) -> Self:
        """Some of the chains, and some of their draws."""
        n_chains, n_draws, _ = self.draws.shape
        numbers, places = np.arange(n_chains)[chains].ravel(), range(n_draws)[kept]
        if not (len(numbers) and places):
            raise IndexError(f"That leaves none of the {n_chains:,} chains of {n_draws:,} draws.")
        if places.step < 0 or (np.diff(numbers) <= 0).any():
            raise IndexError("Chains and draws must stay in order, each once.")
        if not isinstance(chains, slice):
            # A slice keeps stored draws on disk.
            adjacent = np.ptp(numbers) < len(numbers)
            chains = slice(numbers[0], numbers[-1] + 1) if adjacent else numbers
        warmup, thin = self.settings["warmup"], self.settings["thin"]
        changed = {"chains": len(numbers), "draws": len(places)}
        changed |= {"thin": thin * places.step, "warmup": warmup + places.start * thin}
        # The other statistics are by chain.
        at = dict.fromkeys(Dynamics.per_draw, (kept,))
        both = dict.fromkeys(self.recorded, (chains, kept))
        return self.replaced(
            draws=self.draws[chains, kept],
            known_report=None if self.known_report is None else self.known_report[chains, kept],
            stats={name: v[(at | both).get(name, chains)] for name, v in self.stats.items()},
            settings=self.settings | changed,
            warnings=[WHOLE + warning.removeprefix(WHOLE) for warning in self.warnings],
            warmup=self.warmup + (places.start + 1 - places.step) * self.thin,
            thin=self.thin * places.step,
        )

    def identify(self) -> Identity | None:
        """Taken once, and then kept. None if it was not, and there is no target to take it from."""
        if self.identity is None and self.run.checkpoint and self.has_target:
            self.identity = identify(self.run)
        return self.identity

    def portable(self) -> Self:
        """For a pickle: what a stored run has, and what predicts new rows. No row, and no code."""
        run, density = self.run, self.density
        if self.has_target:
            model = density.without_rows() if isinstance(density, Predicts) else None
            density = Absent(density.names, describe(density), model)
        run = replace(
            run,
            density=density,
            sampler=_without_code(run.sampler),
            tuned_plan=_without_code(run.tuned_plan and without_table(run.tuned_plan)),
            settings=_without_code(run.settings),
        )
        settings = {
            name: _without_code(value) if callable(value) else value
            for name, value in self.settings.items()
        }
        known = np.asarray(self.reported) if added_columns(density) else None
        draws = np.asarray(self.draws)
        return self.replaced(run=run, draws=draws, known_report=known, settings=settings)

    @cached_property
    def plan(self) -> Plan:
        """With any table of weighted rows, where there is a target to make it from."""
        batches = self.run.plan.batches
        if not (self.has_target and batches and batches.lacks_table):
            return self.run.plan
        with self.opened() as backend:
            return with_table(self.run.plan, backend)

    @property
    def evaluations(self) -> int:
        """The gradients that all the chains took, by which the checks limit their own cost."""
        chains, draws, _ = self.shape
        iterations = self.run.warmup_iterations + draws * self.run.thin_iterations
        return chains * iterations * self.plan.dynamics.n_steps

    @contextmanager
    def opened(self) -> Iterator[Backend]:
        with self.run.open_backend() as backend, np.errstate(all="ignore"):
            yield backend

    def estimates(self, x: Array, plan: Plan, first_index: int = 0) -> Array:
        """The plan's gradients, in its metric, at unconstrained points. They have their own key."""
        flat = x.reshape(-1, self.density.dim)
        points = plan.metric.from_target(flat) if plan.metric else flat
        plan = replace(plan, key=streams.derive(plan.key, 0))
        with self.opened() as backend:
            found = backend.serving(plan).gradients(plan, points, first_index)
        return found.reshape(x.shape).astype(float, copy=False)

    def gradients(self, x: Array) -> Array:
        """Unbiased gradients with little noise, at unconstrained points."""
        model, batches, points = self.density, self.plan.batches, x[..., 0].size
        if batches and points * model.work(None) < 1e8:
            batches = None
        elif batches and (batches.scheme != "weighted" or batches.expansion is None):
            # A control variate at the draws' own mean needs no mode. The batches go through all the
            # rows four times, so that rare rows are included.
            with self.opened() as backend:
                density, expansion = backend.density, None
                if isinstance(density, HasControlVariate):
                    expansion = density.control_variate(x.mean(axis=(0, 1)))
            size = min(batches.n_rows, max(256, batches.size, 4 * batches.n_rows // points))
            if any_chunked(model.row_arrays()):
                # Scattered rows of a file are dear, so take no more than the run itself did.
                used = self.evaluations * batches.size
                size = min(size, max(batches.size, max(used, 2**20) // points))
            batches = Batches(size, "shuffle", batches.n_rows, None, expansion)
        plan = replace(self.plan, batches=batches, metric=None)
        if isinstance(plan.dynamics, Subsampled):
            # Its loop takes no gradients, and cannot be made without its metric.
            plan = replace(plan, dynamics=Langevin(1.0, 1.0))
        return self.estimates(x, plan)


def _without_code(value: Value) -> Value:
    """As it would come back from a stored run, with only the names of the caller's functions."""
    arrays: list[Array] = []

    def keep(array: Array) -> str:
        arrays.append(array)
        return str(len(arrays) - 1)

    return schema.decode(schema.encode(value, keep), lambda place: arrays[int(place)])
