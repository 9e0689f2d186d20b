"""Where kept draws go."""

import numpy as np

from .validation import Array, require_memory


class Draws:
    """Draws in memory, with the step size and temperature that made each."""

    def __init__(self, chains: int, capacity: int, dim: int, dtype: type) -> None:
        check_size(chains, capacity, dim, dtype)
        self.capacity, self.count = capacity, 0
        self._values: Array = np.empty((chains, capacity, dim), dtype)
        self._scheduled: dict[str, Array] = {}

    def room(self) -> Array:
        """The part that a backend may write next."""
        return self._values[:, self.count :]

    def commit(self, kept: range, step_size: Array, temperature: Array) -> None:
        """Count the draws just written, which came from the places `kept` of a chunk."""
        if not kept:
            return
        for name, values in (("step_size", step_size), ("temperature", temperature)):
            values = values[kept.start : kept.stop : kept.step] if len(values) > 1 else values
            # A value that never changes is stored once.
            stored = self._scheduled.setdefault(name, values[:1].copy())
            if len(stored) == 1 and (values != stored).any():
                stored = self._scheduled[name] = np.repeat(stored, self.capacity)
            if len(stored) > 1:
                stored[self.count : self.count + len(kept)] = values
        self.count += len(kept)

    @property
    def values(self) -> Array:
        return self._values[:, : self.count]

    def scheduled(self, name: str) -> Array:
        stored = self._scheduled.get(name, np.zeros(1))
        return np.broadcast_to(stored[: max(1, self.count)], self.count)


def check_size(chains: int, capacity: int, dim: int, dtype: type) -> None:
    require_memory(
        chains * capacity * dim * np.dtype(dtype).itemsize,
        f"{chains:,} chains of {capacity:,} draws in {dim:,} dimensions",
        "Ask for fewer draws, with a larger thin to cover as many iterations: sgmc has to store "
        "only the kept ones.",
    )
