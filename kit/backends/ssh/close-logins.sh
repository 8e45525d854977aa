#!/bin/sh
# Wait for the end of standard input, then close the SSH connections in CONTROL_DIRECTORY and remove it.
# The owner holds the other end of the pipe, so this also happens after SIGKILL.
# Usage: close-logins.sh CONTROL_DIRECTORY
trap '' HUP INT TERM
cat >/dev/null
for control_socket in "$1"/*.ssh; do
    [ -S "$control_socket" ] && ssh -F /dev/null -S "$control_socket" -O exit unused
done
rm -r "$1"
