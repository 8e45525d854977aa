#!/bin/sh
# Push both architectures, then one tag that points to both.
# Usage: publish.sh REGISTRY stock|exact VERSION
set -eu
target=$1/tracker-kit:$3-$2
# The engine allows plain HTTP on loopback, but `docker manifest` has to be told.
case $1 in localhost[:/]* | 127.0.0.1[:/]*) insecure=--insecure ;; *) insecure= ;; esac
for arch in amd64 arm64; do
    docker tag "tracker-kit:$2-$arch" "$target-$arch"
    docker push --quiet "$target-$arch"
    docker image rm "$target-$arch" >/dev/null
done
docker manifest rm "$target" >/dev/null 2>&1 || true
docker manifest create $insecure "$target" "$target-amd64" "$target-arm64"
docker manifest push $insecure --purge "$target"
