"""What `setup.py build_ext --inplace` leaves in a checkout."""

import os
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

from sgmc import _native

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_it_compiles_one_instruction_set_and_removes_stale_modules(tmp_path):
    for folder in ("sgmc", "src_c"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.so"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    native = tmp_path / "sgmc" / "_native"
    for name, date in [("baseline_float64", 0), ("baseline_float32", 2**33)]:
        module = native / (name + EXTENSION_SUFFIXES[0])
        module.touch()
        os.utime(module, (date, date))

    settings = {"SGMC_ISA": _native.isa, "SGMC_BUILDS": "multilevel", "SGMC_CFLAGS": "-O0"}
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | settings, check=True)
    left = {module.name.partition(".")[0] for module in native.glob("*.so")}
    assert left == {"processor", "baseline_float32", f"{_native.isa}_multilevel"}
