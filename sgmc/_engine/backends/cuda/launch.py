"""Finding the GPU, and the one way in which kernels are launched."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sgmc._core.device import cupy

from .device_code import Written
from .signature import pack
from .source import OPTIONS, Variant

# What a block may have without opting in, less the kernels' own static share.
SHARED_BYTES = 47 * 1024
# The driver's "invalid value" and "out of memory", for more local memory than it can give a thread.
NO_ROOM = 1, 2


class Layout(NamedTuple):
    """`parts` blocks of `threads` share each chain, or with no parts each thread has a chain."""

    chains: int
    dim: int
    threads: int
    parts: int = 0
    block_bytes: int = 0

    @property
    def blocks(self) -> int:
        return self.chains * self.parts or -(-self.chains // self.threads)


def launch(variant: Variant, layout: Layout, **arguments: Any) -> None:
    """Check the arguments against the kernel's signature, and queue it on the current stream."""
    shared, workspace = layout.block_bytes, None
    if shared > SHARED_BYTES:
        # The pool lends this again only to later work on the same stream.
        shared, workspace = 0, cupy().empty(layout.blocks * layout.block_bytes // 8, np.float64)
    arguments["layout"] = {
        "chains": layout.chains,
        "dim": layout.dim,
        "parts": layout.parts,
        "block_bytes": layout.block_bytes,
        "workspace": workspace,
    }
    records = pack(variant, arguments)
    kernel = _compiled(cupy(), variant)
    try:
        kernel((layout.blocks,), (layout.threads,), records, shared_mem=shared)
    except cupy().cuda.driver.CUDADriverError as error:
        if not (isinstance(variant.target, Written) and error.status in NO_ROOM):
            raise
        raise MemoryError(
            f"The GPU could not start a kernel for {layout.dim:,} parameters ({error}). With CUDA "
            "source or an expression, each thread holds up to 56 bytes a parameter, and the driver "
            "reserves that for every thread that the GPU can run. Give vectorized CuPy functions "
            "instead, or use backend='cpu'."
        ) from error


def launch_gradients(
    variant: Variant, layout: Layout, request: dict[str, Any], model: Any, with_density: bool
) -> tuple[Any, Any]:
    """The gradient at each point of a request, and the log density or None."""
    parts = layout.parts or 1
    g = cupy().empty((layout.chains, parts, layout.dim), variant.dtype)
    density = cupy().empty((layout.chains, parts), np.float64) if with_density else None
    launch(variant, layout, request={**request, "gradient": g, "density": density}, model=model)
    g = g[:, 0] if parts == 1 else g.sum(axis=1, dtype=float)
    return g, None if density is None else density.sum(axis=1)


@cache
def _compiled(library: Any, variant: Variant) -> Any:
    return library.RawKernel(variant.source(), variant.kernel, options=OPTIONS)


def find_gpu() -> int:
    """The number of multiprocessors of CuPy's current device."""
    cuda = cupy().cuda
    try:
        cuda.runtime.getDeviceCount()
    except cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"backend='cuda' found no NVIDIA GPU that it can use ({error}). Check that nvidia-smi "
            "lists one, with a driver for CuPy's CUDA version (580 or later for CUDA 13), and that "
            "CUDA_VISIBLE_DEVICES does not hide it. Or use backend='cpu'."
        ) from error
    return cuda.Device().attributes["MultiProcessorCount"]


@contextmanager
def explaining_memory() -> Iterator[None]:
    cuda = cupy().cuda
    try:
        yield
    except cuda.memory.OutOfMemoryError as error:
        free, total = cuda.runtime.memGetInfo()
        raise MemoryError(
            f"The GPU has too little memory for this run: {free / 1e9:,.1f} of its "
            f"{total / 1e9:,.1f} GB are free, and CuPy says '{error}' It must hold the data and a "
            "few vectors a chain. Use float32 data, fewer chains or a sparse X, free what other "
            "libraries hold there, or use backend='cpu'."
        ) from error
