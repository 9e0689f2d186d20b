"""Compiles with the real NVRTC, which needs no GPU. As a script, prints a table of registers."""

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


def has_a_thread_a_chain(variant):
    return variant.target not in (None, "gaussian", "glm")


def print_table():
    print("| Kernel | Loop | float32 sm_80 | float32 sm_90 | float64 sm_80 | float64 sm_90 |")
    print("|---|---|---|---|---|---|")
    cells = {}
    for variant in source.variants():
        for architecture in ARCHITECTURES:
            usage = compile_for(variant.source(), architecture)
            cell = f"{usage.registers}" + f" ({usage.spilled})" * bool(usage.spilled)
            name = " ".join(filter(None, (variant.kernel, variant.target)))
            cells.setdefault((name, variant.loop or ""), []).append(cell)
    for names, row in cells.items():
        print("|", " | ".join([*names, *row]), "|")


if __name__ == "__main__":
    print_table()
