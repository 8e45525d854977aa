#!/bin/sh
# Run a script as root on another machine, with one SSH login and one sudo.
# Usage: run-as-root.sh SCRIPT_TEXT USER@HOST [options for ssh]
set -eu
# sudo reads its password from the terminal, so the script is an argument and not standard input.
escaped_script=$(printf '%s\n' "$1" | sed "s/'/'\\\\''/g")
destination=$2
shift 2
exec ssh -t "$@" -- "$destination" "sudo sh -c '$escaped_script'"
