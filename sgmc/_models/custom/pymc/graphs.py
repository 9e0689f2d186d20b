"""What can be told from a PyTensor graph, or done to one, without running it."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor

from sgmc._core import Array

# In nanoseconds: to allocate a result, for a step of arithmetic on one element, and for a
# multiplication and an addition in BLAS.
NODE_WORK, ELEMENT_WORK, BLAS_WORK = 40.0, 0.7, 0.15
# Whole numbers that are so few are a shape, and not data.
MOST_AXES = 4


def as_tensor(graph: Variable) -> Variable:
    """Also of a variable from pymc.dims, whose axes have names."""
    return pt.as_tensor(graph, allow_xtensor_conversion=True)


def joined(graphs: Iterable[Variable]) -> Variable:
    return pt.concatenate([as_tensor(graph).ravel().astype("float64") for graph in graphs])


def containers(graphs: Sequence[Variable]) -> list[SharedVariable]:
    """The shared variables that hold data or sizes."""
    found = (v for v in ancestors(graphs) if isinstance(v, SharedVariable))
    return [v for v in found if not isinstance(v.type, RandomType)]


def freeze(graphs: Sequence[Variable]) -> list[Variable]:
    """With copies of all the arrays as constants, which lets PyTensor fold them and fix shapes."""
    copies = {v: v.type.make_constant(v.get_value()) for v in containers(graphs)}
    for v in ancestors(graphs):
        # A constant may share its memory with the caller's array.
        if isinstance(v, Constant) and isinstance(v.data, np.ndarray) and v.data.ndim:
            copies[v] = v.type.make_constant(v.data.copy())
    return clone_replace(list(graphs), copies)


def is_random(graphs: Sequence[Variable]) -> bool:
    """A random variable that lends only its shape does not count."""
    shapes = [v for v in ancestors(graphs) if v.owner and isinstance(v.owner.op, Shape | Shape_i)]
    return any(isinstance(v.type, RandomType) for v in ancestors(graphs, blockers=shapes))


def all_nodes(graphs: Sequence[Variable]) -> Iterator[Apply]:
    """With those inside loops and other nested graphs."""
    for node in toposort(graphs):
        yield node
        if isinstance(node.op, HasInnerGraph):
            yield from all_nodes(node.op.inner_outputs)


def lookups(graphs: Sequence[Variable]) -> list[Variable]:
    """The results of indexing by arrays, and those of loops that do so."""

    def looks_up(op: Op) -> bool:
        if isinstance(op, Scan):
            return bool(lookups(op.inner_outputs))
        return isinstance(op, AdvancedSubtensor | AdvancedIncSubtensor)

    return [node.outputs[0] for node in toposort(graphs) if looks_up(node.op)]


def reads_rows(graph: Variable, free: Collection[Variable], observed: Collection[Variable]) -> bool:
    """Whether its values might tell of an array in the model, as X @ beta tells of X.

    The `free` variables tell nothing, nor does an array's shape, nor a sum over all of it.
    """

    def hides(v: Variable) -> bool:
        op = v.owner and v.owner.op
        return isinstance(op, Shape | Shape_i) or (isinstance(op, Sum | Dot) and not v.type.ndim)

    hidden = {*free, *filter(hides, ancestors([graph], blockers=free))}
    for v in ancestors([graph], blockers=hidden):
        if v in hidden:
            continue
        if v in observed or _is_data(v):
            return True
        op = v.owner and v.owner.op
        if isinstance(op, HasInnerGraph) and any(reads_rows(o, (), ()) for o in op.inner_outputs):
            return True
    return False


def _is_data(v: Variable) -> bool:
    if isinstance(v, SharedVariable):
        return getattr(v.type, "ndim", 0) > 0
    if not isinstance(v, Constant) or not getattr(v.type, "ndim", 0):
        return False
    if not isinstance(v.data, np.ndarray):
        return True  # a sparse matrix
    values = v.data.ravel()
    return bool((values != values[:1]).any()) and not _is_pattern(values)


def _is_pattern(values: Array) -> bool:
    """A shape, or the places of a diagonal or a triangle, as LKJCholeskyCov's results use."""
    if values.dtype.kind != "i":
        return False
    side = math.isqrt(2 * len(values))
    patterns = [np.arange(len(values)), *np.tril_indices(side), *np.triu_indices(side)]
    return len(values) <= MOST_AXES or any(np.array_equal(values, own) for own in patterns)


def size_of(v: Variable, unknown: int = 1) -> int:
    """`unknown` stands for a length that is known only when the graph runs."""
    shape = getattr(v.type, "shape", ())
    known = math.prod(n for n in shape if n is not None)
    return max(known, unknown) if None in shape else known


def largest_size(graphs: Sequence[Variable]) -> int:
    return max(map(size_of, ancestors(graphs)))


def work(graphs: Sequence[Variable]) -> float:
    """Roughly the nanoseconds of one evaluation, once compiled."""
    unknown = largest_size(graphs)
    return sum(_node_work(node, unknown) for node in toposort(graphs))


def _node_work(node: Apply, unknown: int) -> float:
    op = getattr(node.op, "core_op", node.op)
    read = max((size_of(v, unknown) for v in node.inputs), default=1)
    made = max(size_of(v, unknown) for v in node.outputs)
    if isinstance(op, Scan):
        steps = node.inputs[0]
        count = int(steps.data) if isinstance(steps, Constant) else unknown
        return NODE_WORK + count * work(op.inner_outputs)
    if isinstance(op, Elemwise):
        fused = getattr(op.scalar_op, "fgraph", None)
        return NODE_WORK + ELEMENT_WORK * made * (len(fused.apply_nodes) if fused else 1)
    if isinstance(op, HasInnerGraph):
        return work(op.inner_outputs) + ELEMENT_WORK * made
    if isinstance(op, DimShuffle | Shape | Shape_i):
        return 1.0
    if isinstance(op, Dot):
        # With sides m, k and n, the three arrays' sizes multiply to the square of m k n.
        sizes = [size_of(v, unknown) for v in (*node.inputs, *node.outputs)]
        return 2 * NODE_WORK + BLAS_WORK * (math.sqrt(math.prod(sizes)) + read)
    if "linalg" in type(op).__module__:
        side = (getattr(node.inputs[0].type, "shape", ()) or (1,))[-1] or math.isqrt(unknown)
        return 5 * NODE_WORK + BLAS_WORK * (side * made + read)
    return NODE_WORK + ELEMENT_WORK * (made if op.view_map else max(read, made))
