#!/usr/bin/env bash
# Installs the wheel of `make wheel` in a new environment, uses it, and tests each of its builds.
# Arguments go to pytest.
source "$(dirname "$0")/common.sh"

new_environment "$python"
install "$root"/wheelhouse/*manylinux*.whl
use_as_installed
install pytest hypothesis $(requirements symbolic)
"$python" "${pytest[@]}" "${core_tests[@]}" "$@"
