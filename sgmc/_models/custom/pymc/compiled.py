"""A log density and its gradient as one compiled call, which the loops make without the GIL."""

import ctypes
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.link.numba.dispatch  # noqa: F401 (it sets filters, which `quietly` would undo)
from numba.core.dispatcher import Dispatcher
from numba.core.errors import NumbaError, NumbaWarning
from numba.extending import intrinsic
from pytensor.compile import Function, Mode
from pytensor.graph import Variable

from sgmc._core import Array

# From include/sgmc.h.
CAPSULE_NAME, ABI_VERSION = b"sgmc.target", 1
# A request is read as an array of pointers, of which these are its x, gradient and log_density.
X, GRADIENT, LOG_DENSITY = 1, 2, 3
POINT = numba.float64[::1]
EVALUATE = numba.intc(
    numba.types.voidptr, numba.types.CPointer(numba.types.CPointer(numba.float64))
)


class TargetStruct(ctypes.Structure):
    """sgmc_target."""

    _fields_ = (
        *((n, ctypes.c_int32) for n in ("version", "real_bytes", "has_log_density", "noisy")),
        *((n, ctypes.c_int64) for n in ("dim", "max_lanes", "scratch_bytes", "n_rows")),
        *((n, ctypes.c_void_p) for n in ("names", "data", "evaluate", "scalar_gradient")),
    )


@contextmanager
def quietly() -> Iterator[list[warnings.WarningMessage]]:
    """PyTensor and Numba advise on settings that the caller did not choose, such as their BLAS."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught


class PointFunction:
    """A graph of the one vector `x`, compiled by Numba if it can be. Threads may share it.

    `calls_python` is true if any op needs the interpreter.
    """

    def __init__(self, x: Variable, outputs: Sequence[Variable]) -> None:
        (self.dim,), self._lock = x.type.shape, threading.Lock()
        in_mode = partial(pm.compile, [x], outputs, random_seed=0, on_unused_input="ignore")
        with quietly() as caught:
            try:
                self.function: Function = in_mode(mode="NUMBA")
                # Random numbers are drawn from a state, which only PyTensor's own call updates.
                self._is_jitted = not self.function.get_shared()
                if self._is_jitted:
                    self.function.vm.jit_fn.get_call_template((POINT,), {})
            except (NumbaError, NotImplementedError):
                self.function = in_mode(mode=Mode(linker="vm", optimizer="fast_run"))
                self._is_jitted = False
        in_object_mode = any("object mode" in str(warning.message) for warning in caught)
        self.calls_python = in_object_mode or not self._is_jitted

    def __getstate__(self) -> dict[str, object]:
        """The graph travels as it was rewritten, so that another process rounds alike."""
        return {name: v for name, v in vars(self).items() if name not in ("_lock", "_evaluate")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @property
    def outputs(self) -> list[Variable]:
        """As they were rewritten."""
        return self.function.maker.fgraph.outputs

    def __call__(self, x: Array) -> Sequence[Array]:
        x = np.array(x, np.float64)
        if not self.calls_python:
            return self.function.vm.jit_fn(x)
        # An op in Python may keep things between calls, as PyTensor's own functions do.
        with self._lock:
            return self.function.vm.jit_fn(x) if self._is_jitted else self.function(x)


class LogDensity(PointFunction):
    """Its outputs are the log density and the gradient."""

    def at(self, x: Array) -> tuple[float, Array]:
        """NaN on a trajectory that has blown up, or where a matrix cannot be factored."""
        if np.isfinite(x).all():
            try:
                value, gradient = self(x)
                return float(value), gradient
            except np.linalg.LinAlgError:
                pass
        return np.nan, np.full(self.dim, np.nan)

    def capsule(self) -> object:
        """An sgmc_target, which lasts as long as this object. Only if it does not call Python."""
        arguments = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
        new = ctypes.PYFUNCTYPE(ctypes.py_object, *arguments)(("PyCapsule_New", ctypes.pythonapi))
        return new(ctypes.addressof(self._evaluate[1]), CAPSULE_NAME, None)

    @cached_property
    def _evaluate(self) -> tuple[object, TargetStruct]:
        """The first owns the machine code that the second points to."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NumbaWarning)
            code = numba.cfunc(EVALUATE)(_answerer(_by_address(self.function.vm.jit_fn), self.dim))
        sizes = {"real_bytes": 8, "dim": self.dim, "max_lanes": 1}
        return code, TargetStruct(ABI_VERSION, has_log_density=1, evaluate=code.address, **sizes)


def _by_address(jitted: Dispatcher) -> Callable[[Array], tuple[Array, Array]]:
    """For Numba code to call. A plain call would copy the function in and optimise it all again,
    and one through its C wrapper would print its exceptions, not raise them."""
    _, _, argument_types, _ = jitted.get_call_template((POINT,), {})
    compiled = jitted.overloads[tuple(argument_types)]
    # PyTensor's function may take *args. Numba passes a tuple as its items, so that is all one.
    signature = compiled.signature.return_type(POINT)
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)

    def generate(context: Any, builder: Any, _: object, arguments: object) -> object:
        convention, types = context.call_conv, (signature.return_type, signature.args)
        pointer = convention.get_function_type(*types).as_pointer()
        function = builder.inttoptr(context.get_constant(numba.uintp, address), pointer)
        status, result = convention.call_function(builder, function, *types, arguments)
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return result

    return intrinsic(lambda typing_context, x: (signature, generate))


def _answerer(function: Callable[[Array], tuple[Array, Array]], dim: int) -> Callable[..., int]:
    """Numba allocates each call's arrays afresh, and so threads share nothing that is written."""

    def evaluate(data: object, request: Sequence[Array]) -> int:
        x, out = numba.carray(request[X], dim), request[GRADIENT]
        value, is_sound = np.nan, True
        for j in range(dim):
            is_sound &= np.isfinite(x[j])
        if is_sound:
            try:
                log_density, gradient = function(x)
                value = log_density.item()
                for j in range(dim):
                    out[j] = gradient[j]
            except Exception:
                # As when a matrix cannot be factored. The check of the start shows other faults.
                is_sound = False
        if not is_sound:
            for j in range(dim):
                out[j] = np.nan
        if numba.carray(request[LOG_DENSITY], 1).ctypes.data:
            request[LOG_DENSITY][0] = value
        return 1

    return evaluate
