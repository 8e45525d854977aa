#!/bin/sh
# Make Debian base images for a machine that cannot reach a registry. Needs mmdebstrap.
# Usage: bootstrap-base.sh amd64|arm64|builder
set -eu
tag=tracker-kit-base:$1
docker image inspect "$tag" >/dev/null 2>&1 && exit 0
arch=$1
hook=true
if [ "$1" = builder ]; then
    # Only build stages use this one, so it alone trusts what the host trusts (a proxy, a mirror).
    arch=$(docker version --format '{{.Server.Arch}}')
    # shellcheck disable=SC2016 # mmdebstrap expands it.
    hook='install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$1/usr/local/share/ca-certificates/host.crt"'
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# shellcheck disable=SC2016
mmdebstrap --quiet --variant=apt --architectures="$arch" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/info/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --customize-hook="$hook" --customize-hook='rm -f "$1/etc/hostname" "$1/etc/resolv.conf"' \
    bookworm "$work/layer.tar"

# `docker import` before Docker 23 labels every image with the daemon's architecture, so load an archive.
cd "$work"
printf '{"architecture":"%s","os":"linux","config":{},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$arch" "$(sha256sum layer.tar | cut -d' ' -f1)" >config.json
printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$tag" >manifest.json
tar -c manifest.json config.json layer.tar | docker load
