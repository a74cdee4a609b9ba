name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust and the tools
        run: |
          rustup toolchain install
          sudo apt-get update
          sudo DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
            qemu-system-x86 qemu-system-s390x iputils-ping tshark
      - name: Let the tests use KVM, and make namespaces
        run: |
          sudo chmod 0666 /dev/kvm
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  # Every platform but KVM.
  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust and the tools
        run: |
          rustup toolchain install
          brew install --formula qemu wireshark
      - run: .ci/run
        env:
          # The runner has Chrome and Firefox. Homebrew no longer installs Chromium.
          CHROMIUM: /Applications/Google Chrome.app/Contents/MacOS/Google Chrome
          FIREFOX: /Applications/Firefox.app/Contents/MacOS/firefox
