#!/bin/sh
# The stock flavour: the pinned wheels, as people deploy them.
set -eu
/build/pip-install.sh "$1" /build/opencv.txt /opt/kit
