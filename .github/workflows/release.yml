# Builds the binary and the wheel for each platform, and tries both. A tag then gets a draft release with all of them.
# A manual run only keeps them as artifacts.
name: release

on:
  push:
    tags: ["v[0-9]+.*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  # This is `rust-version` in Cargo.toml.
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # A Linux binary needs the glibc of its builder or a later one, so these two use the oldest runners.
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-22.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-22.04-arm }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-pc-windows-msvc, runner: windows-2022 }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install the tools
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          python -m pip install 'maturin>=1.9.4,<2'
      - name: Build the binary
        run: |
          cargo install --locked --path cli --root installed
          mkdir dist
          cp LICENSE README.md installed/bin
          (cd installed/bin && tar -czf "../../dist/tflc-$TARGET.tar.gz" -- *)
      - name: Compare the version with the tag
        if: github.ref_type == 'tag'
        run: test "$(installed/bin/tflc --version)" = "tflc ${GITHUB_REF_NAME#v}"
      - name: Build the wheel
        run: maturin build --release --out dist
      - name: Convert the example with the binary
        run: >-
          installed/bin/tflc convert testdata/example/model.pb -o digits.tflite
          --quantize int8 --calibration testdata/example/calibration.npz
      - name: Install the wheel
        run: python -m pip install dist/*.whl
      - name: Check the result with the wheel's command, against TensorFlow's outputs
        uses: ./
        with:
          model: digits.tflite
          arguments: >-
            --expected testdata/example/expected.npz --data testdata/example/samples.npz
            --labels testdata/example/labels.npy --min-sqnr 30 --max-accuracy-drop 1
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          path: dist
          merge-multiple: true
      - name: Make a draft release
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.tar.gz *.whl >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "tflc ${GITHUB_REF_NAME#v}" \
            --notes "CHANGELOG.md lists the changes." -- *
