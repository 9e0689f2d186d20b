#!/usr/bin/env bash
# Builds with Clang, and runs the tests of the compiled code. Arguments go to pytest.
source "$(dirname "$0")/common.sh"
export CC=${CLANG:-clang}
need ${CC%% *}

build
"$python" "${pytest[@]}" "$here/test_headers.py" "$root/tests/samplers/test_known_answers.py" \
    "${compiled_tests[@]}" "$@"
