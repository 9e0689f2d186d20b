"""Arrays that may live on a GPU. CuPy is imported only once one does.

NumPy's functions hand CuPy arrays on to CuPy, so the passes over a regression's data are written
once. They need only put their small operands `beside` the data, and bring results `to_host`.
"""

import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .extras import optional

# DLPack's codes for CUDA memory, plain and managed.
CUDA_MEMORY = (2, 13)
# Up to this size an upload is queued from a pinned copy, which CuPy's pool then keeps for good.
# Larger ones go in blocks of this size, which pin nothing but wait for the work queued before them.
UPLOAD_BYTES = 2**22
# XLA's kernels refuse an argument whose address is not a multiple of this, or that has gaps.
ALIGNMENT = 16
# A cupy.ndarray, for which there are no type stubs.
DeviceArray = Any


def cupy() -> Any:
    # A staged step may come here several times, and importing is slow even when it has been done.
    return sys.modules.get("cupy") or optional("cupy", "gpu")


def on_device(data: Any) -> bool:
    if not isinstance(data, np.ndarray) and hasattr(type(data), "__dlpack_device__"):
        # Arrow raises for any column that DLPack cannot carry, and JAX for a sharded array.
        with suppress(TypeError, BufferError):
            return data.__dlpack_device__()[0] in CUDA_MEMORY
    return False


def as_cupy(data: object) -> DeviceArray:
    """Any library's device array, without a copy."""
    return data if isinstance(data, cupy().ndarray) else cupy().from_dlpack(data)


def require_current(what: str, *arrays: Any) -> None:
    """CuPy would copy an array from another GPU in silence, or read it from there at a crawl."""
    for array in filter(on_device, arrays):
        _require_device(what, array.__dlpack_device__()[1])


def _require_device(what: str, own: int) -> None:
    if own != (current := cupy().cuda.runtime.getDevice()):
        raise ValueError(
            f"{what} is on GPU {own}, but CuPy's current device is GPU {current}, and sgmc works "
            f"on that one alone. Make this call inside `with cupy.cuda.Device({own}):`, or move "
            f"the array to GPU {current}."
        )


def to_device(array: Any, dtype: DTypeLike | None = None) -> DeviceArray:
    """A C-ordered CuPy array on the current device, copied only if need be. None stays None."""
    if array is None:
        return None
    library = cupy()
    if isinstance(array, library.ndarray) or on_device(array):
        array = as_cupy(array)
        _require_device("An array", array.device.id)
    elif hasattr(array, "nbytes"):
        dtype = np.dtype(dtype or array.dtype).newbyteorder("=")
        # A Chunked is never read whole.
        if array.size * dtype.itemsize > UPLOAD_BYTES or hasattr(type(array), "spans"):
            moved = library.empty(array.shape, dtype)
            upload(moved, array)
            return moved
    return library.asarray(array, dtype=dtype, order="C")


def upload(out: DeviceArray, array: Any) -> None:
    """Fill a C-ordered array from one on the host, or a Chunked, converting a block at a time."""
    row_bytes = max(1, out.nbytes // max(1, len(out)))
    if row_bytes > UPLOAD_BYTES:
        for i in range(len(out)):
            upload(out[i], array[i : i + 1][0])
        return
    size = UPLOAD_BYTES // row_bytes
    for first in range(0, len(out), size):
        rows = slice(first, first + size)
        out[rows].set(np.ascontiguousarray(array[rows], out.dtype))


def aligned(array: DeviceArray) -> DeviceArray:
    """As any library will take it by DLPack. A view, such as a slice of rows, may need a copy."""
    is_fit = array.flags.c_contiguous and array.data.ptr % ALIGNMENT == 0
    return array if is_fit else array.copy()


def to_host(data: Any) -> Any:
    """From whichever GPU holds it."""
    return as_cupy(data).get() if on_device(data) else data


def host_values(value: Any) -> Any:
    """What a caller gave, with every device array in it as NumPy or SciPy would have it."""
    if isinstance(value, np.ndarray | float | int):
        return value
    if on_device(value):
        return to_host(value)[()]  # CuPy has no scalars, and gives arrays with no axes instead
    if isinstance(value, dict) and _may_hold_arrays(value.values()):
        return {name: host_values(item) for name, item in value.items()}
    if isinstance(value, list | tuple) and _may_hold_arrays(value):
        return (list if isinstance(value, list) else tuple)(map(host_values, value))
    sparse = sys.modules.get("cupyx.scipy.sparse")
    return value.get() if sparse and sparse.issparse(value) else value


def _may_hold_arrays(items: Iterable[object]) -> bool:
    """A long list of numbers is not worth a call for each."""
    kinds = set(map(type, items)) - {np.ndarray}
    return any(issubclass(k, dict | list | tuple) or hasattr(k, "__dlpack__") for k in kinds)


def beside(reference: Any, array: Any) -> Any:
    if not on_device(reference):
        return array
    _require_device("The data", reference.__dlpack_device__()[1])
    return to_device(array)


def special(reference: object) -> ModuleType:
    """The module of special functions for an array."""
    return import_module("cupyx.scipy.special" if on_device(reference) else "scipy.special")
