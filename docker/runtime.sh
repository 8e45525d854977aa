#!/bin/sh
# All that the final image adds to Debian: Python, and a user to run it.
set -eu
apt-install.sh python3-minimal libpython3-stdlib
useradd --uid 1000 --create-home kit
