#!/bin/sh
# Build the emulated board's SD card: Debian for arm64, with sshd, Docker and a user `pi`. Needs root and mmdebstrap.
# Usage: make-card.sh DIRECTORY. It writes card.ext4, kernel, initramfs, the user's key and password, and the host key.
set -eu
output_directory=$1
mkdir -p "$output_directory"
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
mmdebstrap --quiet --variant=apt --architectures=arm64 \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
    --include=ca-certificates,docker.io,e2fsprogs,linux-image-cloud-arm64,openssh-server,sudo,systemd-sysv,udev \
    bookworm "$root"

rm -f "$output_directory/key"
ssh-keygen -q -t ed25519 -N '' -C '' -f "$output_directory/key"
chroot "$root" useradd --create-home --shell /bin/bash --groups sudo pi
install -D -m 644 "$output_directory/key.pub" "$root/home/pi/.ssh/authorized_keys"
# As on Pi OS, sudo needs the user's password.
od -An -N12 -tx1 /dev/urandom | tr -d ' \n' >"$output_directory/password"
echo "pi:$(cat "$output_directory/password")" | chroot "$root" chpasswd
cp "$root/etc/ssh/ssh_host_ed25519_key.pub" "$output_directory/host-key.pub"

echo raspberrypi >"$root/etc/hostname"
echo '127.0.0.1 localhost raspberrypi' >"$root/etc/hosts"
echo 'nameserver 10.0.2.3' >"$root/etc/resolv.conf" # QEMU's DNS server
printf '[Match]\nName=e*\n[Network]\nDHCP=ipv4\n' >"$root/etc/systemd/network/wired.network"
chroot "$root" systemctl --quiet enable systemd-networkd
echo '/dev/vda / ext4 defaults 0 1' >"$root/etc/fstab"
# Copy the host's CA certificates, in case a proxy or a mirror needs them.
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/host.crt"
printf '[global]\ncert = /etc/ssl/certs/host.crt\n' >"$root/etc/pip.conf"
# As on a Pi, the kernel's options are read from this file at each boot.
mkdir -p "$root/boot/firmware"
echo 'console=ttyAMA0 root=/dev/vda fsck.repair=yes quiet' >"$root/boot/firmware/cmdline.txt"

cp "$root"/boot/vmlinuz-* "$output_directory/kernel"
cp "$root"/boot/initrd.img-* "$output_directory/initramfs"
mke2fs -q -F -t ext4 -d "$root" "$output_directory/card.unfinished" 8G
mv "$output_directory/card.unfinished" "$output_directory/card.ext4"
