#!/bin/sh
# Configure a Pi for stable timings, from the next boot on: maximum clock frequency, no swap, and the memory cgroup.
# Usage, as root: pi-settings.sh [ROOT]. ROOT is another system's root directory, such as a mounted SD card.
set -eu
root=${1:-}
cmdline_file=$root/boot/firmware/cmdline.txt
[ -f "$cmdline_file" ] || { echo "There is no $cmdline_file, so this is not Raspberry Pi OS. Nothing was changed." >&2; exit 2; }
[ -w "$cmdline_file" ] || { echo "This needs root. Run the command again with sudo." >&2; exit 2; }

marker='# Written by tracker-kit. Remove this file and reboot to undo it.'
rule_file=$root/etc/udev/rules.d/60-ondemand-governor.rules
unit_file=$root/etc/systemd/system/tracker-kit-no-swap.service
for file in "$rule_file" "$unit_file"; do
    if [ -e "$file" ] && ! grep -qxF "$marker" "$file"; then
        echo "$file was not written by tracker-kit. Move it elsewhere and repeat the command. Nothing was changed." >&2
        exit 2
    fi
done
mkdir -p "${rule_file%/*}" "${unit_file%/*}/multi-user.target.wants"

# Pi OS sets `ondemand` with a udev rule of this name, which a file in /etc overrides.
cat >"$rule_file" <<END
$marker
KERNEL=="cpu*", SUBSYSTEM=="cpu", ATTR{cpufreq/scaling_governor}="performance"
END

# Some releases enable swap with dphys-swapfile, and later ones as part of swap.target.
cat >"$unit_file" <<END
$marker
[Unit]
Description=Turn swap off for steady measuring
After=swap.target dphys-swapfile.service

[Service]
Type=oneshot
ExecStart=/sbin/swapoff --all
END
ln -sf "../${unit_file##*/}" "${unit_file%/*}/multi-user.target.wants/"

if ! grep -qw cgroup_enable=memory "$cmdline_file"; then
    sed -i '1 s/[[:space:]]*$/ cgroup_enable=memory/' "$cmdline_file"
fi
echo "The settings are written. They apply after a reboot."
