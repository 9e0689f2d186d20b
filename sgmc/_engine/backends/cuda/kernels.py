"""The variants of the kernels, their source text, and the one way in which they are launched."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np

from sgmc._core import DeviceArray
from sgmc._core.device import cupy
from sgmc._native.sources import joined

from ...dynamics import Dynamics, Friction
from .arguments import Fields, Request, Struct, pack, plain, read_parameters
from .layout import SHARED_BYTES, Layout

# Warning 177 is for an unused function, and each kernel uses only part of the headers.
OPTIONS = ("--std=c++17", "--diag-suppress=177")
# The types in loops.cuh. The plainest updates have their own, which need fewer registers.
LOOPS = {
    "langevin": "Langevin<false>",
    "rmsprop": "Langevin<true>",
    "friction": "Friction",
    "splitting": "Splitting",
    "thermostat": "Thermostat",
    "leapfrog": "Leapfrog",
}
# The driver's "invalid value" and "out of memory", for more local memory than it can give a thread.
NO_ROOM = 1, 2


def loop_of(dynamics: Dynamics) -> str:
    """Its name in LOOPS."""
    if not isinstance(dynamics, Friction):
        return "rmsprop" if dynamics.rmsprop else dynamics.loop
    if dynamics.thermostat:
        return "thermostat"
    return "splitting" if dynamics.moves > 1 or dynamics.rmsprop else "friction"


class Estimates(NamedTuple):
    """Terms that add up to the gradient at each point, and to the log density if it was asked for.

    They are shaped (points, parts, dim) in the run's dtype, and (points, parts) in float64. Each
    has any number of parts, and is C-contiguous. The next estimate may overwrite them.
    """

    gradient: DeviceArray
    density: DeviceArray | None

    def totals(self) -> tuple[DeviceArray, DeviceArray | None]:
        gradient, density = self
        total = gradient.sum(axis=1, dtype=float).astype(gradient.dtype)
        return total, None if density is None else density.sum(axis=1)


# Queues the estimates of a Request for a gradient's number.
Estimator = Callable[[int], Estimates]


class TargetType(NamedTuple):
    """The C++ type that evaluates a density in a kernel, and the struct of its arguments.

    If its `header` leaves functions undefined, `code` defines them, for `dim` coordinates.
    """

    name: str
    arguments: str
    header: str = ""
    code: str = ""
    dim: int = 0


class Variant(NamedTuple):
    """What is fixed at compile time. Families, schemes, steps and other sizes are arguments."""

    kernel: str
    dtype: type
    loop: str | None = None
    target: TargetType | None = None
    defines: tuple[tuple[str, str], ...] = ()

    @property
    def macros(self) -> dict[str, str]:
        macros = dict(self.defines)
        if self.dtype is np.float32:
            macros["SGMC_FLOAT32"] = "1"
        if self.loop:
            macros["LOOP"] = LOOPS[self.loop]
        if self.target:
            macros["TARGET"], macros["ARGUMENTS"] = self.target.name, self.target.arguments
        if self.target and self.target.code:
            macros["SGMC_DIM"] = str(self.target.dim)
        return macros

    def source(self) -> str:
        """With its headers joined in, since CuPy's cache would not notice a change in them."""
        defined = "".join(f"#define {name} {value}\n" for name, value in self.macros.items())
        kernel = f'#include "{self.kernel}.cu"\n'
        if not (self.target and self.target.code):
            return defined + joined(kernel)
        # The code comes last, where a caller's own macros can do no harm.
        return defined + joined(f'#include "{self.target.header}"\n{kernel}') + self.target.code

    def parameters(self) -> Fields:
        return read_parameters(self.kernel, self.source(), self.macros, self.dtype)


@cache
def _compiled(raw_kernel: Callable, variant: Variant) -> tuple[Callable, Fields]:
    return raw_kernel(variant.source(), variant.kernel, options=OPTIONS), variant.parameters()


class Launch:
    """A kernel whose structs are checked against its signature, and packed, once.

    A call takes the parameters that follow the structs, and queues the kernel on the current
    stream. The arrays in the structs live as long as this does.
    """

    def __init__(self, variant: Variant, layout: Layout, **structs: Struct | None) -> None:
        self._variant, self._layout = variant, layout
        self._kernel, parameters = _compiled(cupy().RawKernel, variant)
        self._fields = {field.name: field for field in parameters if field.members}
        self._plain = parameters[len(self._fields) :]
        self._grid, self._block = (layout.blocks,), (layout.threads,)
        self._shared, workspace = layout.block_bytes, None
        if self._shared > SHARED_BYTES:
            workspace = cupy().empty(layout.blocks * layout.block_bytes // 8, np.float64)
            self._shared = 0
        sizes = {name: getattr(layout, name) for name in ("chains", "dim", "parts", "block_bytes")}
        self._structs = structs | {"layout": {**sizes, "workspace": workspace}}
        self._packed = self._pack(self._structs)
        self._records = self._in_order(self._packed)

    @contextmanager
    def given(self, **structs: Struct | None) -> Iterator[None]:
        """For the structs that were left out, because they change from time to time."""
        self._records = self._in_order(self._packed | self._pack(structs))
        try:
            yield
        finally:
            self._records = None

    def __call__(self, *values: object) -> None:
        if self._records is None:
            raise TypeError(f"{self._variant.kernel} takes the structs {list(self._fields)}.")
        checked = [
            value if value is None or type(value) is int else plain(field, value)
            for field, value in zip(self._plain, values, strict=True)
        ]
        try:
            self._kernel(
                self._grid, self._block, (*self._records, *checked), shared_mem=self._shared
            )
        except cupy().cuda.driver.CUDADriverError as error:
            target = self._variant.target
            if not (target and target.code and error.status in NO_ROOM):
                raise
            raise MemoryError(
                f"The GPU could not start a kernel for {self._layout.dim:,} parameters ({error}). "
                "With CUDA source or an expression, each thread holds up to 56 bytes a parameter, "
                "and the driver reserves that for every thread that the GPU can run. Give "
                "vectorized CuPy functions instead, or use backend='cpu'."
            ) from error

    def _pack(self, structs: dict[str, Struct | None]) -> dict[str, np.void]:
        return {name: pack(self._fields[name], struct) for name, struct in structs.items()}

    def _in_order(self, packed: dict[str, np.void]) -> tuple[object, ...] | None:
        return tuple(map(packed.get, self._fields)) if len(packed) == len(self._fields) else None


def kernel_estimator(
    variant: Variant, layout: Layout, request: Request, model: Struct
) -> Estimator:
    """For a kernel in which each block that shares a point's rows gives a part of the sums."""
    shape, empty = (layout.chains, layout.parts or 1), cupy().empty
    density = empty(shape, np.float64) if request.with_density else None
    estimates = Estimates(empty((*shape, layout.dim), variant.dtype), density)
    launch = Launch(variant, layout, request=request.struct(*estimates), model=model)

    def estimate(index: int) -> Estimates:
        launch(index)
        return estimates

    return estimate
