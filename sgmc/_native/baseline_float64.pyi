"""What is imported from the compiled modules by name. The rest is reached through `kernels`."""

from sgmc._core.validation import Array

def has_avx2() -> bool: ...

class Runner:
    def gradients(self, points: Array, first_index: int, out: Array) -> None: ...

class Steps:
    count: int
    def step(self, x: object, gradient: object) -> int: ...
