#!/bin/busybox sh
# The guest's first process. The host sends one line: a base64 script that mounts host directories and starts the kit.
set -e
/bin/busybox --install -s /bin
export PATH=/bin
for module in /modules/*.ko; do insmod "$module"; done
mkdir -p /dev /image
mount -t devtmpfs dev /dev
mount -t ext4 -o ro /dev/vda /image
mount -t devtmpfs dev /image/dev
mkdir /image/dev/shm
mount -t tmpfs shm /image/dev/shm
mount -t proc proc /image/proc
mount -t sysfs sys /image/sys
mount -t tmpfs tmp /image/tmp
mount -t tmpfs host /image/host

until ls /dev/vport*p1 >/dev/null 2>&1; do usleep 1000; done
for port in /dev/vport*p1; do exec <>"$port" >&0; done
read -r script
eval "$(echo "$script" | base64 -d)"
