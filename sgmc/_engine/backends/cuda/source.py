"""The kernel variants, and the source text of each."""

from typing import NamedTuple

import numpy as np

from sgmc._native.sources import joined

from .device_code import Written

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
# The same, with its header, for each kind of target whose functions come as code.
WRITTEN = {
    "point": ("PointFunctions", "PointData", "written.cuh"),
    "rows": ("RowFunctions", "RowData", "written_rows.cuh"),
}


class Variant(NamedTuple):
    """What is fixed at compile time. Families, schemes, steps and other sizes are arguments."""

    kernel: str
    dtype: type
    loop: str | None = None
    target: str | Written | None = None

    def __str__(self) -> str:
        target = self.target.kind if isinstance(self.target, Written) else self.target
        return "-".join(filter(None, (self.kernel, target, self.loop, self.dtype.__name__)))

    @property
    def macros(self) -> dict[str, str]:
        macros = {"SGMC_FLOAT32": "1"} if self.dtype is np.float32 else {}
        if self.loop:
            macros["LOOP"] = LOOPS[self.loop]
        if isinstance(self.target, Written):
            macros["TARGET"], macros["ARGUMENTS"], _ = WRITTEN[self.target.kind]
            macros["SGMC_DIM"] = str(self.target.dim)
        elif self.target:
            macros["TARGET"], macros["ARGUMENTS"] = TARGETS[self.target]
        return macros

    def source(self) -> str:
        """With its headers joined in, since CuPy's cache would not notice a change in them."""
        defined = "".join(f"#define {name} {value}\n" for name, value in self.macros.items())
        kernel = f'#include "{self.kernel}.cu"\n'
        if not isinstance(self.target, Written):
            return defined + joined(kernel)
        # The code comes last, where a caller's own macros can do no harm.
        header = f'#include "{WRITTEN[self.target.kind][2]}"\n'
        return defined + joined(header + kernel) + self.target.code
