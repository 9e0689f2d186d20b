"""Functions that the caller has compiled, with Numba, ctypes, cffi or Cython."""

import ctypes
import re
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from sgmc import _native
from sgmc._core import Array

from .convention import BOTH

# How the libraries spell a 64-bit integer.
INTEGER = r"(long|longlong|\w*int64(_t)?|\w*intp(_t)?|intptr_t|(Py_)?ssize_t|size_t|ptrdiff_t)"
# A NaN that no arithmetic makes, which marks what a function has not written.
UNWRITTEN = 0x7FF8_5A5A_5A5A_5A5A


def is_low_level(function: object) -> bool:
    import scipy

    kind = type(function)
    return (
        isinstance(function, scipy.LowLevelCallable)
        or kind.__module__ == "_cffi_backend"
        or any(base.__name__ in ("CFunc", "CFuncPtr", "PyCapsule") for base in kind.__mro__)
    )


class LowLevel:
    """A C function that writes `size` numbers. Python can call it too, and then checks that.

    One whose name is BOTH first has a place for the log density.
    """

    def __init__(
        self, name: str, function: object, size: int, inputs: tuple[str, ...] = ("x",)
    ) -> None:
        import scipy

        self._outputs = {"log_density": 1, "gradient": size} if name == BOTH else {"out": size}
        pointers = "".join(f"double *{argument}, " for argument in (*inputs, *self._outputs))
        wanted = f"{name} must have the signature int (int64_t dim, {pointers}void *user_data)"
        try:
            # A Numba cfunc owns its machine code, so it is kept beside its ctypes view.
            self._held = function, scipy.LowLevelCallable(getattr(function, "ctypes", function))
        except (TypeError, ValueError, AttributeError) as error:
            raise TypeError(
                f"{wanted}, but that of {function!r} is unknown. With ctypes, set its argtypes and "
                "restype. With cffi, give ffi.addressof(library, name)."
            ) from error
        found, arrays = self._held[1].signature or "none", len(inputs) + len(self._outputs)
        bare = re.sub(r"\bconst\b|\s", "", found)
        if not re.fullmatch(rf"int(32_t)?\({INTEGER},(double\*,){{{arrays}}}void\*\)", bare):
            raise TypeError(
                f"{wanted}, but has {found}. In Numba that is intc(int64, "
                f"{'CPointer(float64), ' * arrays}voidptr)."
            )
        self.name, self.size = name, size
        capsule = tuple.__getitem__(self._held[1], 0)
        self.address, self.user_data = _native.kernels().read_capsule(capsule)
        addresses = [ctypes.c_void_p] * (arrays + 1)
        self._call = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, *addresses)(self.address)

    def __call__(self, *inputs: Array) -> Array | tuple[Array, Array]:
        copies = [np.array(array, np.float64) for array in inputs]
        dim = len(copies[0])
        # The spare room catches a function that writes too much, before the loops call it.
        outs = np.full((len(self._outputs), 4 * dim + 512), UNWRITTEN, np.uint64)
        if not self._call(dim, *(array.ctypes.data for array in (*copies, *outs)), self.user_data):
            raise self.failure(inputs[0])
        for (argument, size), written in zip(self._outputs.items(), outs != UNWRITTEN, strict=True):
            if not written[:size].all() or written[size:].any():
                order = " The log density comes before the gradient." if self.name == BOTH else ""
                raise ValueError(
                    f"{self.name} wrote shape ({written.sum()},) to {argument}, where ({size},) "
                    f"was expected. It must set each of those values, and no others.{order}"
                )
        values = outs[:, : self.size].view(np.float64)
        if self.name == BOTH:
            return values[0, 0], values[1]
        return values[0] if self.name == "gradient" else values[0, 0]

    def failure(self, x: ArrayLike) -> RuntimeError:
        return RuntimeError(
            f"The compiled {self.name} returned 0, which means failure, at x = "
            f"{np.array2string(np.asarray(x), threshold=8)}. It must return 1 on success. A Numba "
            "or cffi function also returns 0 if it raises, and prints its exception."
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"The compiled {self.name} is an address in this process, so it cannot be pickled or "
            "sent to another. Use threads, or a target from from_sympy or from Python functions."
        )
