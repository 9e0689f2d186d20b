"""The compiled modules, one for each instruction set and dtype, and the choice among them."""

import importlib
import os
from typing import Any

import numpy as np

from . import baseline_float64

SUPPORTED = ("baseline", "avx2") if baseline_float64.has_avx2() else ("baseline",)

isa = os.environ.get("SGMC_ISA") or SUPPORTED[-1]
if isa not in SUPPORTED:
    raise ImportError(f"SGMC_ISA is {isa!r}, but this machine runs only {', '.join(SUPPORTED)}.")

_loaded: dict[tuple[str, type], Any] = {}


def kernels(dtype: type = np.float64) -> Any:
    """The module for `dtype`, in the instruction set chosen at import."""
    if (isa, dtype) not in _loaded:
        _loaded[isa, dtype] = importlib.import_module(f".{isa}_{dtype.__name__}", __name__)
    return _loaded[isa, dtype]
