#!/usr/bin/env bash
# Runs the tests of the compiled code on each of the checkout's builds but the widest, which
# `make test` uses. Arguments go to pytest.
source "$(dirname "$0")/common.sh"

export PYTHONPATH=$root
narrower=$("$python" -c "from sgmc._native import SUPPORTED; print(*SUPPORTED[:-1])")
for isa in $narrower; do
    echo "== $isa"
    SGMC_ISA=$isa "$python" "${pytest[@]}" "${build_tests[@]}" "$@"
done
