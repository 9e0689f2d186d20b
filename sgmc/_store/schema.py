"""Settings and plans as JSON and arrays. Only what is in the table here can be made from a file.

No stored name may change. A class or an attribute is renamed by changing only its side of the
table. A record may gain a field whose attribute has a default, which older runs then get.
"""

import inspect
import json
import math
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np

from sgmc._core import (
    Array,
    Batches,
    Centring,
    Expansion,
    LinearMap,
    Metric,
    Minibatch,
    RMSprop,
    Weighting,
)
from sgmc._core.schedules import Cyclical, PolynomialDecay
from sgmc._engine import (
    Friction,
    Jump,
    Langevin,
    Leapfrog,
    NoUTurn,
    Plan,
    SplitLeapfrog,
    Subsampled,
)
from sgmc._engine.dynamics import OwnDynamics
from sgmc._run.run import Run
from sgmc._samplers.base import SAMPLERS, Sampler


class Record(NamedTuple):
    """`fields` maps each stored name to its attribute of `kind`."""

    kind: type
    fields: dict[str, str]


def _record(kind: type, names: str, **renamed: str) -> Record:
    """`names` are the stored ones, in order. `renamed` gives the attributes that have others."""
    return Record(kind, {name: name for name in names.split()} | renamed)


_DYNAMICS = "step_size temperature n_steps refresh metropolis jitter rmsprop memory"
RECORDS = {
    "request": _record(
        Run,
        "sampler draws warmup thin chains init minibatch seed backend dtype threads check chosen",
    ),
    "plan": _record(
        Plan,
        "dynamics key limit batches basis hotter swap_every modes jumps sufficient",
        basis="metric",
    ),
    "langevin": _record(Langevin, f"{_DYNAMICS} positive fisher"),
    "friction": _record(Friction, f"{_DYNAMICS} friction noise_variance integrator thermostat"),
    "leapfrog": _record(Leapfrog, f"{_DYNAMICS} langevin_step"),
    "split": _record(SplitLeapfrog, f"{_DYNAMICS} rotates splits tolerance"),
    "nuts": _record(NoUTurn, f"{_DYNAMICS} rotates splits tolerance max_depth"),
    "subsampled": _record(Subsampled, f"{_DYNAMICS} total_bound walking walk radius"),
    "jump": _record(Jump, "centres forward inverse chances refresh project lift"),
    "basis": _record(Metric, "centre forward inverse centring"),
    "centring": _record(Centring, "hubs members anchor terms pooling"),
    "linear_map": _record(LinearMap, "dim diagonal left right hub from_hub to_hub"),
    "batches": _record(
        Batches, "size scheme n_rows alias expansion recentre heavy weighting exact cumulative"
    ),
    "expansion": _record(Expansion, "centre gradient hessian"),
    "weighting": _record(
        Weighting,
        "basis order most_heavy walled radius exact_rows lines crowded summed",
        basis="metric",
    ),
}
# The columns of a state file, in the order of the parts of a State.
STATE = ("position", "momentum", "tallies", "memory")
# The settings that may be schedules, in the order of the columns of their file.
SCHEDULED = ("step_size", "temperature")
TAG = "@"


@cache
def records() -> dict[str, Record]:
    """With the models' dynamics, and the caller's settings by their public names and arguments. It
    waits for its first use, when every model and sampler has been imported."""
    public = Minibatch, PolynomialDecay, Cyclical, RMSprop, *SAMPLERS.values()
    arguments = {kind: " ".join(inspect.signature(kind).parameters) for kind in public}
    found = RECORDS | {kind.__name__: _record(kind, names) for kind, names in arguments.items()}
    for own in OwnDynamics.__subclasses__():
        found[own.loop] = _record(own, " ".join([_DYNAMICS, *own.stored_counts]))
    return found


class Unknown(ValueError):
    """A tag or a field that only a later release writes."""


class Unstored:
    """Stands for a schedule that was the caller's own function."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __repr__(self) -> str:
        return f"<the function {self.__name__}, not stored>"

    def __call__(self, t: int) -> NoReturn:
        raise self.refusal("schedule")

    def refusal(self, name: str) -> ValueError:
        return ValueError(
            f"This run's {name} is your own function, {self.__name__}, and code is never stored. "
            "To go on, give the same sampler again: resume(run, target, sampler=sampler)."
        )


def encode(value: object, keep: Callable[[Array], str]) -> Any:
    """`keep` takes an array, and returns the name of its file."""
    if isinstance(value, np.ndarray | np.float32):
        return {TAG: "array", "file": keep(np.asarray(value))}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {TAG: "float", "value": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    # A subclass of a schedule may compute anything, so it counts as the caller's function.
    kinds = (type(value),) if callable(value) else type(value).__mro__
    tags = {record.kind: tag for tag, record in records().items()}
    if tag := next((tags[kind] for kind in kinds if kind in tags), None):
        fields = records()[tag].fields.items()
        return {TAG: tag} | {name: encode(getattr(value, own), keep) for name, own in fields}
    if isinstance(value, dict):
        return {name: encode(item, keep) for name, item in value.items()}
    if type(value) is tuple or type(value) is list:
        return [encode(item, keep) for item in value]
    if callable(value):
        return {TAG: "function", "name": str(getattr(value, "__name__", type(value).__name__))}
    raise TypeError(f"A {type(value).__name__} cannot be stored.")


def decode(value: object, read: Callable[[str], Array]) -> Any:
    """Lists come back as tuples."""
    if isinstance(value, list):
        return tuple(decode(item, read) for item in value)
    if not isinstance(value, dict):
        return value
    parts = {name: decode(item, read) for name, item in value.items() if name != TAG}
    match tag := value.get(TAG):
        case None:
            return parts
        case "array":
            return read(parts["file"])
        case "float":
            return float(parts["value"])
        case "function":
            return Unstored(str(parts["name"]))
    if tag not in records():
        raise Unknown(repr(tag))
    kind, fields = records()[tag]
    if extra := sorted(parts.keys() - fields):
        raise Unknown(f"{extra[0]!r} in {tag!r}")
    attributes = {fields[name]: part for name, part in parts.items()}
    # The rest of a Run is under other keys of the manifest.
    return attributes if tag == "request" else kind(**attributes)


def files_named(value: object) -> set[str]:
    """The files of the arrays in something encoded."""
    if isinstance(value, dict):
        return {value["file"]} if value.get(TAG) == "array" else files_named(list(value.values()))
    return set().union(*map(files_named, value)) if isinstance(value, list) else set()


def checksum(value: object) -> int:
    return zlib.crc32(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def with_functions(
    run: Run, given: Sampler | None, scheduled: Callable[[str], Array], own: Sampler | None = None
) -> Run:
    """Put back the schedules that are `Unstored`, from the sampler given, or else from a trace's
    own. They must give the `scheduled` values of the draws so far."""
    stored, offered = (
        sampler.stated() if sampler else {} for sampler in (run.sampler, given or own)
    )
    functions: dict[str, Any] = {
        name: offered.get(name) for name in SCHEDULED if isinstance(stored.get(name), Unstored)
    }
    if not functions:
        if given is not None:
            raise ValueError(
                "A run goes on with the sampler that it began with, and this one is kept whole. "
                "Leave out sampler."
            )
        return run
    for name, function in functions.items():
        if not callable(function) or isinstance(function, Unstored):
            raise stored[name].refusal(name)
    assert run.sampler
    run = replace(run, sampler=run.sampler.with_settings(**functions))
    if run.checkpoint is None:
        return run
    cold, *hotter = (replace(rung.dynamics, **functions) for rung in run.plan.rungs)
    plan = replace(run.plan, dynamics=cold, hotter=tuple(hotter))
    run = replace(run, tuned_plan=plan, settings=run.settings | functions)
    count = len(scheduled("step_size"))
    for draw in np.linspace(0, count - 1, min(20, count)).astype(int).tolist():
        t = run.keeping.iteration(draw)
        for name, (now,) in cold.statistics(t, t + 1).items():
            if not np.isclose(now, then := scheduled(name)[draw], rtol=1e-12, atol=0):
                raise ValueError(
                    f"This is not the schedule that the run was made with: {name}({t}) is "
                    f"{now:g}, and was {then:g}."
                )
    return run
