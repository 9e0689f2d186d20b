"""What a run may ask of a sampler, and what samplers share in checking and tuning settings."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from sgmc._adapt.abilities import HasLaplace
from sgmc._adapt.batches import least_batch, prepare_batches
from sgmc._adapt.pilot import Pilot, PilotState
from sgmc._adapt.unadjusted import Budget, Proposal, Scheme, UnadjustedTuner
from sgmc._core import Array, Batches, Density, Minibatch, RMSprop, Schedule
from sgmc._core.device import host_values
from sgmc._core.schedules import check_schedule
from sgmc._core.validation import at_most, finite_array, positive, whole
from sgmc._engine import Backend, Dynamics, Plan

MOST_STEPS = 10_000_000
# About the rows for each parameter that a batch needs with a control variate of order 1.
FIRST_ORDER_ROWS = 25
UNCONFIRMED = (
    "Tuning found no step that its pilot run could confirm, so the draws may be biased. HMC() on "
    "all the data is exact. With minibatches, leave minibatch=None to have them chosen."
)


class Tuned(NamedTuple):
    """`sampler` has its blanks filled in. A draw takes `stride` iterations before any thinning.

    `warmup` is in strides, and is None where tuning has not brought the chains in.
    """

    plan: Plan
    sampler: "Sampler"
    start: Array
    stride: int = 1
    warmup: int | None = None
    warnings: tuple[str, ...] = ()
    temperatures: tuple[float, ...] = ()  # of any replicas
    time: float = 1.0  # the longest correlation time in iterations, if tuning has measured it

    def continuing(self, state: PilotState) -> PilotState:
        """The state in which the pilot run that began at `state` has ended."""
        metric = self.plan.metric or state.metric
        return replace(state, position=self.start, metric=metric, batches=self.plan.batches)

    def warning(self, message: str) -> "Tuned":
        return self._replace(warnings=(*self.warnings, message))


class Remedies(NamedTuple):
    """For biased draws: those that come `before` the advice to shorten the step, and `after` it."""

    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    shorter_step_helps: bool = True


class Sampler:
    """A subclass is a frozen dataclass of the caller's settings, where None is left to be chosen.

    It needs `dynamics` and `adapt`. Its dynamics name the statistics that a trace keeps.
    """

    # The settings that several samplers have, as they stand for one that lacks them.
    step_size: Schedule | None = None
    temperature: Schedule = 1.0
    friction: Any = None
    n_steps: int | None = None
    mass: Any = None
    noise_variance: float = 0.0
    preconditioner: RMSprop | None = None

    # Whether a Metropolis test takes away its bias.
    exact: ClassVar[bool] = False
    # The settings without which it must be tuned.
    needs: ClassVar[tuple[str, ...]] = ("step_size",)
    # Whether its update is fitted to one mode, so that it is tuned even if all is stated.
    fitted_to_mode: ClassVar[bool] = False
    # Whether it is Langevin dynamics that takes each gradient as it is, and then of which kind.
    is_diffusion: ClassVar[bool] = False
    has_momentum: ClassVar[bool] = True
    # Whether its update asks nothing of a target but the next gradient, as a Stepper's must.
    takes_single_steps: ClassVar[bool] = False
    takes_friction_array: ClassVar[bool] = False
    # The scheme of a minibatch that is given as a size.
    batch_scheme: ClassVar[str] = "shuffle"
    needs_independent_batches: ClassVar[bool] = False
    # The dtype to use if the caller names none, where that is not the target's own.
    dtype: ClassVar[type | None] = None
    # The size of the statistics that it keeps of each chain's draw.
    recorded_bytes: ClassVar[int] = 0
    if_unmixed: ClassVar[str] = "the density may have several modes, which ReplicaExchange can join"

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None or name == "temperature":
                object.__setattr__(self, name, _checked(name, value))
        shape = np.shape(self.friction)
        if shape and not (self.takes_friction_array and shape == np.shape(self.mass)):
            raise ValueError("friction must be a number, or for SGHMC an array shaped as the mass.")

    def __dir__(self) -> list[str]:
        """Its settings are public, and the rest is for sgmc's own use."""
        return [*dir(object), *vars(self)]

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def takes_minibatch(self) -> bool:
        return not self.exact

    @property
    def is_complete(self) -> bool:
        return not self.fitted_to_mode and all(getattr(self, n) is not None for n in self.needs)

    @property
    def is_textbook(self) -> bool:
        """Whether it has a step size, and an update that needs no metric fitted to the target."""
        return self.step_size is not None and not self.fitted_to_mode

    @property
    def tuning_temperature(self) -> float:
        """Schedules and temperature 0 are tuned for as temperature 1."""
        return 1.0 if callable(self.temperature) else self.temperature or 1.0

    @property
    def has_one_temperature(self) -> bool:
        """Whether the run's is always the one that it is tuned for."""
        return self.temperature == self.tuning_temperature

    def validate(self, backend: Backend, minibatch: Minibatch | int | None) -> None:
        """Refuse a target or a minibatch that it cannot work with."""
        if self.exact:
            self._need_log_density(backend.density)
        if minibatch and not self.takes_minibatch:
            raise ValueError(
                f"The Metropolis test of {self.name} needs the exact log density, which a "
                "minibatch does not give. Use AMAGOLD, which tests a trajectory of minibatch "
                "gradients on all the data, or leave out minibatch."
            )
        if self.needs_independent_batches and isinstance(minibatch, Minibatch):
            if minibatch.scheme == "shuffle":
                raise ValueError(
                    f"{self.name} is right only if its batches are independent, and those of one "
                    f"shuffle are not. Use minibatch={minibatch.size}, or scheme='subset'."
                )
            self._need_fixed_centre(minibatch)

    def dynamics(self, inverse_mass: Array | float = 1.0) -> Dynamics:
        """Those of a complete sampler, in the metric in which its mass is 1."""
        raise NotImplementedError

    def adapt(self, pilot: Pilot, state: PilotState) -> Tuned:
        """Fill in the blanks, by trials that go on from `state`."""
        raise NotImplementedError

    def tuned(self, pilot: Pilot, state: PilotState, dynamics: Dynamics, stride: int = 1) -> Tuned:
        """What `adapt` returns, if this is the sampler that it has filled in."""
        plan = pilot.plan(state, replace(dynamics, temperature=self.temperature), pilot.key)
        return Tuned(plan, self, state.position, stride)

    def first_batches(self, pilot: Pilot) -> Batches | None:
        """What `adapt` begins with: the caller's minibatch, or the least that is worth taking."""
        density, mapper = pilot.backend.density, pilot.backend.map
        fit, minibatch = pilot.fit, pilot.minibatch
        if density.n_rows is None or not self.takes_minibatch:
            return None
        size = least_batch(density, fit) if minibatch is None else minibatch
        if isinstance(size, Minibatch):
            return prepare_batches(density, size, fit, mapper)
        is_free = minibatch is None
        if is_free and (self.step_size is not None or not fit or 3 * size >= density.n_rows):
            return None
        if not (fit and fit.expansion):
            return prepare_batches(density, Minibatch(size, self.batch_scheme), fit, mapper)
        walls = pilot.walls
        can_be_exact = is_free and walls.rows < FIRST_ORDER_ROWS * density.dim
        order = 1 if walls.spoils_second_order and not can_be_exact else fit.expansion.order
        weighted = Minibatch(size, "weighted", order)
        return prepare_batches(density, weighted, fit, mapper, walls if is_free else None)

    def ease_in(self, pilot: Pilot, state: PilotState, tuned: Tuned) -> Array:
        """Bring the run's chains in from where the caller put them."""
        density = pilot.backend.density
        chains = pilot.ease_in(state, tuned.plan.dynamics, tuned.stride)
        if pilot.fit and isinstance(density, HasLaplace):
            return density.rescue(chains, state.position, state.temperature)
        return chains

    @classmethod
    def remedies(cls, settings: Mapping[str, Any], *, cold: bool) -> Remedies:
        """What is its own, for a trace with these settings whose draws are too cold or too hot."""
        return Remedies()

    # A sampler that runs another at several temperatures overrides the next six.

    def replica(self, density: Density, minibatch: Minibatch | int | None) -> "Sampler":
        """The sampler whose draws are kept."""
        return self

    def ladder(self, dim: int) -> tuple[float, ...]:
        """The factor on that sampler's temperature, for each replica of a chain."""
        return (1.0,)

    def replicate(self, tuned: Tuned) -> Tuned:
        """Add replicas that differ from the one in `tuned` in nothing but their temperature."""
        return tuned

    def stated(self) -> dict[str, Any]:
        """The caller's settings, under their names in a trace's settings."""
        return {"sampler": self, **vars(self)}

    def reported(self, tuned: Tuned) -> dict[str, Any]:
        """A trace's settings, besides those of the sampler whose draws are kept."""
        return {}

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, **settings)  # type: ignore[type-var]

    def _need_log_density(self, density: Density) -> None:
        if not density.has_log_density:
            raise ValueError(
                f"The Metropolis test of {self.name} needs the exact log density, which this "
                f"{density.kind} lacks. Give it one, or use SGHMC or SGLD. With a log density, "
                "AMAGOLD makes even noisy gradients exact."
            )

    def _need_fixed_centre(self, minibatch: Minibatch | int | None) -> None:
        if isinstance(minibatch, Minibatch) and minibatch.recentre:
            raise ValueError(
                f"{self.name} needs gradient noise that does not depend on where the chain has "
                "been. Leave out recentre, to keep the centre at the mode."
            )


class Unadjusted(Sampler):
    """It has no Metropolis test, so tuning must keep its bias small.

    A subclass needs `dynamics` and `scheme`, and `filled` if more than its step may be blank.
    """

    def scheme(self, inverse_mass: Array | float) -> Scheme:
        raise NotImplementedError

    def filled(self, proposal: Proposal) -> Self:
        return self.with_settings(step_size=self.step_size or proposal.step)

    def proposed_dynamics(self, proposal: Proposal, inverse_mass: Array | float) -> Dynamics:
        return self.filled(proposal).dynamics(inverse_mass)

    def adapt(self, pilot: Pilot, state: PilotState) -> Tuned:
        tuned = self.adapt_within(pilot, state, lambda steps, rows: True)
        assert tuned
        return tuned

    def adapt_within(self, pilot: Pilot, state: PilotState, budget: Budget) -> Tuned | None:
        """None if a draw would cost more than the `budget`."""
        dynamics = partial(self.proposed_dynamics, inverse_mass=state.inverse_mass)
        tuner = UnadjustedTuner(pilot, state, self.scheme(state.inverse_mass), dynamics)
        if (choice := tuner.tune(budget)) is None:
            return None
        # A schedule of temperatures counts iterations, so all of them are draws.
        stride = 1 if callable(self.temperature) else choice.stride
        tuned = self.filled(choice.proposal).tuned(pilot, tuner.state, choice.dynamics, stride)
        return tuned if choice.verified else tuned.warning(UNCONFIRMED)


# By name, which is how stored runs and a trace's settings refer to them.
SAMPLERS: dict[str, type[Sampler]] = {}
Registered = TypeVar("Registered", bound=type[Sampler])


def register(kind: Registered) -> Registered:
    SAMPLERS[kind.__name__] = kind
    return kind


def _checked(name: str, value: Any) -> Any:
    value = host_values(value)
    match name:
        case "step_size" | "temperature":
            return check_schedule(name, value)
        case "friction" if np.ndim(value):
            return finite_array(name, value, above_zero=np.ndim(value) < 2)
        case "friction":
            return positive(name, value, or_zero=True)
        case "n_steps":
            remedy = "Take fewer, with more draws or thin."
            return at_most(name, whole(name, value), MOST_STEPS, remedy)
        case "mass":
            return finite_array(name, value, above_zero=finite_array(name, value).ndim < 2)[()]
        case "preconditioner" if not isinstance(value, RMSprop):
            raise TypeError(f"preconditioner must be sgmc.RMSprop() or None, not {value!r}.")
    return value
