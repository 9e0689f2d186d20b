"""A model's variables at many draws: by NumPy, which needs no compiling, unless that is slow."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import Function, Mode
from pytensor.graph import Variable, rewrite_graph
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import Elemwise

from sgmc._core import Array

from . import graphs
from .compiled import PointFunction, quietly

# The most values in an array that is made for a block of draws.
BLOCK = 2**20
# With more elements than this for Python to loop over in each draw, compiling is the quicker.
MOST_LOOPED = 200
REWRITES = ("canonicalize", "stabilize", "ShapeOpt", "local_check_parameter_to_ninf_switch")


def interpreted(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Function:
    """For what runs once, or spends its time in NumPy."""
    mode = Mode(linker="py", optimizer="fast_compile")
    with quietly():
        return pm.compile(inputs, outputs, random_seed=0, mode=mode, on_unused_input="ignore")


def first_line(error: Exception) -> str:
    """PyTensor adds a page about the node that raised."""
    return str(error).partition("\n")[0]


class Values:
    """A vector of `size` that is a graph of the vector `x`. It is prepared on its first use."""

    def __init__(self, x: Variable, graph: Variable, size: int) -> None:
        self._x, self._graph, self._size = x, graph, size
        self._lock = threading.Lock()
        self._prepared: tuple[Callable[[Array], Array], int] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Values, (self._x, self._graph, self._size)

    def __call__(self, points: Array) -> Array:
        out = np.empty((len(points), self._size))
        with self._lock, np.errstate(all="ignore"):
            function, length = self._prepare()
            for first in range(0, len(points), length):
                out[first : first + length] = function(points[first : first + length])
        return out

    def _prepare(self) -> tuple[Callable[[Array], Array], int]:
        """A function of a block of points, and the length of a block."""
        if self._prepared is None:
            with quietly():
                graph = rewrite_graph(clone_replace(self._graph), include=REWRITES)
                function = _vectorized(self._x, graph) or _one_by_one(self._x, graph)
            largest = max(graphs.largest_size([graph]), self._size, 1)
            self._prepared = function, max(1, BLOCK // largest)
        return self._prepared


def _vectorized(x: Variable, graph: Variable) -> Callable[[Array], Array] | None:
    if graphs.is_random([graph]) or _looped(graph) > MOST_LOOPED:
        return None
    points = pt.tensor("points", shape=(None, *x.type.shape), dtype="float64")
    # PyTensor cannot vectorise every op, such as those on sparse matrices.
    with suppress(NotImplementedError, TypeError, ValueError):
        function = interpreted([points], [vectorize_graph(graph, {x: points})])
        return lambda block: function(block)[0]
    return None


def _looped(graph: Variable) -> float:
    """How many elements of a draw NumPy has no function for."""
    count, unknown = 0, graphs.largest_size([graph])
    for node in graphs.all_nodes([graph]):
        if isinstance(node.op, Scan):
            return np.inf
        if isinstance(node.op, Elemwise) and not getattr(node.op.scalar_op, "nfunc_spec", None):
            count += graphs.size_of(node.outputs[0], unknown)
    return count


def _one_by_one(x: Variable, graph: Variable) -> Callable[[Array], Array]:
    function = PointFunction(x, [graph])
    return lambda block: np.array([function(point)[0] for point in block])
