#!/bin/sh
# Replaces .venv/bin/kit where pip's launcher fails, because it does not quote $, ` or " in the checkout's path.
exec "$(dirname "$(realpath "$0")")/python" -P -m kit "$@"
