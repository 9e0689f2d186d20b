#!/usr/bin/env bash
# Puts an sdist of the checkout in wheelhouse/, with a manylinux wheel built from it. The wheel's tag
# follows the glibc that the compiler links to. For manylinux2014, let WHEEL_CC name conda-forge's
# gcc_linux-64, installed with sysroot_linux-64=2.17.
source "$(dirname "$0")/common.sh"
export CC=${WHEEL_CC:-${CC:-gcc}}
need git ${CC%% *}

new_environment "$python"
install "auditwheel>=6.3" build patchelf twine wheel
export PATH=$scratch/env/bin:$PATH

copy_checkout
find source -type f -printf '%P\n' | grep -v '^\.' | sort >files
python -m build --quiet --outdir dist source
tar tf dist/*.tar.gz | cut -d/ -f2- | grep -Ev '/$|^$|^(PKG-INFO|setup.cfg|sgmc.egg-info)' |
    sort | diff files -

# The linker flags of pyenv and conda would make each module search this machine's folders.
wheel unpack --dest unpacked dist/*.whl
for module in unpacked/*/sgmc/_native/*.so; do patchelf --remove-rpath "$module"; done
wheel pack --dest-dir dist unpacked/*

rm -rf "$root/wheelhouse"
auditwheel repair --wheel-dir "$root/wheelhouse" dist/*.whl
cp dist/*.tar.gz "$root/wheelhouse"
twine check --strict "$root"/wheelhouse/*
