"""Device arrays on the host. Like CuPy's, they never mix with NumPy's or turn into them."""

import functools
import types

import cupy
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# Bytes either side of an allocation, which no kernel may change.
GUARD = 64
VIEWS = {"reshape", "swapaxes", "transpose", "view"}


class Traffic:
    """Running counts. A download makes the host wait, and an operation is a launch of CuPy's."""

    downloads = operations = bytes_down = bytes_up = 0


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, values):
        self.values = np.asarray(values)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        assert method == "__call__" and hasattr(cupy, ufunc.__name__), (ufunc, method)
        return on_device(ufunc)(*inputs, **options)

    def __array_function__(self, function, types, inputs, options):
        module = cupy.linalg if function.__module__ == "numpy.linalg" else cupy
        assert hasattr(module, function.__name__), function
        return on_device(function)(*inputs, **options)

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(cupy.ndarray, name):
            raise AttributeError(name)
        found = getattr(self.values, name)
        return on_device(found) if callable(found) else wrap(found)

    def __getitem__(self, index):
        return DeviceArray(self.values[unwrap(index, allow_host=True)])

    def __setitem__(self, index, values):
        Traffic.operations += 1
        self.values[unwrap(index, allow_host=True)] = unwrap(values)

    def __len__(self):
        return len(self.values)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        return self

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self.values.ctypes.data)

    def get(self, out=None):
        Traffic.downloads += 1
        Traffic.bytes_down += self.nbytes
        if out is None:
            return self.values.copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype) and out.flags.c_contiguous
        out[...] = self.values
        return out


def unwrap(value, allow_host=False):
    if isinstance(value, DeviceArray):
        return value.values
    if isinstance(value, list | tuple):
        return type(value)(unwrap(item, allow_host) for item in value)
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError("Unsupported type numpy.ndarray: it was never moved to the device.")
    return value


def wrap(value):
    return DeviceArray(value) if isinstance(value, np.ndarray | np.generic) else value


def on_device(function):
    @functools.wraps(function)
    def call(*inputs, **options):
        Traffic.operations += getattr(function, "__name__", None) not in VIEWS
        options = {name: unwrap(value) for name, value in options.items()}
        with np.errstate(all="ignore"):
            return wrap(function(*unwrap(inputs), **options))

    return call


def guarded(shape, dtype):
    """An array of NaN, and the memory that holds it between two guards."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.full(size + 2 * GUARD, 0xFF, np.uint8)
    return DeviceArray(memory[GUARD:-GUARD].view(dtype).reshape(shape)), memory


def is_intact(memory):
    return (memory[:GUARD] == 0xFF).all() and (memory[-GUARD:] == 0xFF).all()
