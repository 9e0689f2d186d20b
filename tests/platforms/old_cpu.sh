#!/usr/bin/env bash
# Tests the modules in the checkout on an emulated Nehalem, which has no AVX. It needs qemu-user.
# Nothing older will do, because NumPy's own wheels need SSE4.2.
source "$(dirname "$0")/common.sh"
need qemu-x86_64

export PYTHONPATH=$root
on() { qemu-x86_64 -cpu "$1" "$python" "${@:2}"; }

# AVX2 without FMA is as little use as none.
for cpu in Nehalem max,-avx2 max,-fma; do
    on $cpu -c "import sgmc._native as n; assert n.kernels().__name__.endswith('baseline_float64')"
done
SGMC_ISA=avx2 on Nehalem -c "import sgmc" 2>refusal || true
grep "^ImportError: SGMC_ISA is 'avx2'" refusal

on Nehalem "${pytest[@]}" "${emulated_tests[@]}" "$@"
