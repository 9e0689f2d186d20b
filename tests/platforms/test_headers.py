"""The C headers give exact values. The other checks in this folder are targets of the Makefile."""

import subprocess
from pathlib import Path

from sgmc._native.instruction_sets import ISA_FLAGS


def test_the_headers_give_exact_values(isa, dtype):
    flags = [f"-DSGMC_{dtype.upper()}", *ISA_FLAGS[isa]]
    script = Path(__file__).with_name("headers.sh")
    assert subprocess.check_output([script, *flags], text=True).endswith(" checks, 0 failed\n")
