"""Compiles each of the MODULES: for every instruction set in a wheel, and for one in a checkout."""

import os
import platform
import runpy
import shlex
import subprocess
import sys
import sysconfig
from fnmatch import fnmatch
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.modified import newer_group

if sys.platform == "win32":
    sys.exit("sgmc needs GCC or Clang and a POSIX system. On Windows, install it under WSL.")

SETTINGS = "sgmc/_native/instruction_sets.py"
FEATURES, FLAGS, ISA_FLAGS = map(runpy.run_path(SETTINGS).get, ["FEATURES", "FLAGS", "ISA_FLAGS"])
# SGMC_CFLAGS comes after the other flags, as CFLAGS does not, so that it can undo them.
FLAGS = [*FLAGS, "-g0", "-fno-wrapv", *os.environ.get("SGMC_CFLAGS", "").split()]
# A cross build names the other machine in this variable.
IS_X86 = os.environ.get("_PYTHON_HOST_PLATFORM", platform.machine()).endswith(("x86_64", "amd64"))
INSTRUCTION_SETS = list(FEATURES) if IS_X86 else ["baseline"]
# Each with its source in src_c, and its own flags.
MODULES = {
    "float64": ("kernels.pxi", []),
    "float32": ("kernels.pxi", ["-DSGMC_FLOAT32"]),
    # It needs only a little of the headers that it shares with the others.
    "multilevel": ("multilevel/multilevel.pxi", ["-Wno-unused-function"]),
}
HEADER_FOLDERS = ["sgmc/include", "src_c/include", "src_c/cpu", "src_c/targets", "src_c/multilevel"]
HEADERS = [str(header) for folder in HEADER_FOLDERS for header in Path(folder).glob("*.h")]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
}
GENERATED = Path("build", "cython")
# Compile nothing, and use the modules that `build_ext --inplace` puts in sgmc/_native.
PREBUILT = bool(os.environ.get("SGMC_PREBUILT"))
# Any names here are the only modules built: avx2_float32, avx2_*, or float32 in the usual sets.
BUILDS = os.environ.get("SGMC_BUILDS", "").split()


def write(name: str, text: str) -> str:
    """Leaves a file that has this text alone, since its date says what to compile."""
    path = GENERATED / name
    if not path.exists() or path.read_text() != text:
        GENERATED.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return str(path)


class Build(Extension):
    """One of the MODULES in one instruction set. Builds of one source share Cython's C."""

    def __init__(self, isa: str, module: str) -> None:
        self.label = f"{isa}_{module}"
        self.source, flags = MODULES[module]
        self.stem = Path(self.source).stem
        super().__init__(
            f"sgmc._native.{self.label}",
            [str(GENERATED / f"{self.label}.c")],
            include_dirs=[*HEADER_FOLDERS, numpy.get_include()],
            depends=[*HEADERS, SETTINGS, "setup.py", str(GENERATED / f"{self.stem}.c")],
            define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
            extra_compile_args=[*FLAGS, *ISA_FLAGS[isa], *flags],
        )


def generate(builds: list[Build]) -> None:
    """Runs Cython once for each source. A build's own C only renames the module."""
    sources = [
        Extension(f"sgmc._native.{stem}", [write(f"{stem}.pyx", f'include "{source}"\n')])
        for stem, source in {build.stem: build.source for build in builds}.items()
    ]
    cythonize(sources, include_path=["src_c", "."], compiler_directives=DIRECTIVES, quiet=True)
    for build in builds:
        rename = f"#define PyInit_{build.stem} PyInit_{build.label}\n"
        write(f"{build.label}.c", f'{rename}#include "{build.stem}.c"\n')


def widest_here() -> str:
    if not IS_X86:
        return "baseline"
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    question = [*compiler, "-march=native", "-dM", "-E", "-x", "c", os.devnull]
    macros = subprocess.check_output(question, text=True).lower().split()
    return [isa for isa in FEATURES if all(f"__{f}__" in macros for f in FEATURES[isa])][-1]


class BuildModules(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        # With one job to spare, a small module does not run alone at the end.
        self.parallel = self.parallel or (os.cpu_count() or 1) + 1

    def run(self) -> None:
        if PREBUILT:
            if not self.editable_mode:
                self.copy_from_checkout()
            return
        builds = self.chosen()
        # Whoever names builds in full looks after the rest.
        if self.inplace and not any("_" in name for name in BUILDS):
            self.remove_if_stale([build for build in ALL_BUILDS if build not in builds])
        generate(builds)
        self.extensions = [*builds, PROCESSOR]
        super().run()

    def chosen(self) -> list[Build]:
        """A wheel has every instruction set, since it may be cached or moved to another machine."""
        isa = (os.environ.get("SGMC_ISA") or widest_here()) if self.inplace else "*"
        patterns = [name if "_" in name else f"{isa}_{name}" for name in BUILDS or ["*"]]
        labels = [build.label for build in ALL_BUILDS]
        for pattern in patterns:
            if not any(fnmatch(label, pattern) for label in labels):
                sys.exit(f"No module matches {pattern}. There are {', '.join(labels)}.")
        return [build for build in ALL_BUILDS if any(fnmatch(build.label, p) for p in patterns)]

    def remove_if_stale(self, builds: list[Build]) -> None:
        """Import takes the widest build that it finds, whatever source that was made from."""
        for build in builds:
            if os.path.exists(module := self.get_ext_filename(build.name)):
                generate([build])
                if newer_group(build.depends, module):
                    os.remove(module)

    def copy_from_checkout(self) -> None:
        for module in self.extensions:
            if os.path.exists(source := self.get_ext_filename(module.name)):
                built = self.get_ext_fullpath(module.name)
                self.mkpath(os.path.dirname(built))
                self.copy_file(source, built)


class WithKernelSources(build_py):
    """The CUDA kernels are compiled on the user's machine, so their sources go in the wheel."""

    def run(self) -> None:
        super().run()
        for folder in ("src_c/cuda", "src_c/include"):
            self.copy_tree(folder, str(Path(self.build_lib, "sgmc", folder)))


ALL_BUILDS = [Build(isa, module) for module in MODULES for isa in INSTRUCTION_SETS]
PROCESSOR = Extension("sgmc._native.processor", ["src_c/cpu/processor.c"])

setup(
    cmdclass={"build_ext": BuildModules, "build_py": WithKernelSources},
    ext_modules=[*ALL_BUILDS, PROCESSOR],
)
