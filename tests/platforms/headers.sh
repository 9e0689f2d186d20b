#!/usr/bin/env bash
# Compiles headers.c with CC and these arguments, and runs it, under EMULATOR if that is set.
source "$(dirname "$0")/common.sh"

# As in setup.py, since it is the vectorised code that has to be right.
${CC:-cc} -O3 -fno-math-errno -fno-trapping-math -ffp-contract=off -Wall -Wno-unused-function \
    -I "$root/src_c/include" -I "$root/src_c/cpu" "$@" "$here/headers.c" -o headers -lm
${EMULATOR:-} ./headers
