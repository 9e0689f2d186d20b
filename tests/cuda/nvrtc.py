"""Compiles kernels with the real NVRTC, which needs no GPU. As a script, prints docs/gpu.md's table."""

import re
from typing import NamedTuple

from cupy.cuda import nvrtc

from sgmc.backends.cuda import source

ARCHITECTURES = ("sm_80", "sm_90")


class Usage(NamedTuple):
    registers: int
    stack: int  # bytes
    spilled: int  # bytes stored
    shared: int  # static bytes


def compile_for(text, architecture):
    # CuPy adds -ftz=true to every build.
    options = [*source.OPTIONS, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"]
    program = nvrtc.createProgram(text, "kernel.cu", [], [])
    try:
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError as error:
            raise AssertionError(nvrtc.getProgramLog(program)) from error
        log = nvrtc.getProgramLog(program)
        assert nvrtc.getCUBIN(program).startswith(b"\x7fELF")
    finally:
        nvrtc.destroyProgram(program)
    assert "warning" not in log, log

    def total(pattern):
        return sum(map(int, re.findall(rf"(\d+) {pattern}", log)))

    patterns = "registers", "bytes stack frame", "bytes spill stores", "bytes smem"
    assert all(pattern in log for pattern in patterns[:3]), log
    return Usage(*map(total, patterns))
