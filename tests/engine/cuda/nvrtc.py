"""Compiles with the real NVRTC, which needs no GPU. As a script, prints a table of registers."""

import re
from typing import NamedTuple

import numpy as np
from cupy.cuda import nvrtc

from sgmc._engine.backends.cuda.kernels import LOOPS, OPTIONS, Variant
from sgmc._models.analytic.cuda import DOUBLE_WELL, GAUSSIAN, SMALL_GAUSSIANS
from sgmc._models.glm.cuda import REGRESSION

ARCHITECTURES = ("sm_80", "sm_90")
TEAMS = ("Lone", "Grid", "Whole")
NETWORK_KERNELS = ("mlp_narrow", "mlp_gather", "mlp_activate", "mlp_errors", "mlp_collect")
STEP_KERNELS = ("array_survey", "array_move", "array_thermostat")
# The resident kernel's targets, with the names that the table gives them.
TARGETS = {
    DOUBLE_WELL: "double_well",
    **{target: f"gaussian_{dim}" for dim, target in SMALL_GAUSSIANS.items()},
    GAUSSIAN: "gaussian",
    REGRESSION: "glm",
}
SHARED_GRADIENT = "scores", "strips", "scatter", "close"


def variants():
    """Every kernel that needs no code of a caller's."""
    found = []
    for dtype in (np.float32, np.float64):
        found += [Variant("resident", dtype, loop, target) for target in TARGETS for loop in LOOPS]
        for team in ((("TEAM", name),) for name in TEAMS):
            found += [Variant("staged", dtype, loop, defines=team) for loop in LOOPS]
            found += [Variant("to_target", dtype, defines=team)]
        found += [Variant("gradients", dtype, target=REGRESSION), Variant("gradient_noise", dtype)]
        found += [Variant("project", dtype)]
        found += [Variant(f"glm_{name}", dtype) for name in SHARED_GRADIENT]
        found += [Variant(kernel, dtype) for kernel in (*NETWORK_KERNELS, *STEP_KERNELS)]
    return found


class Usage(NamedTuple):
    registers: int
    stack: int  # bytes
    spilled: int  # bytes stored
    shared: int  # static bytes


def compile_for(text, architecture, *more_options):
    added_by_cupy = "-ftz=true", "--device-as-default-execution-space"
    options = [*OPTIONS, *added_by_cupy, f"-arch={architecture}", "--ptxas-options=-v"]
    options += more_options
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
    return variant.target not in (None, GAUSSIAN, REGRESSION)


def name_of(variant):
    if variant.kernel == "resident":
        return f"resident {TARGETS[variant.target]}"
    return " ".join([variant.kernel, *(value.lower() for _, value in variant.defines)])


def print_table():
    print("| Kernel | Loop | float32 sm_80 | float32 sm_90 | float64 sm_80 | float64 sm_90 |")
    print("|---|---|---|---|---|---|")
    cells = {}
    for variant in variants():
        for architecture in ARCHITECTURES:
            usage = compile_for(variant.source(), architecture)
            cell = f"{usage.registers}" + f" ({usage.spilled})" * bool(usage.spilled)
            cells.setdefault((name_of(variant), variant.loop or ""), []).append(cell)
    for names, row in cells.items():
        print("|", " | ".join([*names, *row]), "|")


if __name__ == "__main__":
    print_table()
