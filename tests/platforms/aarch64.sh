#!/usr/bin/env bash
# Checks the headers on aarch64, then cross-compiles sgmc and tests it in an aarch64 Python, all
# under emulation. For Debian, with qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
source "$(dirname "$0")/common.sh"
need qemu-aarch64 aarch64-linux-gnu-gcc apt-get

export CC=aarch64-linux-gnu-gcc
for dtype in FLOAT64 FLOAT32; do
    EMULATOR=qemu-aarch64 "$here/headers.sh" -static -DSGMC_$dtype
done

# With lists and a cache of its own, apt needs no privileges and leaves the system as it is.
mkdir -p apt/{lists,archives}/partial
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
     -o Dir::State="$scratch/apt" -o Dir::Cache="$scratch/apt" -o Dir::State::status=/dev/null)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
for package in apt/archives/*.deb; do dpkg-deb --extract "$package" system; done
system=$scratch/system
[ -e system/lib ] || ln -s usr/lib system/lib
arm_python=(qemu-aarch64 -L "$system" -cpu neoverse-n1 "$system/usr/bin/python3")
version=$("${arm_python[@]}" -c "import sys; print('%d.%d' % sys.version_info[:2])")

install --no-warn-conflicts --target site --only-binary :all: \
    --python-version "$version" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    $(requirements core formula symbolic) pytest hypothesis

_PYTHON_HOST_PLATFORM=linux-aarch64 SETUPTOOLS_EXT_SUFFIX=.so LDSHARED="$CC -shared" \
    CFLAGS="-I$system/usr/include/python$version -idirafter $system/usr/include" build

export PYTHONPATH=$scratch/lib:$scratch/site
"${arm_python[@]}" "${pytest[@]}" "${emulated_tests[@]}" "$@"
