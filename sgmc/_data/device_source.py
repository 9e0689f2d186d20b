"""A matrix on a GPU, for work on the host, whose memory it may not fit."""

from typing import Any

from sgmc._core import Array, machine
from sgmc._core.device import as_cupy, host_values, on_device, to_host

from . import chunked
from .array_sources import Source


class DeviceSource(Source):
    def _slice(self, start: int, stop: int) -> Array:
        return to_host(self.array[start:stop])


def host_rows(X: Any) -> Any:
    """As `host_values`, but a matrix too large to load is fetched by its rows, as a file's are."""
    if on_device(X) and (array := as_cupy(X)).ndim == 2:
        most = min(chunked.SMALL_BYTES, chunked.SHARE_OF_MEMORY * machine.allowance())
        if array.nbytes > most:
            return chunked.Chunked([DeviceSource(array)], to_host)
    return host_values(X)
