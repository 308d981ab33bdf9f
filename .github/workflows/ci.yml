name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  # The whole suite takes its GPU from Debian's Chromium, and signals processes as Unix does.
  test:
    runs-on: ubuntu-latest
    container: rust:1.95.0-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: .ci/run

  install:
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: ubuntu-latest
            chromium: /usr/bin/google-chrome
          - os: macos-latest
            chromium: /Applications/Google Chrome.app/Contents/MacOS/Google Chrome
          - os: windows-latest
            chromium: C:\Program Files\Google\Chrome\Application\chrome.exe
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    env:
      CHROMIUM: ${{ matrix.chromium }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target wasm32-unknown-unknown
      - run: cargo test --locked --workspace --lib
      - run: cargo xtask release-check
      - uses: actions/upload-artifact@v4
        with:
          name: pitchin-${{ matrix.os }}
          path: target/dist/
