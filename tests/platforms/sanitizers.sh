#!/usr/bin/env bash
# Runs the tests of the compiled code under GCC's AddressSanitizer and UBSan. Arguments go to pytest.
source "$(dirname "$0")/common.sh"

# As part of CC, the flags also reach the code that is generated from SymPy expressions.
export CC="${CC:-gcc} -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
# Watching the scope of inlined tables makes the kernels hundreds of times slower.
SGMC_CFLAGS="-O1 -g1 -fno-sanitize-address-use-after-scope" build

# Long runs reach no more code than short ones, and ASan's own memory would count as sgmc's.
long="exact_hmc or recovered or dirichlet or perplexity or deep_network or every_kind or million"
long+=" or body_and_tails or memory_stays"

# Python is not instrumented, and frees little at exit. ASan must find C++'s throw as it starts.
runtime="$($CC -print-file-name=libasan.so) $($CC -print-file-name=libstdc++.so)"
# A report ends the process, so it has to get past pytest's capture.
LD_PRELOAD=$runtime PYTHONMALLOC=malloc UBSAN_OPTIONS=print_stacktrace=1 \
    ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0 \
    "$python" "${pytest[@]}" --capture=sys "${compiled_tests[@]}" -k "not ($long)" "$@"
