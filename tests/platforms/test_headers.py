"""The C headers give exact values. The other checks in this folder are targets of the Makefile."""

import subprocess
from pathlib import Path


def test_the_headers_give_exact_values(isa, dtype):
    flags = [f"-DSGMC_{dtype.upper()}", *(["-mavx2", "-mfma"] if isa == "avx2" else [])]
    script = Path(__file__).with_name("headers.sh")
    assert subprocess.check_output([script, *flags], text=True).endswith(" checks, 0 failed\n")
