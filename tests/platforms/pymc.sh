#!/usr/bin/env bash
# Tests Target.from_pymc on PyMC 6. The argument names a Python, which must be 3.12 or later.
source "$(dirname "$0")/common.sh"
need "${1:-python3.12}"

new_environment "${1:-python3.12}"
install "pymc>=6" bambi pytest hypothesis $(requirements build core plot arviz pymc)
"$python" -m pip list | grep -Ei '^(pymc|pytensor|numba|bambi|arviz) '

# The time goes to Numba, so the plainest build will do.
SGMC_BUILDS="baseline_float*" SGMC_CFLAGS=-O1 build
"$python" "${pytest[@]}" "$root"/tests/models/custom/test_{pymc,bambi}.py \
    "$root/tests/project/test_docs.py::test_the_python_runs[docs/pymc.md]"
