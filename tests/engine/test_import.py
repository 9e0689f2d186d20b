"""What `import sgmc` loads."""

import subprocess
import sys

import pytest

from sgmc import _native


@pytest.mark.parametrize("name", [*_native.SUPPORTED, "avx9"])
def test_the_environment_chooses_the_build(name, monkeypatch):
    monkeypatch.setenv("SGMC_ISA", name)
    code = "import sgmc; print(sgmc._native.kernels().__name__)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"{name}_float64" in done.stdout if name != "avx9" else "SGMC_ISA is" in done.stderr


def test_import_loads_no_optional_library():
    code = "import sgmc, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "sgmc" in loaded
    assert not {"pandas", "formulaic", "matplotlib", "arviz_stats", "cupy"} & set(loaded)
