#!/usr/bin/env bash
# Installs the last commit by git+file in a new environment of each Python that the arguments name,
# and uses it from outside the checkout.
source "$(dirname "$0")/common.sh"
[ $# -gt 0 ] || set -- python3.11 python3.12 python3.13
need git "$@"

git clone --quiet "$root" source
# What depends on the Python is the same in every instruction set.
export SGMC_BUILDS="baseline_*"
for interpreter; do
    echo "== $interpreter"
    new_environment "$interpreter"
    install "git+file://$scratch/source"
    use_as_installed
done
