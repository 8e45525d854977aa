#!/bin/sh
# Install Docker, give the user who ran sudo access to it and to the firmware's flags, and reboot. Run it as root.
set -eu
if ! command -v docker >/dev/null || ! command -v dockerd >/dev/null; then
    apt-get update
    # On Debian 13 the `docker` command is only a recommended package.
    DEBIAN_FRONTEND=noninteractive apt-get install -y --install-recommends -o DPkg::Lock::Timeout=300 docker.io
fi
usermod -aG docker,video "${SUDO_USER:-root}"
# After a delay, so that ssh receives this script's exit status.
systemd-run --quiet --on-active=3 --timer-property=AccuracySec=1s systemctl reboot
echo "Docker is installed. The board reboots now, which takes about a minute."
