#!/usr/bin/env bash
# Tests the wheel of `make wheel` on emulated processors, down to a Nehalem, which has no AVX.
# Nothing older will do, because NumPy's own wheels need SSE4.2. It needs qemu-user.
source "$(dirname "$0")/common.sh"
need qemu-x86_64

install --no-deps --target lib "$root"/wheelhouse/*.whl
export PYTHONPATH=$scratch/lib
# NumPy's BLAS has to choose its kernels for the emulated processor too.
unset OPENBLAS_CORETYPE
on() { qemu-x86_64 -cpu "$1" "$python" "${@:2}"; }

# The processor gets this build and samples with it, and is refused the next wider one.
expect() {
    on "$1" -c "import sgmc; sgmc.sample(sgmc.DoubleWell(), seed=0); assert sgmc._native.isa == '$2'"
    SGMC_ISA=$3 on "$1" -c "import sgmc" 2>refusal || true
    grep "^ImportError: SGMC_ISA is '$3'" refusal
}
expect max,-avx512f avx2 avx512
# AVX2 without FMA is as little use as none.
for cpu in max,-avx2 max,-fma Nehalem; do expect $cpu baseline avx2; done

on Nehalem "${pytest[@]}" "${emulated_tests[@]}" "$@"
