"""The variants of the kernels, their source text, and the one way in which they are launched."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from sgmc._core import DeviceArray
from sgmc._core.device import cupy
from sgmc._native.sources import joined

from .arguments import Fields, Request, Struct, pack, read_parameters
from .layout import SHARED_BYTES, Layout

# Warning 177 is for an unused function, and each kernel uses only part of the headers.
OPTIONS = ("--std=c++17", "--diag-suppress=177")
LOOPS = {"langevin": "Langevin", "friction": "Friction", "leapfrog": "Leapfrog"}
# The driver's "invalid value" and "out of memory", for more local memory than it can give a thread.
NO_ROOM = 1, 2

# The gradient at each of some points, and the log density if it was asked for.
Estimates = tuple[DeviceArray, DeviceArray | None]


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

    @property
    def macros(self) -> dict[str, str]:
        macros = {"SGMC_FLOAT32": "1"} if self.dtype is np.float32 else {}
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


def launch(variant: Variant, layout: Layout, **arguments: Struct | None) -> None:
    """Check the arguments against the kernel's signature, and queue it on the current stream."""
    shared, workspace = layout.block_bytes, None
    if shared > SHARED_BYTES:
        # The pool lends this again only to later work on the same stream.
        shared, workspace = 0, cupy().empty(layout.blocks * layout.block_bytes // 8, np.float64)
    sizes = {name: getattr(layout, name) for name in ("chains", "dim", "parts", "block_bytes")}
    arguments["layout"] = {**sizes, "workspace": workspace}
    kernel, parameters = _compiled(cupy().RawKernel, variant)
    records = pack(variant.kernel, parameters, arguments)
    try:
        kernel((layout.blocks,), (layout.threads,), records, shared_mem=shared)
    except cupy().cuda.driver.CUDADriverError as error:
        if not (variant.target and variant.target.code and error.status in NO_ROOM):
            raise
        raise MemoryError(
            f"The GPU could not start a kernel for {layout.dim:,} parameters ({error}). With CUDA "
            "source or an expression, each thread holds up to 56 bytes a parameter, and the driver "
            "reserves that for every thread that the GPU can run. Give vectorized CuPy functions "
            "instead, or use backend='cpu'."
        ) from error


def launch_gradients(
    variant: Variant, layout: Layout, request: Request, model: Struct
) -> Estimates:
    """Each block that shares a point's rows gives a partial sum, and these are added up here."""
    parts = layout.parts or 1
    gradient = cupy().empty((layout.chains, parts, layout.dim), variant.dtype)
    density = cupy().empty((layout.chains, parts), np.float64) if request.with_density else None
    launch(variant, layout, request=request.struct(gradient, density), model=model)
    gradient = gradient[:, 0] if parts == 1 else gradient.sum(axis=1, dtype=float)
    return gradient, None if density is None else density.sum(axis=1)
