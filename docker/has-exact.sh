#!/bin/sh
# Succeeds if both exact images exist and were compiled from today's recipe, so that rebuilding them is quick.
set -eu
for arch in amd64 arm64; do
    built=$(docker image inspect --format '{{index .Config.Labels "tracker-kit.inputs"}}' "tracker-kit:exact-$arch" 2>/dev/null)
    [ "${built%-*}" = "$(docker/checksum.sh docker/*-install.sh docker/opencv requirements/opencv.txt)" ]
done
