"""Arrays that may live on a GPU. CuPy is imported only once one does.

NumPy's functions hand CuPy arrays on to CuPy, so the passes over a regression's data are written
once. They need only put their small operands `beside` the data, and bring results `to_host`.
"""

from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .validation import optional

# DLPack's codes for CUDA memory, plain and managed.
CUDA_MEMORY = (2, 13)
# A cupy.ndarray, for which there are no type stubs.
DeviceArray = Any


def cupy() -> Any:
    return optional("cupy", "gpu")


def on_device(data: Any) -> bool:
    if not isinstance(data, np.ndarray) and hasattr(type(data), "__dlpack_device__"):
        # Arrow raises for any column that DLPack cannot carry.
        with suppress(TypeError):
            return data.__dlpack_device__()[0] in CUDA_MEMORY
    return False


def as_cupy(data: object) -> DeviceArray:
    """Any library's device array, without a copy."""
    return data if isinstance(data, cupy().ndarray) else cupy().from_dlpack(data)


def to_device(array: Any, dtype: DTypeLike | None = None) -> DeviceArray:
    """A C-ordered CuPy array, copied only if need be. None stays None."""
    if hasattr(type(array), "spans"):  # a Chunked, which may not fit in the host's memory
        moved = cupy().empty(array.shape, dtype or array.dtype)
        for rows in array.spans():
            moved[rows] = to_device(array[rows])
        return moved
    return None if array is None else cupy().asarray(array, dtype=dtype, order="C")


def to_host(data: Any) -> Any:
    return as_cupy(data).get() if on_device(data) else data


def beside(reference: object, array: Any) -> Any:
    return to_device(array) if on_device(reference) else array


def special(reference: object) -> ModuleType:
    """The module of special functions for an array."""
    return import_module("cupyx.scipy.special" if on_device(reference) else "scipy.special")
