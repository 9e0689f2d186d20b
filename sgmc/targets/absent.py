"""The stand-in for the target of a stored run that was opened without it."""

from collections.abc import Iterable

from .base import BaseTarget


class Absent(BaseTarget):
    """It has names and a description, and no density."""

    def __init__(
        self,
        names: Iterable[str],
        shapes: Iterable[tuple[str, tuple[int, ...]]],
        description: Iterable[str],
        special: Iterable[str],
    ) -> None:
        self.names, self._shapes = tuple(names), dict(shapes) or None
        self.dim, self._description = len(self.names), list(description)
        self._special = tuple(special)

    def _describe(self) -> list[str]:
        return self._description
