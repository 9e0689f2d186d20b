"""The hotter replicas of replica exchange."""

import math
from dataclasses import replace

import numpy as np

from sgmc._adapt.mode_search import scout
from sgmc._adapt.pilot import Pilot, RunawayError
from sgmc._core import streams
from sgmc._core.validation import Array

from .automatic import tune
from .base import ByGradient, ReplicaExchange
from .refusals import is_exact
from .stated import mass_metric
from .tuned import Tuned

# It flattens the valley between two Gaussian modes that are 100 sds apart.
HOTTEST = 300.0
MOST_REPLICAS = 64
MOST_SEEDS = 32


def temperatures_for(exchange: ReplicaExchange, dim: int) -> tuple[float, ...]:
    """By default in a ratio at which a Gaussian's neighbours accept about half of their swaps."""
    if exchange.temperatures:
        return exchange.temperatures
    gap = min(1.0, 1.4 / math.sqrt(dim))
    gaps = min(MOST_REPLICAS - 1, math.ceil(math.log(HOTTEST) / gap))
    return tuple(np.geomspace(1, min(HOTTEST, math.exp(gap * gaps)), gaps + 1).tolist())


def copied_ladder(tuned: Tuned, exchange: ReplicaExchange | None) -> Tuned:
    """Any replicas differ from the coldest in nothing but their temperature."""
    if exchange is None:
        return tuned
    cold, temperatures = tuned.plan.dynamics, temperatures_for(exchange, len(tuned.plan.limit))
    assert isinstance(cold.temperature, float)
    hotter = tuple(replace(cold, temperature=cold.temperature * t) for t in temperatures[1:])
    every = exchange.swap_every or (1 if cold.n_steps > 1 else 10)
    plan = replace(tuned.plan, hotter=hotter, swap_every=every)
    return tuned._replace(plan=plan, temperatures=temperatures)


def tuned_ladder(
    pilot: Pilot, first: Tuned, sampler: ByGradient, exchange: ReplicaExchange, starts: Array
) -> Tuned:
    """Tune each replica in the metric of `first`, which is fitted to where the chains began."""
    base, key, temperatures = pilot.temperature, first.plan.key, [1.0]
    fixed = pilot.metric, mass_metric(getattr(sampler, "mass", None), pilot.dim)[1]

    def tune_at(temperature: float) -> Tuned:
        pilot.temperature = base * temperature
        tuned = tune(pilot, replace(sampler, temperature=pilot.temperature), fixed, key)
        assert tuned
        return tuned

    hotter, seeds = [], [starts[:MOST_SEEDS], pilot.position[:4]]
    for temperature in temperatures_for(exchange, pilot.dim)[1:]:
        position = pilot.position
        try:
            hotter.append(tune_at(temperature).plan.dynamics)
        except RunawayError as error:
            if exchange.temperatures or not hotter:
                raise ValueError(
                    f"At temperature {temperature:.3g} the chains run off to infinity: a density "
                    "with heavy tails is not proper there. Give lower temperatures."
                ) from error
            pilot.position = position
            break
        temperatures.append(temperature)
        seeds.append(pilot.position[:1])
    # Cooling leaves the pilot's chains in several modes, all of which the coldest step must suit.
    for dynamics in reversed(hotter):
        pilot.run(dynamics, 1, 50)
    seeds.append(pilot.position)
    hottest, target = base * temperatures[-1], pilot.backend.density
    modes = scout(
        target, np.vstack(seeds), base, hottest, np.inf, streams.derive(key, 2**31)
    ).metrics
    if len(modes) > 1:
        # With the narrowest and the widest among them.
        places = np.linspace(0, len(modes) - 1, len(pilot.position)).round().astype(int)
        pilot.position = np.array([modes[k].centre for k in places])
    else:
        modes = ()
    cold = tune_at(1)
    if modes and not is_exact(sampler):
        # No test would stop a longer step from throwing a replica out of a narrow mode.
        hotter = [replace(cold.plan.dynamics, temperature=each.temperature) for each in hotter]
    every = exchange.swap_every or first.stride
    plan = replace(cold.plan, hotter=tuple(hotter), swap_every=every, modes=modes)
    # It takes a few turns a replica for a new state to come down the ladder.
    stride = every * len(temperatures)
    return cold._replace(plan=plan, stride=stride, temperatures=tuple(temperatures))
