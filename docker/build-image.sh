#!/bin/sh
# Build one image, unless it is there and was built from these very files.
# Usage: build-image.sh PYTHON amd64|arm64 stock|exact [more arguments for `docker build`]
set -eu
python=$1 arch=$2 flavour=$3
shift 3
tag=tracker-kit:$flavour-$arch
source=$("$python" -c 'from kit.system.software import compute_kit_digest; print(compute_kit_digest())')
opencv_inputs=$(docker/checksum.sh docker/*-install.sh docker/opencv requirements/opencv.txt)
inputs=$opencv_inputs-$(docker/checksum.sh "Dockerfile.$arch" docker/runtime.sh kit requirements/image.txt)
built=$(docker image inspect --format '{{index .Config.Labels "tracker-kit.inputs"}}' "$tag" 2>/dev/null || true)
[ "$built" = "$inputs" ] && exit 0

if [ "$flavour" = exact ] && grep -qs 'Raspberry Pi' /proc/cpuinfo; then
    echo "A Pi cannot compile OpenCV in useful time. On a desktop, at this commit: make ship FLAVOUR=exact PI=user@host" >&2
    exit 2
fi
# From Docker 29 on, a build is otherwise an index with attestations, which `docker manifest` refuses, and is
# labelled with this machine's platform. The builder before BuildKit would apply the platform to every stage.
export BUILDX_NO_DEFAULT_ATTESTATIONS=1
if [ "${DOCKER_BUILDKIT:-}" != 0 ] && docker buildx version >/dev/null 2>&1; then
    export DOCKER_BUILDKIT=1
    set -- --platform "linux/$arch" "$@"
fi
docker build --file "Dockerfile.$arch" --tag "$tag" --build-arg "FLAVOUR=$flavour" \
    --build-arg "BUILDPLATFORM=linux/$(docker version --format '{{.Server.Arch}}')" \
    --label "tracker-kit.source-digest=$source" --label "tracker-kit.inputs=$inputs" "$@" .
