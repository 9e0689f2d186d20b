"""Replicas of each chain at higher temperatures, which swap places with it."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from operator import length_hint
from typing import Any, Self

import numpy as np

from sgmc._adapt.mode_search import HOTTEST, MOST_SEEDS, find_modes
from sgmc._adapt.pilot import Pilot, PilotState, RunawayError
from sgmc._core import Density, Minibatch, streams
from sgmc._core.validation import at_most, finite_array, whole
from sgmc._engine import Dynamics

from .automatic import default_sampler
from .base import Sampler, Tuned, register

MOST_REPLICAS = 64
MOST_TEMPERATURES = 10_000


@register
@dataclass(frozen=True, eq=False)
class ReplicaExchange(Sampler):
    """Gives each chain a replica at each of `temperatures`, and keeps the draws of the first.

    This is parallel tempering (Geyer, 1991), in which even and odd pairs take turns to swap (Okabe,
    Kawata, Okamoto and Mikami, 2001).

    Hot replicas cross between modes. Every `swap_every` iterations, neighbours swap places with
    probability min(1, exp((1/T - 1/T') (log p(x') - log p(x)))), on all the data. That adds no
    bias to that of `sampler`, and gives the modes their right weights. The temperatures multiply
    the sampler's own, and by default rise from 1 to 300.

    Heat seldom finds a mode that is much narrower than the rest. So where the step size is chosen,
    tuning also searches for modes, from `init` among other places, and the first replica jumps
    between them under a Metropolis test. settings["modes"] counts them. With a step size there are
    no jumps, and the checks warn of a mode that lacks its weight. No search finds every mode.
    """

    sampler: Sampler | None = None
    temperatures: Any = None
    _: KW_ONLY
    swap_every: int | None = None

    if_unmixed = "the replicas seldom carry a mode down to the draws: give hotter temperatures"

    def __post_init__(self) -> None:
        inner = self.sampler
        if isinstance(inner, ReplicaExchange) or not isinstance(inner, Sampler | None):
            raise TypeError(f"sampler must be a sampler such as sgmc.HMC(), not {inner!r}.")
        if inner and inner.fitted_to_mode:
            raise ValueError(f"{inner.name} is fitted to one mode, so it cannot exchange replicas.")
        if inner and (callable(inner.temperature) or not inner.temperature):
            raise ValueError("ReplicaExchange needs a sampler of constant, positive temperature.")
        if self.temperatures is not None:
            count = length_hint(self.temperatures)
            at_most("The number of temperatures", count, MOST_TEMPERATURES, "Space them wider.")
            ladder = finite_array("temperatures", self.temperatures, above_zero=True)
            if ladder.ndim != 1 or len(ladder) < 2 or ladder[0] != 1 or np.diff(ladder).min() <= 0:
                raise ValueError(
                    f"temperatures must rise from 1, as [1, 3, 10] does, not {ladder}."
                )
            object.__setattr__(self, "temperatures", tuple(ladder.tolist()))
        if self.swap_every is not None:
            object.__setattr__(self, "swap_every", whole("swap_every", self.swap_every))

    def replica(self, density: Density, minibatch: Minibatch | int | None) -> Sampler:
        self._need_log_density(density)
        self._need_fixed_centre(minibatch)
        return self.sampler or default_sampler(density, minibatch)

    def ladder(self, dim: int) -> tuple[float, ...]:
        """By default in a ratio at which a Gaussian's neighbours accept about half their swaps."""
        if self.temperatures:
            return self.temperatures
        gap = min(1.0, 1.4 / math.sqrt(dim))
        gaps = min(MOST_REPLICAS - 1, math.ceil(math.log(HOTTEST) / gap))
        return tuple(np.geomspace(1, min(HOTTEST, math.exp(gap * gaps)), gaps + 1).tolist())

    @property
    def is_complete(self) -> bool:
        return bool(self.sampler and self.sampler.is_complete)

    def replicate(self, tuned: Tuned) -> Tuned:
        cold, temperatures = tuned.plan.dynamics, self.ladder(len(tuned.plan.limit))
        assert isinstance(cold.temperature, float)
        hotter = tuple(replace(cold, temperature=cold.temperature * t) for t in temperatures[1:])
        every = self.swap_every or (1 if cold.n_steps > 1 else 10)
        plan = replace(tuned.plan, hotter=hotter, swap_every=every)
        return tuned._replace(plan=plan, temperatures=temperatures)

    def adapt(self, pilot: Pilot, state: PilotState) -> Tuned:
        """Every replica is tuned in the metric that is fitted to where the chains began."""
        density, base = pilot.backend.density, state.temperature
        sampler = self.replica(density, pilot.minibatch)
        state = replace(state, one_mode=False)
        first = sampler.adapt(pilot, state)
        if sampler.step_size is not None:
            return self.replicate(first)
        state = replace(first.continuing(state), fixed_metric=first.plan.metric, free_batch=False)

        def adapt_at(temperature: float, state: PilotState) -> Tuned:
            heated = sampler.with_settings(temperature=temperature)
            return heated.adapt(pilot, replace(state, temperature=temperature))

        seeds = [np.unique(pilot.starts, axis=0)[:MOST_SEEDS], state.position[:4]]
        hotter: list[Dynamics] = []
        temperatures = [1.0]
        for temperature in self.ladder(pilot.dim)[1:]:
            try:
                tuned = adapt_at(base * temperature, state)
            except RunawayError as error:
                if self.temperatures or not hotter:
                    raise ValueError(
                        f"At temperature {temperature:.3g} the chains run off to infinity: a "
                        "density with heavy tails is not proper there. Give lower temperatures."
                    ) from error
                break
            state = tuned.continuing(state)
            hotter.append(tuned.plan.dynamics)
            temperatures.append(temperature)
            seeds.append(state.position[:1])
        # Cooling leaves the chains in several modes, all of which the coldest step must suit.
        for dynamics in reversed(hotter):
            state = pilot.run(state, dynamics, 1, thin=50).state
        points, key = np.vstack([*seeds, state.position]), streams.derive(pilot.key, 2**31)
        modes = find_modes(density, points, base, base * temperatures[-1], np.inf, key).metrics
        modes = modes if len(modes) > 1 else ()
        if modes:
            # With the narrowest and the widest among them.
            places = np.linspace(0, len(modes) - 1, len(state.position)).round().astype(int)
            state = replace(state, position=np.array([modes[k].centre for k in places]))
        cold = adapt_at(base, state)
        if modes and not sampler.exact:
            # No test would stop a longer step from throwing a replica out of a narrow mode.
            hotter = [replace(cold.plan.dynamics, temperature=each.temperature) for each in hotter]
        every = self.swap_every or first.stride
        plan = replace(cold.plan, hotter=tuple(hotter), swap_every=every, modes=modes)
        # It takes a few turns a replica for a new state to come down the ladder.
        stride = every * len(temperatures)
        return cold._replace(plan=plan, stride=stride, temperatures=tuple(temperatures))

    def stated(self) -> dict[str, Any]:
        inner = vars(self.sampler) if self.sampler else {}
        return {**vars(self), "sampler": self, "replicas": self.sampler, **inner}

    def reported(self, tuned: Tuned) -> dict[str, Any]:
        return {
            "modes": tuned.plan.mode_count,
            "sampler": self.name,
            "replicas": tuned.sampler.name,
            "temperatures": tuned.temperatures,
            "swap_every": tuned.plan.swap_every,
        }

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, sampler=self.sampler and self.sampler.with_settings(**settings))
