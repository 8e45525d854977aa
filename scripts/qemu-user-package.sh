#!/bin/sh
# Print the name of the package with a static user-mode QEMU. Newer Debian and Ubuntu have only qemu-user-binfmt.
if apt-cache policy qemu-user-static 2>/dev/null | grep -q 'Candidate: [0-9]'; then
    echo qemu-user-static
else
    echo qemu-user-binfmt
fi
