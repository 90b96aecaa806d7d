# shellcheck shell=bash
# What the scripts that build and package Lockstep have in common.

REPOSITORY=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd)
TARGET=${CARGO_TARGET_DIR:-$REPOSITORY/target}

version() {
  sed -n 's/^version = "\(.*\)"$/\1/p' "$REPOSITORY/Cargo.toml"
}

# Builds the daemons and the kubectl plugin for release, and prints their folder.
build_release() {
  cargo build --locked --release --manifest-path "$REPOSITORY/Cargo.toml" --target-dir "$TARGET" &&
    echo "$TARGET/release"
}

# run_lab_program NAME [--release] ARG...: builds a program of tests/, and runs it in place of this script.
# The program builds the daemons that it needs. With --workspace, they all share one build of the dependencies.
run_lab_program() {
  local name=$1 profile=dev folder=debug
  shift
  if [[ ${1:-} == --release ]]; then
    profile=release folder=release
    shift
  fi
  export CARGO_TARGET_DIR=$TARGET
  cargo build --locked --profile "$profile" --workspace --bin "$name" || exit
  exec "$TARGET/$folder/$name" "$@"
}

# pack FOLDER ARG...: tar, with nothing of this machine or this moment in the result.
pack() {
  local folder=$1
  shift
  tar --create --directory "$folder" --sort=name --owner=0 --group=0 --numeric-owner --mode=go-w \
    --mtime="@${SOURCE_DATE_EPOCH:-0}" "$@"
}
