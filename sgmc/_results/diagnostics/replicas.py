"""Whether replica exchange has given each mode about its weight."""

import numpy as np

from sgmc._adapt.mode_search import ROUNDS, find_modes
from sgmc._core import streams
from sgmc._engine.jumps import Jump

from ..result import Result

# The weights are rough, so only a mode this heavy counts, and only if it is short by this factor.
LEAST_WEIGHT = 0.1
SHORTFALL = 3


def missed_mode(result: Result) -> str | None:
    """R-hat and the effective sample size cannot see a mode that the draws all but miss."""
    plan = result.plan
    if not plan.hotter:
        return None
    x = result.spaced(4000).reshape(-1, result.density.dim)
    T = float(result.stats["temperature"][0])
    hottest = T * result.settings["temperatures"][-1]
    # Tuning has searched already, unless the step size was given.
    gradients = result.evaluations * len(plan.rungs)
    points = 0 if "step_size" in result.settings["chosen"] else gradients
    with result.opened() as backend:
        # A narrow mode is a high one, so a single draw from it is likely among the highest.
        highest = x[np.argsort(-backend.density.log_density(x))[:2]]
        seeds = np.vstack([*(mode.centre for mode in plan.modes), highest, x[:: -(-len(x) // 4)]])
        key = streams.derive(plan.key, 0)
        found = find_modes(backend.density, seeds, T, hottest, points, key, patience=ROUNDS)
    if len(found.metrics) < 2:
        return None
    # The weights leave out whatever lies far from the modes that were found, so the shares do too.
    owners, u = Jump.between(found.metrics).owners(x)
    owners = owners[np.linalg.norm(u, axis=1) < T**0.5 * (x.shape[1] ** 0.5 + 3)]
    shares = np.bincount(owners, minlength=len(found.metrics)) / max(1, len(owners))
    short = (found.weights > LEAST_WEIGHT) & (SHORTFALL * shares < found.weights)
    if not short.any():
        return None
    k = int((short * found.weights).argmax())
    centre = result.density.constrain(found.metrics[k].centre)
    place = np.array2string(centre, 999, 3, suppress_small=True, separator=", ", threshold=10)
    return (
        f"The mode at {place} holds about {found.weights[k]:.0%} of the mass, but {shares[k]:.1%} "
        "of the draws. Hot replicas seldom carry down a mode that is narrow or far away. Leave "
        "step_size as None and give one chain this mode as its init: the chains then jump to it."
    )
