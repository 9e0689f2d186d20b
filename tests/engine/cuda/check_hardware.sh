#!/usr/bin/env bash
# Everything that needs a GPU: the tests, compute-sanitizer and the benchmark. It uses the Python
# at hand and installs nothing. Name steps to run only those. One that fails does not stop the rest.
set -u
cd "$(dirname "$0")/../../.."
python=${PYTHON:-python3}
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1

pytest=("$python" -m pytest -q -m hardware)
kernel_tests=(tests/engine/cuda/test_cuda_matches_cpu.py)
sanitize=(compute-sanitizer --error-exitcode 1
          --kernel-name kne=resident --kernel-name kne=staged --kernel-name kns=gradient)

tests() { "${pytest[@]}" -rs tests/engine/cuda tests/models/*/test_cuda_*.py; }
memcheck() { SGMC_TEST_NO_POOL=1 "${sanitize[@]}" --tool memcheck "${pytest[@]}" "${kernel_tests[@]}"; }
racecheck() { "${sanitize[@]}" --tool racecheck "${pytest[@]}" "${kernel_tests[@]}"; }
bench() { "$python" -m bench.gpu.steps; }

steps=("$@")
[ $# -gt 0 ] || steps=(tests bench memcheck racecheck)
for step in "${steps[@]}"; do
    [ "$(type -t "$step")" = function ] || { echo "There is no step $step." >&2; exit 2; }
done

# Without this, every test would be skipped and the check would seem to pass.
"$python" -c "import cupy; print(cupy.cuda.runtime.getDeviceProperties(0)['name'].decode())" ||
    { echo "CuPy finds no GPU." >&2; exit 2; }
"$python" setup.py --quiet build_ext --inplace || exit

failed=
for step in "${steps[@]}"; do
    echo "== $step"
    "$step" || failed+=" $step"
done
[ -z "$failed" ] || { echo "Failed:$failed" >&2; exit 1; }
