"""Reading the draws a few parameters at a time, since they may be many and may be on disk."""

from collections.abc import Iterator

import numpy as np

from sgmc._core import Array
from sgmc._engine.sinks import draw_blocks

# In values: of a block, which stays in cache, and the most that one sweep through a file collects.
BLOCK, SWEEP = 2**17, 2**23


def column_blocks(draws: Array, columns: Array, places: Array | None = None) -> Iterator[Array]:
    """The draws of successive `columns`, at rising `places`, each shaped (chains, draws, some)."""
    places = np.arange(draws.shape[1]) if places is None else places
    count = len(draws) * len(places)
    width = max(1, BLOCK // count)
    sweep = min(SWEEP, draws.size // 16) if isinstance(draws, np.memmap) else 0
    at_once = max(width, sweep // count)
    if len(columns) > width:
        # glibc returns memory to the system after every block, which doubles the time, unless it
        # has once seen an array freed that is larger than the work on a block needs.
        np.empty(16 * BLOCK)
    for first in range(0, len(columns), at_once):
        x = read_columns(draws, columns[first : first + at_once], places)
        for j in range(0, x.shape[2], width):
            yield x[..., j : j + width]


def read_columns(draws: Array, columns: Array, places: Array) -> Array:
    """In float64, shaped (chains, places, columns)."""
    values, chains = np.asarray(draws), np.arange(len(draws))
    adjacent = (columns[1:] == columns[:-1] + 1).all()

    def read(at: Array) -> Array:
        if adjacent:
            return values[chains[:, None], at, columns[0] : columns[-1] + 1]
        return values[chains[:, None, None], at[:, None], columns]

    if not isinstance(draws, np.memmap):
        return read(places).astype(float, copy=False)
    x = np.empty((len(chains), len(places), len(columns)))
    for span in draw_blocks(draws):
        i, j = np.searchsorted(places, [span.start, span.stop])
        x[:, i:j] = read(places[i:j])
    return x
