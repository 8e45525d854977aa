#!/bin/bash
# Fetch a named dataset: only the sequences that the options select, if they select any.
# Usage: fetch-dataset.sh KIT DATASET [options for `kit run`]
set -e
kit=$1 dataset=$2
shift 2
[ -d "$dataset" ] && exit 0
selection=()
while [ $# -gt 0 ]; do
    case $1 in
    -s | --sequence) selection+=("--sequence=$2") ;;
    -s?* | --sequence=*) selection+=("$1") ;;
    esac
    shift
done
exec "$kit" data fetch "$dataset" "${selection[@]}" >&2
