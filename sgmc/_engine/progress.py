"""The progress bar."""

import sys
import time
from typing import Any, Self

PATIENCE_SECONDS = 1.5


class Progress:
    """With `wanted` None, it appears only on a terminal or in a notebook, once a run is long."""

    def __init__(self, wanted: bool | None, total: int, started: float, done: int = 0) -> None:
        watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._enabled = watched if wanted is None else wanted
        self._due = started + PATIENCE_SECONDS * (wanted is None)
        self._total, self._done = total, done
        self._bar: Any = None

    def advance(self, iterations: int) -> None:
        if self._bar is None and self._enabled and time.monotonic() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(
                desc="Sampling", total=self._total, initial=self._done, unit_scale=True
            )
        self._done += iterations
        if self._bar is not None:
            self._bar.update(iterations)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
