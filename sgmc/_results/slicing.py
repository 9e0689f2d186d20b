"""Some of a trace's chains and draws, as a trace of their own."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from .trace import Trace

Kind = TypeVar("Kind", bound="Trace")

BY_DRAW = ("step_size", "temperature")
WHOLE = "Of the whole run: "
USAGE = (
    "Index a trace by one parameter's name, or by chains and then draws, as in trace[:, 500::2] or "
    "trace[[0, 2], :]. Its numbers are in trace.draws."
)


def part(trace: Kind, key: Any) -> Kind:
    if not (isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], slice)):
        raise TypeError(USAGE)
    chains, (n_chains, n_draws, _) = key[0], trace.draws.shape
    kept: slice = key[1]
    numbers, places = np.arange(n_chains)[chains].ravel(), range(n_draws)[kept]
    if not (len(numbers) and places):
        raise IndexError(f"That leaves none of the {n_chains:,} chains of {n_draws:,} draws.")
    if places.step < 0 or (np.diff(numbers) <= 0).any():
        raise IndexError("Chains and draws must stay in order, each once.")
    if not isinstance(chains, slice):
        # A slice keeps stored draws on disk.
        adjacent = np.ptp(numbers) < len(numbers)
        chains = slice(numbers[0], numbers[-1] + 1) if adjacent else numbers

    stats = {name: v[kept if name in BY_DRAW else chains] for name, v in trace.stats.items()}
    old, result = trace.settings, trace._result
    settings = old | {"chains": len(numbers), "draws": len(places)}
    settings |= {"thin": old["thin"] * places.step}
    settings |= {"warmup": old["warmup"] + places.start * old["thin"]}
    # Draw k still ends iteration warmup + (k + 1) thin.
    warmup = result.warmup + (places.start + 1 - places.step) * result.thin
    result = replace(result, warmup=warmup, thin=result.thin * places.step)
    sliced = type(trace)(trace.draws[chains, kept], stats, settings, result)
    sliced.warnings = [WHOLE + warning.removeprefix(WHOLE) for warning in trace.warnings]
    return sliced
