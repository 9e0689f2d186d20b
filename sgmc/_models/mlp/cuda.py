"""A network's passes in CuPy, which feed the staged kernels without a wait for the device."""

from dataclasses import replace
from typing import Any

from sgmc._core import Array, Batches, DeviceArray
from sgmc._core.device import cupy, to_device, to_host
from sgmc._data.design import design_of, is_sparse
from sgmc._engine.backends.cuda.binding import ArrayBinding, overridden

from .network import Network

# Shuffled rows are drawn on the host, about this many at a time.
ROWS_AHEAD = 2**16


class NetworkBinding(ArrayBinding):
    density: Network
    _ahead: tuple[object, DeviceArray] = None, None

    def upload(self) -> None:
        X, y, *_ = self.density.rows
        X = _dense(X) if is_sparse(X) else to_device(X)
        self.twin = twin = self.density.with_rows([X, to_device(y), None, None])
        twin.layers = twin.layers.beside(X)
        self.density = overridden(twin, HostPoints)

    def draw(self, batches: Batches, key: int, chains: int, index: int) -> tuple[Array, Array]:
        # Consecutive shuffled batches are the pieces of one long one.
        most = max(1, ROWS_AHEAD // (chains * batches.size)) if batches.scheme == "shuffle" else 1
        steps = 2 ** (min(most, 1 + index).bit_length() - 1)
        stretch, step = divmod(index, steps)
        if self._ahead[0] != (wanted := (batches, key, chains, steps, stretch)):
            drawn, _ = replace(batches, size=steps * batches.size).draw(key, chains, stretch)
            self._ahead = wanted, to_device(drawn.reshape(chains, steps, -1))
        rows = self._ahead[1][:, step]
        return rows, cupy().zeros(rows.shape, self.dtype) + batches.n_rows / batches.size


class HostPoints(Network):
    """The rows are on the device, and the tuner's points are not."""

    def log_density(self, x: Array) -> Array:
        return to_host(super().log_density(to_device(x)))

    def gradient(self, x: Array) -> Array:
        return to_host(super().gradient(to_device(x)))


def _dense(X: Any) -> DeviceArray:
    dense = cupy().empty(X.shape, X.dtype)
    for rows in design_of(X).blocks(X.shape[1]):
        dense[rows] = to_device(X[rows].toarray())
    return dense
