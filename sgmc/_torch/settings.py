"""A parameter group's settings, in SGD's terms, and the step of the loops that they stand for.

The loops follow the mean loss, whose potential is that of the posterior over N, so their
temperature is T/N. Without momentum they take Langevin steps of lr. With it they take BAOAB's,
which at temperature 0 are exactly SGD's if

    h = sqrt(2 lr / (1 + momentum))    and    exp(-C h) = momentum
"""

import math
from collections.abc import Mapping
from dataclasses import asdict
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from sgmc._core import Array, RMSprop
from sgmc._core.density import LIMIT
from sgmc._core.metric import default_warmup
from sgmc._core.validation import positive, whole, whole_or_none
from sgmc._engine.integrators import baoab
from sgmc._engine.steps.table import STEP, XG, XP, XZ

# Those of torch.optim.SGD. Ignoring one would change the posterior in silence.
FOREIGN = {
    "weight_decay": "Give prior_sd = (n_rows * weight_decay) ** -0.5, or None for no decay.",
    "maximize": "Give a loss, which is minus the log likelihood.",
    "nesterov": "Leave it out.",
    "dampening": "Leave it out.",
}
# SGD's momentum gathers gradients even at lr = 0. So does that of a step this short.
LEAST_LR = 1e-30
# A thermostat's log friction moves by this times 1 - momentum, for a relative error of 1 in the
# kinetic temperature. Five times as much would be critical damping, and bias a small tensor.
# At a network's step sizes, the textbook thermostat would take some 100,000 steps to settle.
THERMOSTAT_RATE = 0.1
# The most that it adds to a step's damping. More would hardly cool, and would take longer to undo.
MOST_FRICTION = 2.0
# A tensor that is this many times too hot is beyond its cure, or is still falling towards the
# posterior. Friction would hold that fall to the speed of the noise, so the thermostat waits.
MOST_HEAT = 20


class Settings(NamedTuple):
    """A group's numbers for one step. The temperature is 0 while a scheduler explores."""

    lr: float
    n_rows: int
    momentum: float
    prior_sd: float
    temperature: float


def refuse_foreign(group: Mapping[str, Any]) -> None:
    for name, remedy in FOREIGN.items():
        if name in group and (group[name] or name == "weight_decay"):
            raise ValueError(f"A sampler takes no {name}. {remedy}")


def refuse_misspelt(group: Mapping[str, Any]) -> None:
    """PyTorch lets a group hold anything else, such as a name."""
    known = *Settings._fields, "preconditioner", "warmup"
    for name in group.keys() - known:
        if close := get_close_matches(str(name), known, 1, cutoff=0.85):
            raise ValueError(f"A parameter group has {name!r}. Did you mean {close[0]!r}?")


def plain(group: Mapping[str, Any]) -> dict[str, Any]:
    """Its settings, checked, and of the types that `torch.load` accepts by default."""
    rmsprop = preconditioner_of(group)
    return {
        **read({**group, "exploring": False})._asdict(),
        "exploring": False,
        "seed": whole("seed", group["seed"], 0),
        "preconditioner": rmsprop and asdict(rmsprop),
        "warmup": whole_or_none("warmup", group["warmup"]),
    }


def read(group: Mapping[str, Any]) -> Settings:
    """Schedulers and callers change a group between steps, so this checks it each time."""
    lr, n_rows, momentum, prior_sd, temperature = (_number(group[n]) for n in Settings._fields)
    momentum = positive("momentum", momentum, or_zero=True)
    if momentum >= 1:
        raise ValueError(f"momentum must be below 1, such as 0.9, not {momentum}.")
    is_flat = prior_sd is None or prior_sd == math.inf
    temperature = positive("temperature", temperature, or_zero=True)
    return Settings(
        positive("lr", lr, or_zero=True),
        whole("n_rows", n_rows),
        momentum,
        math.inf if is_flat else positive("prior_sd", prior_sd),
        0.0 if group["exploring"] else temperature,
    )


def _number(value: Any) -> object:
    """It may be held in a tensor or an array."""
    return value.tolist() if hasattr(value, "tolist") else value


def preconditioner_of(group: Mapping[str, Any]) -> RMSprop | None:
    given = group["preconditioner"]
    if given is None or isinstance(given, RMSprop):
        return given
    if not isinstance(given, dict):
        raise TypeError(f"preconditioner must be sgmc.RMSprop() or None, not {given!r}.")
    return RMSprop(**given)


def learning_rate(rmsprop: RMSprop, warmup: int | None, adapted: int, temperature: float) -> float:
    """The weight of a new gradient in the mean squares, after `adapted` earlier ones.

    Steps at temperature 0 give no draws, so adapting in them costs no bias.
    """
    warmup = warmup or default_warmup(rmsprop)
    if rmsprop.freeze and temperature and adapted >= warmup:
        return 0.0
    return max(1 - rmsprop.decay, 1 / (adapted + 1))


@lru_cache(64)
def step_for(settings: Settings, rmsprop: RMSprop | None, thermostat: bool) -> Array:
    """A table of one step, which lacks what belongs to a tensor."""
    lr, n_rows, momentum, prior_sd, temperature = settings
    step, T = np.zeros(1, STEP), temperature / n_rows
    step["gradient_scale"], step["weight_decay"] = -1, 1 / n_rows / prior_sd / prior_sd
    step["temperature"], step["limit"] = T, LIMIT
    if rmsprop:
        # A weight with no gradient yet would get a huge step. Under the posterior, a gradient's
        # root mean square is at least that under the prior, and a wide prior is taken as of sd 1.
        step["epsilon"] = rmsprop.epsilon + 1 / (n_rows * min(prior_sd, 1))
    if not momentum:
        step["step_size"] = lr
        step["move"][0, [XG, XZ]] = lr, math.sqrt(2 * lr * T)
        return step
    h, damping = math.sqrt(2 * max(lr, LEAST_LR) / (1 + momentum)), -math.log(momentum)
    step["step_size"], step["move"] = h, baoab(np.array(h), np.array(T), damping / h, 0.0)
    if not lr:
        step["move"][0, [XP, XG, XZ]] = 0
    if thermostat and T and lr:
        step["most_friction"] = math.log1p(MOST_FRICTION / damping)
        step["base_friction"] = damping
        step["most_kinetic"] = MOST_HEAT * T
        step["thermostat_rate"] = THERMOSTAT_RATE * (1 - momentum) / T
    return step
