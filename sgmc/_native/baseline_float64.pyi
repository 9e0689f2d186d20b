from collections.abc import Callable
from typing import Any

from sgmc._core.metric import LinearMap
from sgmc._core.minibatch import Batches, Expansion
from sgmc._core.priors import PriorDensity
from sgmc._core.validation import Array
from sgmc._data.families import Family
from sgmc._engine.dynamics import Dynamics
from sgmc._engine.plan import Chunk, Plan, State
from sgmc._models.mlp.layers import Layers

def has_avx2() -> bool: ...
def words(key: int, stream: int, chains: Array, blocks: Array) -> Array: ...
def standard_normals(
    key: int, stream: int, first_chain: int, chains: int, first: int, count: int
) -> Array: ...
def draw_batches(
    batches: Batches, key: int, first_chain: int, chains: int, first_index: int, count: int
) -> tuple[Array, Array]: ...
def pair_slots(table: Array) -> None: ...
def column_sums(X: Array, weights: Array | None, origin: Array) -> Array: ...
def lower_gram(X: Array, weights: Array) -> Array: ...
def squared_norms(X: Array, lower: Array) -> Array: ...
def row_terms(
    family: Family, y: Array, eta: Array, scores_only: bool
) -> tuple[Any, Array, Any]: ...

class Target:
    @property
    def error(self) -> BaseException | None: ...
    @property
    def max_lanes(self) -> int: ...

class DoubleWell(Target):
    def __init__(self, noise: float) -> None: ...

class Gaussian(Target):
    def __init__(self, mean: Array, precision: LinearMap, noise: float) -> None: ...

class GLM(Target):
    def __init__(
        self,
        X: Any,
        y: Array,
        offset: Array | None,
        weights: Array | None,
        family: Family,
        prior: PriorDensity,
        scale_prior: PriorDensity | None,
        expansion: Expansion | None,
    ) -> None: ...

class MLP(Target):
    def __init__(self, X: Any, y: Array, layers: Layers) -> None: ...
    def use_threads(self, threads: int) -> None: ...

class LDA(Target):
    def __init__(
        self,
        corpus: Any,
        topics: int,
        topic_prior: float,
        word_prior: float,
        least_weight: float,
        sweeps: int,
    ) -> None: ...
    def assign(
        self, weights: Array, rows: Array, key: int, counts: Array | None = None, last: bool = False
    ) -> Array: ...
    def seat(self, seating: Any, weights: Array, first: int, end: int, key: int) -> None: ...
    def reseat(self, seating: Any, rows: Array, key: int, chain: int, index: int) -> None: ...

class Callback(Target):
    def __init__(
        self,
        gradient: Callable[[Array], Any],
        log_density: Callable[[Array], Any] | None,
        conform: Callable[[str, Any, int], Array],
        dim: int,
        vectorized: bool,
    ) -> None: ...

class RowCallback(Target):
    def __init__(
        self,
        gradient: Callable[[Array], Array],
        estimate: Callable[[Array, Array, Array], Array],
        log_density: Callable[[Array], Array],
        dim: int,
    ) -> None: ...

class Runner:
    def __init__(self, target: Target, plan: Plan) -> None: ...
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

class Bounded(Target):
    def __init__(self, inner: Target, low: Array, high: Array) -> None: ...

class LowLevel(Target):
    def __init__(self, gradient: Any, log_density: Any, dim: int) -> None: ...

class Expression(Target):
    def __init__(self, library: Any, dim: int, lanes: int) -> None: ...

class RowExpression(Target):
    def __init__(
        self, library: Any, dim: int, values: Array, expansion: Expansion | None
    ) -> None: ...

def read_capsule(capsule: Any) -> tuple[int, int]: ...
def call_on_rows(given: Any, x: Array, table: Array, out: Array) -> bool: ...

class CTarget(Target):
    def __init__(self, capsule: Any) -> None: ...
    def at_points(
        self, points: Array, with_density: bool, rows: Array | None = None, row_scale: Any = None
    ) -> tuple[Array, Array]: ...

class Steps:
    def __init__(
        self,
        shapes: list[tuple[int, ...]],
        momentum: Array | None,
        key: int,
        dynamics: Dynamics,
        rows_from: Callable[[int], Array],
        limit: float,
        count: int,
    ) -> None: ...
    @property
    def count(self) -> int: ...
    def step(self, x: Any, gradient: Any) -> int: ...

def describe_capsule(capsule: Any) -> dict[str, Any]: ...
def api(version: int) -> Any: ...
