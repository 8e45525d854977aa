#!/bin/sh
# Let this kernel run the other architecture's programs under QEMU. Needs root, and Debian's or Ubuntu's QEMU.
set -eu
case $(uname -m) in x86_64) other=aarch64 ;; *) other=x86_64 ;; esac
folder=/proc/sys/fs/binfmt_misc
[ -e "$folder/register" ] || mount -t binfmt_misc binfmt_misc "$folder"
[ -e "$folder/qemu-$other" ] && exit 0
if [ ! -e "/usr/lib/binfmt.d/qemu-$other.conf" ]; then
    echo "QEMU is missing. Run: sudo apt install $("${0%/*}/../scripts/qemu-user-package.sh")" >&2
    exit 2
fi
grep '^:' "/usr/lib/binfmt.d/qemu-$other.conf" >"$folder/register"
