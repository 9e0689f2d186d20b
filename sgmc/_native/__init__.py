"""The compiled modules, one for each instruction set and dtype, and the choice among them."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from .instruction_sets import FEATURES


def _is_compiled(name: str) -> bool:
    return find_spec(f".{name}", __name__) is not None


def _not_compiled(isa: str, name: str) -> ImportError:
    return ImportError(
        f"This copy of sgmc has no module {isa}_{name}. A wheel has every build, but a checkout "
        f"compiles only what it has needed: run `SGMC_ISA={isa} make compile` there."
    )


if not _is_compiled("processor"):
    raise ImportError("This checkout of sgmc has not been compiled. Run `make compile` in it.")

_processor = import_module(".processor", __name__)
_runnable = [name for name, needs in FEATURES.items() if all(getattr(_processor, f) for f in needs)]
# The builds that can be used here, from the narrowest to the widest.
SUPPORTED = tuple(name for name in _runnable if _is_compiled(f"{name}_float64"))

isa = os.environ.get("SGMC_ISA") or (SUPPORTED or _runnable)[-1]
if isa not in _runnable:
    raise ImportError(f"SGMC_ISA is {isa!r}, but this machine runs only {', '.join(_runnable)}.")
if isa not in SUPPORTED:
    raise _not_compiled(isa, "float64")

_loaded: dict[tuple[str, str], Any] = {}


def module(name: str) -> Any:
    """One of setup.py's MODULES, in the instruction set chosen at import."""
    if (isa, name) not in _loaded:
        if not _is_compiled(f"{isa}_{name}"):
            raise _not_compiled(isa, name)
        _loaded[isa, name] = import_module(f".{isa}_{name}", __name__)
    return _loaded[isa, name]


def kernels(dtype: type = np.float64) -> Any:
    """The loops and targets for `dtype`."""
    return module(dtype.__name__)
