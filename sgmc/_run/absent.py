"""The stand-in for the target of a run that was stored or pickled."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

from sgmc._core import Density


class Description(TypedDict):
    """What a trace shows of its target, besides the names. The stored format has these keys."""

    shapes: Iterable[tuple[str, tuple[int, ...]]]
    description: Iterable[str]
    special: Iterable[str]
    warnings: Iterable[str]


def describe(target: Density) -> Description:
    return {
        "shapes": list((target.shapes or {}).items()),
        "description": target.describe(),
        "special": list(target.special),
        "warnings": list(target.warnings),
    }


class Absent(Density):
    """It has names and a description, and no density.

    A pickled trace's has its `model`, with only the parts that predict.
    """

    def __init__(
        self, names: Sequence[str], known: Description, model: Density | None = None
    ) -> None:
        self.model_without_rows = model
        self.names = names  # type: ignore[assignment]  # an LDA's are made when asked for
        self.dim, self.shapes = len(names), dict(known["shapes"]) or None
        self._description = list(known["description"])
        self.special, self.warnings = tuple(known["special"]), tuple(known["warnings"])

    def describe(self) -> list[str]:
        return self._description
