#!/bin/sh
# Unpack hash-checked wheels for either architecture. Nothing of the target runs, so no emulation is needed.
# Usage: pip-install.sh amd64|arm64 REQUIREMENTS TARGET_FOLDER
set -eu
case $1 in amd64) machine=x86_64 ;; arm64) machine=aarch64 ;; esac
python3 -m pip install --quiet --no-cache-dir --root-user-action=ignore --require-hashes --no-deps --only-binary :all: \
    --platform "manylinux_2_28_$machine" --platform "manylinux2014_$machine" -r "$2" --target "$3"
rm -rf "${3:?}/bin"
find "$3" -type d -name tests -prune -exec rm -rf {} +
