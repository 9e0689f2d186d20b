"""The kernel variants, and the source text of each. Nothing of the caller's enters that text."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

# Warning 177 is for an unused function, and each kernel uses only part of the headers.
OPTIONS = ("--std=c++17", "--diag-suppress=177")
LOOPS = {"langevin": "Langevin", "friction": "Friction", "leapfrog": "Leapfrog"}
# The most coordinates that a thread keeps in registers.
SMALL_DIM = 4
# Each resident target's type, and that of its arguments.
TARGETS = {
    "double_well": ("DoubleWell", "Analytic"),
    **{f"gaussian_{n}": (f"Gaussian<Thread<{n}>>", "Analytic") for n in range(1, SMALL_DIM + 1)},
    "gaussian": ("Gaussian<Block>", "Analytic"),
    "glm": ("Glm", "Regression"),
}


class Variant(NamedTuple):
    """What is fixed at compile time. Families, schemes, steps and other sizes are arguments."""

    kernel: str
    dtype: type
    loop: str | None = None
    target: str | None = None

    def __str__(self) -> str:
        return "-".join(filter(None, (self.kernel, self.target, self.loop, self.dtype.__name__)))

    @property
    def macros(self) -> dict[str, str]:
        macros = {"SGMC_FLOAT32": "1"} if self.dtype is np.float32 else {}
        if self.loop:
            macros["LOOP"] = LOOPS[self.loop]
        if self.target:
            macros["TARGET"], macros["ARGUMENTS"] = TARGETS[self.target]
        return macros

    def source(self) -> str:
        """With its headers joined in, since CuPy's cache would not notice a change in them."""
        defined = "".join(f"#define {name} {value}\n" for name, value in self.macros.items())
        return defined + _joined(f"{self.kernel}.cu", set())


def variants() -> list[Variant]:
    found = []
    for dtype in (np.float32, np.float64):
        found += [Variant("resident", dtype, loop, target) for target in TARGETS for loop in LOOPS]
        found += [Variant("staged", dtype, loop) for loop in LOOPS]
        found += [Variant("gradients", dtype), Variant("gradient_noise", dtype)]
    return found


def folder(name: str) -> Path:
    # A wheel has the sources inside the package, and a checkout has them beside it.
    package = Path(__file__).parents[2]
    root = package / "src_c" if (package / "src_c").is_dir() else package.parent / "src_c"
    return root / name


@cache
def read(name: str) -> str:
    return (folder("include" if name.endswith(".h") else "cuda") / name).read_text()


def _joined(name: str, seen: set[str]) -> str:
    if name in seen:
        return ""
    seen.add(name)
    text = read(name).replace("#pragma once", "")
    return re.sub(r'^#include "(.+)"$', lambda line: _joined(line[1], seen), text, flags=re.M)
