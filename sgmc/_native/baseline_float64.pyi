"""What is imported from the compiled modules by name. The rest is reached through `kernels`."""

from sgmc._core.density import Kernel
from sgmc._core.validation import Array
from sgmc._engine.dynamics import Dynamics
from sgmc._engine.plan import Chunk, Plan, State

def has_avx2() -> bool: ...

class Runner:
    def __init__(self, target: Kernel, plan: Plan) -> None: ...
    def stop(self) -> None: ...
    def advance(
        self,
        dynamics: Dynamics,
        chunk: Chunk,
        rows: Array,
        state: State,
        draws: Array,
        first_chain: int,
        end_chain: int,
        lanes: int,
    ) -> tuple[int, int, int]: ...
    def gradients(self, points: Array, first_index: int, out: Array) -> None: ...
