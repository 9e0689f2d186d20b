"""Compiles the real kernel source with g++, and launches it on emulated threads."""

import ctypes
import fcntl
import functools
import hashlib
import itertools
import re
import subprocess
from pathlib import Path

import numpy as np
from cupy.cuda.compiler import CompileException

from .arrays import DeviceArray

HERE = Path(__file__).parent
COMPILE = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-fno-gnu-unique", "-pipe"]
# Nothing needs the C++ library, and linking it takes as long as compiling a small kernel.
COMPILE += ["-nodefaultlibs", "-fno-exceptions", "-fno-threadsafe-statics"]
# A fiber's jump to another stack must not be taken for a broken return.
SWITCHING = ["-O2", "-fcf-protection=none"]


class KernelError(RuntimeError):
    pass


def as_bytes(argument):
    """What CuPy gives the kernel."""
    if isinstance(argument, np.void):
        return np.array(argument)
    if isinstance(argument, DeviceArray):
        return np.array(argument.data.ptr, np.uint64)
    if argument is None or type(argument) is int:
        return np.array(argument or 0, np.int64)
    raise KernelError(f"the backend should pass no {type(argument).__name__}")


class Compiler:
    """Test workers share `folder`, so that each kernel is compiled once."""

    def __init__(self, folder):
        self.folder, self.kernel = folder, functools.cache(self._kernel)
        self.threads = self._load((HERE / "threads.cpp").read_text(), ctypes.RTLD_GLOBAL, SWITCHING)
        self.threads.emulated_launch.restype = ctypes.c_char_p

    def _kernel(self, source, name):
        source = re.sub(r"^( +)__shared__", r"\1static", source, flags=re.M)
        library = self._load(f"{(HERE / 'cuda.h').read_text()}{source}\nEMULATE({name})")
        library.parameter_sizes.restype = ctypes.POINTER(ctypes.c_long)
        return library

    def launch(self, library, blocks, threads, arguments, shared, backwards):
        sizes = list(itertools.takewhile(bool, library.parameter_sizes()))
        records = [as_bytes(argument) for argument in arguments]
        if [record.nbytes for record in records] != sizes:
            raise KernelError(f"the kernel's parameters take {sizes} bytes")
        pointers = (ctypes.c_void_p * len(records))(*(record.ctypes.data for record in records))
        shape = blocks, threads, shared, backwards
        if failure := self.threads.emulated_launch(library.entry, pointers, *shape):
            raise KernelError(failure.decode())

    def _load(self, text, mode=ctypes.RTLD_LOCAL, flags=()):
        path = self.folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.so"
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                command = [*COMPILE, *flags, "-x", "c++", "-", "-o", path, "-lm", "-lc", "-lgcc"]
                built = subprocess.run(command, input=text, text=True, capture_output=True)
                if built.returncode:
                    raise CompileException(built.stderr, text, "kernel.cu", (), "nvrtc")
        return ctypes.CDLL(str(path), mode)
