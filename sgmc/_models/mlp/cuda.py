"""A network with its data on the device, where the tuner's passes then run too."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from sgmc._core import Array, DeviceArray
from sgmc._core.device import to_device, to_host
from sgmc._data.design import DeviceCsr, is_sparse
from sgmc._engine import Plan
from sgmc._engine.backends.cuda import layout
from sgmc._engine.backends.cuda.arguments import Request, Struct
from sgmc._engine.backends.cuda.binding import Binding, overridden
from sgmc._engine.backends.cuda.kernels import Estimator

from .network import Network
from .passes import Passes


class NetworkBinding(Binding):
    density: "DevicePasses"

    def upload(self) -> None:
        self.density = overridden(self.density, DevicePasses)
        self.density.net, self.density.multiprocessors = _upload(self.density), self.multiprocessors

    def estimator(self, plan: Plan, request: Request) -> Estimator:
        model = self.density
        return Passes(model.layers, model.net, plan.batches, request, self.multiprocessors)


class DevicePasses(Network):
    """Its `rows` stay where they were given, and the kernels read `net`. Points are on the host."""

    net: Struct
    multiprocessors: int

    def with_rows(self, arrays: Sequence[Any]) -> Self:
        twin = super().with_rows(arrays)
        twin.net = _upload(twin)
        return twin

    def log_density(self, x: Array) -> Array:
        return self._evaluate(x, with_density=True)

    def gradient(self, x: Array) -> Array:
        return self._evaluate(x, with_density=False).astype(float, copy=False)

    def _evaluate(self, x: Array, *, with_density: bool) -> Array:
        dtype = np.float32 if x.dtype == np.float32 else np.float64

        def of_group(points: Array) -> Array:
            request = Request(to_device(points, dtype), with_density=with_density)
            passes = Passes(self.layers, self.net, None, request, self.multiprocessors)
            gradient, value = passes(0).totals()
            return to_host(value if with_density else gradient)

        # The passes hold up to eight vectors a point.
        size = max(1, layout.BUFFER_BYTES // (8 * self.dim * x.itemsize))
        return np.concatenate([of_group(x[at : at + size]) for at in range(0, len(x), size)])


def _upload(model: Network) -> Struct:
    """`Network` in mlp.cuh."""
    layers, (X, y, *_) = model.layers, model.rows
    csr = DeviceCsr(X) if is_sparse(X) else None

    def words(array: Any) -> DeviceArray:
        return to_device(array, X.dtype).view(np.int32)

    return {
        "X": {
            "n_rows": model.n_rows,
            "is_double": X.dtype == np.float64,
            "values": words(csr.data if csr else X),
            "indptr": csr.indptr if csr else None,
            "indices": csr.indices if csr else None,
            "centre": words(layers.centre),
            "inverse_scale": words(layers.inverse_scale),
        },
        "y": to_device(y, np.float64),
        "layers": len(layers.gains),
        "widths": to_device(layers.widths, np.int64),
        "starts": to_device([0, *(span.stop for span in layers.spans)], np.int64),
        "gains": to_device(layers.gains, np.float64),
        "is_tanh": layers.activation == "tanh",
        **{name: getattr(layers, name) for name in ("learned", "regression", "level", "unit")},
    }
