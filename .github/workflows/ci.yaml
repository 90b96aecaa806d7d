name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

# Every job runs in Debian, whose packages the scripts unpack and whose C library the images take.
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: rust:1.95-bookworm
      # The lab keeps etcd's files in /dev/shm, and its tests leave orphans for init to reap.
      options: --init --shm-size=4g
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: .ci/run
        env:
          # A real node needs cgroup v1, which hosted runners lack. The log ends with a count of the skipped tests.
          LOCKSTEP_REQUIRE_NODE: ""

  crates:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - name: Test with nothing but Rust installed
        run: cargo test --locked
      - run: hack/check-crates

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: hack/release
      - name: Build the images, without pushing them
        run: hack/images registry.example.com/lockstep
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: target/dist
          if-no-files-found: error
      - uses: actions/upload-artifact@v4
        with:
          name: images
          path: target/images
          if-no-files-found: error
