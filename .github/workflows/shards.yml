# Shard one benchmark across three runners. `kit merge` fails if their CPUs differ, as hosted runners' sometimes do.
name: Sharded benchmark

on:
  workflow_dispatch:
    inputs:
      dataset:
        description: A name from `kit data list`
        default: demo

permissions:
  contents: read

jobs:
  shard:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        shard: [1, 2, 3]
    env:
      DATASET: ${{ inputs.dataset }}
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v5
      - run: make bench ARGS="--shard $SHARD/3 --out results/shard-$SHARD"
      - uses: actions/upload-artifact@v6
        with:
          name: shard-${{ matrix.shard }}
          path: results/shard-${{ matrix.shard }}

  merge:
    needs: shard
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          path: results
      - run: make setup && .venv/bin/kit merge results/shard-* --out results/whole
      - uses: actions/upload-artifact@v6
        with:
          name: whole
          path: results/whole
