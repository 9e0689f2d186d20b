"""The classes of the compiled modules that annotations name."""

from typing import Any, Protocol

from numpy.typing import NDArray


class Runner(Protocol):
    def gradients(self, points: NDArray[Any], first_index: int, out: NDArray[Any]) -> None: ...


class Steps(Protocol):
    count: int

    def prepare(self) -> NDArray[Any]: ...
    def step(self, x: object, gradient: object) -> int: ...
