#!/bin/sh
# One number for the contents of these files and folders.
find "$@" -type f ! -name '*.pyc' | LC_ALL=C sort | xargs cat | cksum | cut -d' ' -f1
