name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # Some tests run an earlier release.
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make lint
        if: matrix.python == '3.11'
      - run: make test

  # The newest Python, for which onnxruntime may have no wheel.
  bench:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: make bench ARGS="-t kcf -t modern -s scale"

  # Each image runs the demo, arm64 under QEMU, and is compared with its reference bundle.
  image:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        arch: [amd64, arm64]
    steps:
      - uses: actions/checkout@v5
      - run: sudo apt-get update && sudo apt-get install -y "$(scripts/qemu-user-package.sh)" && sudo make binfmt
      - run: make check-reference ARCH=${{ matrix.arch }}
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: demo-${{ matrix.arch }}
          path: results/demo-${{ matrix.arch }}

  # Instruction counts are comparable only with the same QEMU and kernel, and this runner's differ from the reference's.
  # So the commit that wrote the reference is measured again here.
  cost:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - run: sudo apt-get update && sudo apt-get install -y qemu-system-arm "$(scripts/qemu-user-package.sh)" && sudo make binfmt
      - run: git worktree add ../reference "$(git log -1 --format=%H -- results/reference/demo-virtual-pi)"
      - run: make -C ../reference count-demo OUT="$RUNNER_TEMP/reference"
      - run: make check-cost COST_REFERENCE="$RUNNER_TEMP/reference"

  site:
    needs: image
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          pattern: demo-*
          path: results
      - run: make publish
      - uses: actions/upload-artifact@v6
        with:
          name: site
          path: site

  release:
    if: github.ref_type == 'tag'
    needs: [test, cost, site]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - run: sudo apt-get update && sudo apt-get install -y "$(scripts/qemu-user-package.sh)" && sudo make binfmt
      - run: make verify-exact
      - name: Publish both flavours
        env:
          # A repository variable, such as HOST/OWNER. The two secrets log in to it.
          REGISTRY: ${{ vars.REGISTRY }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        if: env.REGISTRY != ''
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
          make publish-images
          make publish-images FLAVOUR=exact
      - uses: actions/download-artifact@v7
        with:
          name: site
          path: site
      - run: gh release create "$GITHUB_REF_NAME" site/index.html site/*.zip site/*diff.md site/SHA256SUMS
