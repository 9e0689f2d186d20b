"""Device arrays on the host. Like CuPy's, they never mix with NumPy's or turn into them."""

import functools
import threading
import types

import cupy
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# Bytes either side of an allocation, which no kernel may change.
GUARD = 64
VIEWS = {"reshape", "swapaxes", "transpose", "view"}


class Traffic:
    """Running counts. A download or a `set` makes the host wait, and an operation is a launch of
    CuPy's. `bytes_across` went from one GPU to another."""

    downloads = sets = operations = bytes_down = bytes_up = bytes_across = 0


class Current(threading.local):
    """Each thread begins on the first GPU."""

    device, earlier = 0, ()


current = Current()


class Device:
    def __init__(self, number=None, attributes=None):
        self.id, self.attributes = current.device if number is None else number, attributes

    def use(self):
        current.device = self.id

    def __enter__(self):
        current.earlier += (current.device,)
        self.use()
        return self

    def __exit__(self, *exception):
        current.device, current.earlier = current.earlier[-1], current.earlier[:-1]


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, values, device=None):
        self.values, self.device = np.asarray(values), device or Device()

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
        return on_device(found, self) if callable(found) else wrap(found, self.device)

    def __getitem__(self, index):
        part = self.values[unwrap(index, allow_host=True)]
        if isinstance(part, np.generic) and isinstance(index, int):
            part = self.values[index, ...]  # CuPy has no scalars, so this too is a view
        if not isinstance(index, int | slice) and not np.may_share_memory(part, self.values):
            unwrap(self)
        return DeviceArray(part, self.device)

    def __setitem__(self, index, values):
        Traffic.operations += 1
        unwrap(self)[unwrap(index, allow_host=True)] = unwrap(values)

    def __len__(self):
        return len(self.values)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __dlpack_device__(self):
        return 2, self.device.id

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

    def set(self, array):
        assert isinstance(array, np.ndarray) and self.flags.c_contiguous
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        Traffic.sets += 1
        Traffic.bytes_up += self.nbytes
        self.values[...] = np.asarray(array, order="C")


def unwrap(value, allow_host=False):
    if isinstance(value, DeviceArray):
        # CuPy would read it from the other GPU, slowly, wherever the two are linked.
        assert value.device.id == current.device, "an array is not on the current device"
        return value.values
    if isinstance(value, list | tuple):
        return type(value)(unwrap(item, allow_host) for item in value)
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError("Unsupported type numpy.ndarray: it was never moved to the device.")
    return value


def wrap(value, device=None):
    return DeviceArray(value, device) if isinstance(value, np.ndarray | np.generic) else value


def on_device(function, owner=None):
    """`owner` is the array whose method it is."""

    @functools.wraps(function)
    def call(*inputs, **options):
        if getattr(function, "__name__", None) not in VIEWS:
            Traffic.operations += 1
            unwrap(owner)
        options = {name: unwrap(value) for name, value in options.items()}
        with np.errstate(all="ignore"):
            return wrap(function(*unwrap(inputs), **options), getattr(owner, "device", None))

    return call


def guarded(shape, dtype):
    """An array of NaN, and the memory that holds it between two guards."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.full(size + 2 * GUARD, 0xFF, np.uint8)
    return DeviceArray(memory[GUARD:-GUARD].view(dtype).reshape(shape)), memory


def is_intact(memory):
    return memory[:GUARD].tobytes() == memory[-GUARD:].tobytes() == b"\xff" * GUARD
