#!/bin/bash
# Install a lock file, without onnxruntime if that has no wheel for this Python and platform.
# Usage: install-requirements.sh PYTHON LOCK_FILE
set -euo pipefail
python=$1 lock_file=$2
install_lock_file() {
    "$python" -m pip install --quiet --disable-pip-version-check --require-hashes --no-deps --only-binary :all: -r "$1"
}

output=$(install_lock_file "$lock_file" 2>&1) && exit 0
# pip also finds no distribution when the network is down, but then it has retried.
if [[ $output != *"No matching distribution found for onnxruntime"* || $output == *Retrying* ]]; then
    echo "$output" >&2
    exit 1
fi
reduced_file=$(mktemp)
trap 'rm "$reduced_file"' EXIT
awk '/^[^ ]/ {is_skipped = /^onnxruntime==/} !is_skipped' "$lock_file" >"$reduced_file"
install_lock_file "$reduced_file"
echo "onnxruntime has no wheel for $("$python" --version) on this platform, so nano3, lightfc, duo and duo-max are" \
    "unavailable. To run them, use make bench-desktop, or remove .venv and set PYTHON= to a version that has one." >&2
