#!/usr/bin/env bash
# Builds with Clang, and runs the tests of the compiled code. Arguments go to pytest.
source "$(dirname "$0")/common.sh"
export CC=${CLANG:-clang}
need ${CC%% *}

build
"$python" "${pytest[@]}" "${build_tests[@]}" "$@"
