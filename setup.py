"""Compiles src_c/kernels.pxi once for each instruction set and dtype."""

import os
import platform
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

# -ffast-math would change the floating-point mode of the whole process, so only the two flags
# that vectorising needs are set. src_c/include/real.h says why contraction is off.
FLAGS = ["-O3", "-g0", "-fno-wrapv", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]
INSTRUCTION_SETS = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
DTYPES = {"float64": [], "float32": ["-DSGMC_FLOAT32"]}


def extension(name: str, flags: list[str]) -> Extension:
    """Cython names a module after its file, so each build gets a file of one line."""
    stub = Path("build", "cython", f"{name}.pyx")
    if not stub.exists():
        stub.parent.mkdir(parents=True, exist_ok=True)
        stub.write_text('include "kernels.pxi"\n')
    return Extension(
        f"sgmc.native.{name}",
        [str(stub)],
        include_dirs=["src_c/include", "src_c/cpu", "src_c/targets", numpy.get_include()],
        depends=[str(header) for header in Path("src_c").rglob("*.h")],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=FLAGS + flags,
    )


class ParallelBuild(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()


class WithKernelSources(build_py):
    """The CUDA kernels are compiled on the user's machine, so their sources go in the wheel."""

    def run(self) -> None:
        super().run()
        for folder in ("src_c/cuda", "src_c/include"):
            self.copy_tree(folder, str(Path(self.build_lib, "sgmc", folder)))


setup(
    cmdclass={"build_ext": ParallelBuild, "build_py": WithKernelSources},
    ext_modules=cythonize(
        [
            extension(f"{isa}_{dtype}", isa_flags + dtype_flags)
            for isa, isa_flags in INSTRUCTION_SETS.items()
            for dtype, dtype_flags in DTYPES.items()
        ],
        include_path=["src_c"],
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
)
