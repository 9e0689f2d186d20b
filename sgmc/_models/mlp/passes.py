"""A network's forward and backward passes on a GPU, as a queue of launches that is prepared once.

The last layers are *narrow*, as far back as their weights are few and a tile of their activations
fits in shared memory. One kernel takes them forwards and back, since their products are over sooner
than cuBLAS could be called. If that is every layer, a gradient is one launch.

The layers before them are *wide*, and cuBLAS takes their products, for five launches a layer. CuPy
would copy any operand of a batch that is strided or transposed. So the kernels lay out the weights,
and keep activations by row and errors by unit, which makes every product one of plain matrices.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from math import ceil, isqrt, prod
from typing import NamedTuple

import numpy as np

from sgmc._core import Batches, DeviceArray
from sgmc._core.device import cupy
from sgmc._engine.backends.cuda import arguments, layout
from sgmc._engine.backends.cuda.arguments import Request, Struct
from sgmc._engine.backends.cuda.kernels import Estimates, Launch, Variant
from sgmc._engine.backends.cuda.layout import MOST_WARPS, WARP, WARPS_AT_ONCE, Layout

from .layers import Layers

# The most that the narrow layers may have. A tile's products then take about as long as the
# launches of one more wide layer would.
NARROW_WEIGHTS = 2**15
# The rows that a tile may have. A warp's lanes divide evenly among each.
TILES = 32, 16, 8
THREADS = MOST_WARPS * WARP


def padded(units: int) -> int:
    """cuBLAS's best kernels need every row of a matrix to be aligned to 16 bytes."""
    return 4 * ceil(units / 4)


class Split(NamedTuple):
    """How the work of some gradients is divided. `Pass` in mlp.cuh explains the first four."""

    wide: int
    rows: int
    tile: int
    stride: int
    blocks: Layout  # of the narrow layers' kernel


def split(layers: Layers, points: int, count: int, itemsize: int, multiprocessors: int) -> Split:
    """For gradients of `count` rows each."""
    widths, depth = layers.widths, len(layers.gains)

    def stride(wide: int) -> int:
        """It is odd, so that rows begin in different banks."""
        return sum(width + 1 for width in widths[wide:]) | 1

    def fits(wide: int, tile: int) -> bool:
        return tile * stride(wide) * itemsize <= layout.SHARED_BYTES

    few = (wide for wide in range(depth) if layers.sizes[wide:].sum() <= NARROW_WEIGHTS)
    wide = next((wide for wide in few if fits(wide, TILES[-1])), depth)
    # Long tiles read the weights least often, but short ones keep more multiprocessors busy.
    filling = (t for t in TILES if t < 2 * count and points * ceil(count / t) >= multiprocessors)
    tile = next((tile for tile in filling if fits(wide, tile)), TILES[-1])

    tiles, threads = ceil(count / tile), THREADS
    if wide:
        # The wide layers hold four numbers a unit for each row, so they take rows in blocks.
        room = max(layout.BUFFER_BYTES // (points * itemsize), 4 * layers.dim)
        units = padded(widths[0] + 1) + 4 * sum(padded(width + 1) for width in widths[1 : wide + 1])
        tiles = ceil(tiles / ceil(tiles / max(1, room // (tile * units))))
    else:
        # A thread takes 16 entries of a product.
        entries = int(max(tile * max(widths), *layers.sizes))
        threads = min(THREADS, max(WARP, 2 ** (ceil(entries / 16) - 1).bit_length()))
    to_fill = WARPS_AT_ONCE * multiprocessors * WARP // (threads * points)
    # One thread adds up a coordinate's parts, which soon costs more than sharing the tiles saves.
    parts = max(1, min(tiles, to_fill, isqrt(64 * tiles)))
    blocks = Layout(points, layers.dim, threads, parts, tile * stride(wide) * itemsize)
    return Split(wide, tiles * tile, tile, stride(wide), blocks)


class Passes:
    """An Estimator. `net` is the struct of the layers and their data."""

    def __init__(
        self,
        layers: Layers,
        net: Struct,
        batches: Batches | None,
        request: Request,
        multiprocessors: int,
    ) -> None:
        points, empty = len(request.points), cupy().empty
        self.dtype = dtype = request.points.dtype.type
        count = batches.size if batches else net["X"]["n_rows"]
        self.split = work = split(layers, points, count, request.points.itemsize, multiprocessors)
        self.firsts = range(0, count, work.rows)

        part_size = layers.dim - int(layers.sizes[: work.wide].sum())
        parts = empty((points, work.blocks.parts, part_size), dtype)
        self.estimates = Estimates(
            empty((points, 1, layers.dim), dtype) if work.wide else parts,
            empty(parts.shape[:2], np.float64) if request.with_density else None,
        )
        scheme = batches and arguments.minibatch(batches, None, dtype)["batches"]
        sizes = {name: getattr(work, name) for name in ("wide", "rows", "tile", "stride")}
        self.structs = {
            "request": request.struct(*self.estimates),
            "net": net,
            "pass": {"batches": scheme, **sizes, "part_size": part_size, "parts": parts},
        }
        # What comes between the gathering and the narrow layers, and between those and collecting.
        self.forward: list[Callable[[], object]] = []
        self.backward: list[Callable[[int], object]] = []
        last = self._prepare_wide(layers, multiprocessors) if work.wide else None
        self.narrow = self._launch("mlp_narrow", work.blocks, last=last)

    def __call__(self, index: int) -> Estimates:
        if not self.split.wide:
            self.narrow(index, 0)
            return self.estimates
        for first in self.firsts:
            self.gather(index, first, self.weights)
            for forward in self.forward:
                forward()
            self.narrow(index, first)
            for backward in self.backward:
                backward(first)
            self.collect(first, self.products, self.split.blocks.parts)
        return self.estimates

    def _prepare_wide(self, layers: Layers, multiprocessors: int) -> Struct:
        """Returns the struct of the last wide layer."""
        rows, points = self.split.rows, self.split.blocks.chains
        sides = [(padded(i + 1), padded(o)) for i, o in pairwise(layers.widths)][: self.split.wide]
        self.weights, weights = self._carved([(points, *side) for side in sides])
        self.products, products = self._carved([(points, *side[::-1]) for side in sides])
        zeros = partial(cupy().zeros, dtype=self.dtype)
        wide = [
            {
                "layer": layer,
                "inputs": zeros((points, rows, inputs)),
                "sums": zeros((points, rows, outputs)),
                "errors": zeros((points, outputs, rows)),
                "returned": zeros((points, inputs, rows)) if layer else None,
            }
            for layer, (inputs, outputs) in enumerate(sides)
        ]
        # These kernels only move memory, and are light enough for four times the usual warps.
        to_fill = ceil(4 * WARPS_AT_ONCE * multiprocessors / (MOST_WARPS * points))
        useful = ceil(max(rows / MOST_WARPS, layers.dim / THREADS / 4))
        spread = Layout(points, layers.dim, THREADS, min(to_fill, useful))
        by_tiles = self.split.blocks._replace(block_bytes=0)
        self.gather = self._launch("mlp_gather", spread, wide=wide[0])
        self.collect = self._launch("mlp_collect", spread)
        for layer, own in enumerate(wide):
            back = [_product(own["errors"], own["inputs"], products[layer])]
            if layer:
                pair = {"before": wide[layer - 1], "after": own}
                self.forward.append(self._launch("mlp_activate", spread, **pair))
                back.append(_product(weights[layer], own["errors"], own["returned"]))
                back.append(self._launch("mlp_errors", by_tiles, **pair))
            self.forward.append(_product(own["inputs"], weights[layer], own["sums"]))
            self.backward[:0] = back
        return wide[-1]

    def _carved(self, shapes: list[tuple[int, ...]]) -> tuple[DeviceArray, list[DeviceArray]]:
        """One array of zeros, and its pieces."""
        ends = list(accumulate(map(prod, shapes), initial=0))
        whole = cupy().zeros(ends[-1], self.dtype)
        spans = zip(pairwise(ends), shapes, strict=True)
        return whole, [whole[start:end].reshape(shape) for (start, end), shape in spans]

    def _launch(self, kernel: str, blocks: Layout, **own: Struct | None) -> Launch:
        return Launch(Variant(kernel, self.dtype), blocks, **self.structs, **own)


def _product(left: DeviceArray, right: DeviceArray, out: DeviceArray) -> Callable[..., object]:
    """It is the same for every block of rows."""
    matmul = cupy().matmul
    return lambda *_: matmul(left, right, out=out)
