"""What `import sgmc` loads."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sgmc import _native

NAME_THE_BUILD = [sys.executable, "-c", "import sgmc; print(sgmc._native.kernels().__name__)"]


@pytest.mark.parametrize("name", [*_native.SUPPORTED, "avx9"])
def test_the_environment_chooses_the_build(name, monkeypatch):
    monkeypatch.setenv("SGMC_ISA", name)
    done = subprocess.run(NAME_THE_BUILD, capture_output=True, text=True)
    assert f"{name}_float64" in done.stdout if name != "avx9" else "SGMC_ISA is" in done.stderr


def test_import_says_how_to_compile_a_missing_build(tmp_path, monkeypatch):
    without = shutil.ignore_patterns("baseline_*")
    shutil.copytree(Path(_native.__file__).parents[1], tmp_path / "sgmc", ignore=without)
    monkeypatch.setenv("SGMC_ISA", "baseline")
    done = subprocess.run(NAME_THE_BUILD, capture_output=True, text=True, cwd=tmp_path)
    assert "run `SGMC_ISA=baseline make compile`" in done.stderr


def test_import_loads_no_optional_library():
    code = "import sgmc, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "sgmc" in loaded
    assert not {"pandas", "formulaic", "matplotlib", "arviz_stats", "cupy"} & set(loaded)
