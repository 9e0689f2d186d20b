"""The names that the stored format uses, and the classes and attributes that they stand for.

No stored name may change. A class or an attribute is renamed by changing only its side of this
table. A record may gain a field whose attribute has a default, which older runs then get.
"""

import inspect
from typing import NamedTuple

from sgmc._core.metric import LinearMap, Metric
from sgmc._core.minibatch import Batches, Expansion, Minibatch, Weighting
from sgmc._core.rmsprop import RMSprop
from sgmc._core.schedules import Cyclical, PolynomialDecay
from sgmc._engine.dynamics import Friction, Gibbs, Langevin, Leapfrog, Subsampled
from sgmc._engine.jumps import Jump
from sgmc._engine.plan import Plan
from sgmc._run.run import Run
from sgmc._samplers.base import SAMPLERS


class Record(NamedTuple):
    """`fields` maps each stored name to its attribute of `kind`."""

    kind: type
    fields: dict[str, str]


def _record(kind: type, same: str, **renamed: str) -> Record:
    """`same` lists the stored names that are also those of their attributes."""
    return Record(kind, {name: name for name in same.split()} | renamed)


_DYNAMICS = "step_size temperature n_steps refresh metropolis jitter rmsprop memory"
RECORDS = {
    "request": _record(
        Run,
        "sampler draws warmup thin chains init minibatch seed backend dtype threads check chosen",
    ),
    "plan": _record(
        Plan, "dynamics key limit batches hotter swap_every modes jumps", basis="metric"
    ),
    "langevin": _record(Langevin, f"{_DYNAMICS} positive fisher"),
    "friction": _record(Friction, f"{_DYNAMICS} friction noise_variance integrator thermostat"),
    "leapfrog": _record(Leapfrog, f"{_DYNAMICS} langevin_step"),
    "subsampled": _record(Subsampled, f"{_DYNAMICS} total_bound walking walk"),
    "gibbs": _record(Gibbs, f"{_DYNAMICS} renewal sweeps"),
    "jump": _record(Jump, "centres forward inverse chances refresh project lift"),
    "basis": _record(Metric, "centre forward inverse"),
    "linear_map": _record(LinearMap, "dim diagonal left right"),
    "batches": _record(Batches, "size scheme n_rows alias expansion recentre heavy weighting"),
    "expansion": _record(Expansion, "centre gradient hessian"),
    "weighting": _record(Weighting, "order most_heavy walled", basis="metric"),
}
# The columns of a state file, in the order of the parts of a State.
STATE = ("position", "momentum", "tallies", "memory")


def records() -> dict[str, Record]:
    """With the caller's settings, which go by their public names and arguments."""
    public = Minibatch, PolynomialDecay, Cyclical, RMSprop, *SAMPLERS.values()
    arguments = {kind: " ".join(inspect.signature(kind).parameters) for kind in public}
    return RECORDS | {kind.__name__: _record(kind, names) for kind, names in arguments.items()}
