"""`Stepper`: single steps on the caller's own arrays, for their own training loop."""

import math
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from sgmc import _native
from sgmc._core import Array, DivergenceError, schedules, streams
from sgmc._core.density import LIMIT
from sgmc._core.metric import default_warmup
from sgmc._core.validation import number, whole_or_none
from sgmc._engine import Friction, Status
from sgmc._engine.steps.table import PG, STEP, XG, XZ, Memory, Operands, locate
from sgmc._native.protocols import Steps
from sgmc._samplers.base import Sampler

from .stepper_arrays import Given, Host, Place, paired, place_for

# The columns of a friction row.
REDRAWN_SD, FIRST_KICK, STEP_SIZE, TEMPERATURE, MOVES = range(5)


class Stepper:
    """Takes the steps of SGLD, SGHMC or SGNHT in place, one for each gradient that you give it.

        stepper = sgmc.Stepper(sgmc.SGLD(step_size=1e-4), seed=0)
        stepper.step(x, gradient)

    It sees no target, so it neither tunes nor diagnoses: the sampler needs a step size, and any
    friction. A `mass` is one number, or one for each element of all the arrays in order. RMSprop
    adapts for `warmup` iterations, by default 10 / (1 - decay). Each array has its own thermostat.

    Each gradient is multiplied by `gradient_scale`, and must then estimate the gradient of the LOG
    DENSITY of all the data. For the gradient of a mean loss over N rows, the scale is -N.

    A pickled or copied Stepper goes on exactly where the original was.
    """

    def __init__(
        self,
        sampler: Sampler,
        seed: Any = None,
        *,
        gradient_scale: float = 1.0,
        warmup: int | None = None,
    ) -> None:
        self._rule = _Rule(sampler, number("gradient_scale", gradient_scale), warmup)
        self._seed = streams.resolve_seed(seed)
        self._arrays: _Arrays | None = None
        self._steps: Steps | None = None
        # The same, if it can take NumPy arrays by itself.
        self._host_steps: Steps | None = None

    @property
    def seed(self) -> int:
        """The whole number that repeats these steps."""
        return self._seed

    @property
    def steps(self) -> int:
        """How many steps have been taken."""
        return self._steps.count if self._steps else 0

    def step(self, x: Any, gradient: Any) -> None:
        """Move `x` by one step, in place.

        `x` is a C-contiguous float32 or float64 array of NumPy or CuPy, or any floating-point
        PyTorch tensor, or a list or dict of those. `gradient` matches it. The first step fixes the
        shapes. A TypeError or ValueError leaves `x` and the Stepper as they were.
        """
        status = self._host_steps.step(x, gradient) if self._host_steps else Status.FAILED
        if status and (status == Status.DIVERGED or self._checked_step(x, gradient)):
            raise self._divergence()

    def _checked_step(self, x: object, gradient: object) -> bool:
        """For all but a step on sound NumPy arrays. Returns whether x has diverged."""
        given = paired(x, gradient, self._arrays.keys if self._arrays else None)
        if self._arrays:
            views = self._arrays.place.viewed(given, self._arrays.shapes)
        else:
            place = place_for(given)
            views = place.viewed(given, None)
            place.check(views)
            self._bind(self._rule.arrays(place, views), 0)
        assert self._arrays and self._steps
        place = self._arrays.place
        status = place.take(self._steps, self._table, views, self._arrays.memories)
        if status == Status.FAILED:
            place.check(views)
            raise RuntimeError("The arrays changed while the step was checking them.")
        place.note_change(given)
        return status == Status.DIVERGED

    def _divergence(self) -> DivergenceError:
        dynamics = self._rule.dynamics
        iteration = (self.steps - 1) // dynamics.n_steps
        step_size = schedules.value_at("step_size", dynamics.step_size, iteration)
        error = DivergenceError(
            f"x diverged at step {self.steps:,}, with step size {step_size:.3g}. Try "
            f"step_size={step_size / 10:.3g}. If small steps diverge too, check the sign: the "
            "gradient of a loss needs a negative gradient_scale."
        )
        error.iteration = iteration
        return error

    def _bind(self, arrays: "_Arrays", count: int) -> None:
        rule, key, dtype = self._rule, streams.key_from(self._seed), arrays.place.dtype
        self._arrays, self._table = arrays, rule.table(arrays, key)
        self._steps = _native.kernels(dtype).Steps(
            self._table,
            arrays.shapes,
            rule.dynamics,
            lambda iteration: rule.rows(iteration, key, dtype),
            rule.warmup,
            count,
        )
        self._host_steps = self._steps if isinstance(arrays.place, Host) else None

    def __getstate__(self) -> tuple[Any, ...]:
        return self._rule, self._seed, self._arrays, self.steps

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._rule, self._seed, arrays, count = state
        self._arrays = self._steps = self._host_steps = None
        if arrays:
            self._bind(deepcopy(arrays), count)


class _Arrays(NamedTuple):
    """What the first step fixes, and what each array keeps between steps."""

    place: Place
    shapes: list[tuple[int, ...]]
    keys: tuple[object, ...] | None  # of a dict, in order
    limit: float
    memories: list[Memory]


class _Rule:
    """A sampler, as the loops' rows of coefficients and as a table of steps."""

    def __init__(self, sampler: object, gradient_scale: float, warmup: int | None) -> None:
        if not (isinstance(sampler, Sampler) and sampler.takes_single_steps):
            raise TypeError(
                "A Stepper takes sgmc.SGLD(...), sgmc.SGHMC(...) or sgmc.SGNHT(...), not "
                f"{sampler!r}. Other samplers need the target itself: use sgmc.Chain."
            )
        if vars(sampler).get("integrator") == "ubu":
            raise ValueError(
                "A Stepper makes one move for each gradient, so it does not offer "
                "integrator='ubu'. Give SGHMC 'baoab', or use sgmc.Chain."
            )
        if not sampler.is_complete:
            raise ValueError(
                "A Stepper sees no target, so it cannot tune. Give the sampler a step_size (and "
                "any friction), or use sgmc.Chain."
            )
        if gradient_scale == 0:
            raise ValueError("gradient_scale must not be zero.")
        self.mass = None if sampler.mass is None else np.asarray(sampler.mass)
        if np.ndim(sampler.mass) > 1:
            raise ValueError("A Stepper's mass must be a number or a vector, not a matrix.")
        self.dynamics = sampler.dynamics(1.0 if self.mass is None else 1 / self.mass)
        self.gradient_scale, rmsprop = gradient_scale, self.dynamics.rmsprop
        self.warmup = whole_or_none("warmup", warmup, 0)
        if self.warmup is None:
            self.warmup = default_warmup(rmsprop) if rmsprop else 0
        if not self.dynamics.varies:
            self.rows(0, 0, np.float64)  # refuses too low a friction now

    def arrays(self, place: Place, views: Given) -> _Arrays:
        shapes = [tuple(x.shape) for x in views.xs]
        ends = np.cumsum([0, *map(math.prod, shapes)])
        if self.mass is not None and self.mass.ndim and len(self.mass) != ends[-1]:
            raise ValueError(
                f"mass has {len(self.mass):,} entries, but x has {ends[-1]:,} elements."
            )
        scales = None if self.mass is None else np.broadcast_to(self.mass**-0.5, ends[-1])
        memories = []
        for x, shape, first, end in zip(views.xs, shapes, ends, ends[1:], strict=False):
            start = {}
            if isinstance(self.dynamics, Friction):
                start["momentum"] = np.broadcast_to(0.0, shape)
                if self.dynamics.thermostat:
                    start["friction"] = np.zeros(1)
            if self.dynamics.rmsprop:
                start["squares"] = np.broadcast_to(self.dynamics.memory, shape)
            if scales is not None:
                start["scales"] = scales[first:end].reshape(shape)
            memories.append({name: place.beside(x, values) for name, values in start.items()})
        largest = max((float(abs(x).max()) for x in views.xs if math.prod(x.shape)), default=0)
        return _Arrays(place, shapes, views.keys, LIMIT + 10 * largest, memories)

    def table(self, arrays: _Arrays, key: int) -> Array:
        """With what never changes. `Steps` fills in the rest."""
        table, rmsprop = np.zeros(len(arrays.shapes), STEP), self.dynamics.rmsprop
        table["size"] = [math.prod(shape) for shape in arrays.shapes]
        table["key"], table["chain"] = key, range(len(table))
        table["gradient_scale"], table["limit"] = self.gradient_scale, arrays.limit
        table["epsilon"] = rmsprop.epsilon if rmsprop else 0
        table["most_friction"] = table["most_kinetic"] = math.inf
        kept = [Operands.of(None, None, memory) for memory in arrays.memories]
        locate(table, kept, arrays.place.address)
        return table

    def rows(self, first: int, key: int, dtype: type) -> Array:
        dynamics = self.dynamics
        # The caller's own schedule may read the state of their loop, so it is never asked ahead.
        ahead = not any(map(schedules.is_user_function, (dynamics.step_size, dynamics.temperature)))
        end = first + (max(1, 1024 // dynamics.width) if ahead else 1)
        known = dynamics.statistics(first, end)
        one = dynamics.rows(key, first, end, np.float64, known)
        if not isinstance(dynamics, Friction):
            langevin, one = one, np.zeros((len(one), MOVES + 6, 1))
            one[:, [MOVES + XG, MOVES + XZ]] = langevin
            one[:, TEMPERATURE, 0] = known["temperature"]
        rows = np.repeat(one[:, None], 2, axis=1)
        if dynamics.refresh:
            rows[:, 0, [MOVES + XG, MOVES + PG]] *= one[:, [FIRST_KICK]]
        return rows.astype(dtype)
