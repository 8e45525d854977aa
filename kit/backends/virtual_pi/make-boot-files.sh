# Runs once, in a temporary container of the arm64 image, and writes a kernel and an initramfs to /boot-files.
# $1 is the source of the initramfs's /init.
set -eu
mkdir -p /boot-files /build/initramfs/bin /build/initramfs/modules
cd /build
. /etc/os-release
apt-get update -qq

# Use the release's kernel. The security archive's changes every few weeks, which would change instruction counts.
package=$(apt-cache depends "linux-image-arm64/$VERSION_CODENAME" | sed -n 's/.*Depends: //p')
apt-get download -qq "$package" busybox-static
dpkg-deb --field linux-image-*.deb Version >/boot-files/kernel-version

# In load order: the modules for the disk, the serial port to the host, and the shared directories.
modules='virtio_mmio virtio_blk crc16 crc32c_generic mbcache jbd2 ext4 virtio_console netfs fscache 9pnet 9pnet_virtio 9p'
# shellcheck disable=SC2046,SC2086 # Each is one word.
dpkg-deb --fsys-tarfile linux-image-*.deb | tar -x --wildcards './boot/vmlinuz-*' $(printf '*/%s.ko ' $modules)
mv boot/vmlinuz-* /boot-files/kernel
load_order=10
for module in $modules; do
    load_order=$((load_order + 1))
    mv "$(find lib -name "$module.ko")" "initramfs/modules/$load_order.ko"
done

dpkg-deb --extract busybox-static_*.deb busybox
mv "$(find busybox -type f -name busybox -path '*/bin/*')" initramfs/bin/
cd initramfs
printf '%s' "$1" >init
chmod +x init
find . | bin/busybox cpio -o -H newc >/boot-files/initramfs
