# shellcheck shell=bash
# What the scripts that package Lockstep have in common.

REPOSITORY=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd)
TARGET=${CARGO_TARGET_DIR:-$REPOSITORY/target}

version() {
  sed -n 's/^version = "\(.*\)"$/\1/p' "$REPOSITORY/Cargo.toml"
}

# Builds the release binaries, and prints their folder.
build_release() {
  cargo build --locked --release --workspace --bins --manifest-path "$REPOSITORY/Cargo.toml" --target-dir "$TARGET" &&
    echo "$TARGET/release"
}

# pack FOLDER ARG...: tar, with nothing of this machine or this moment in the result.
pack() {
  local folder=$1
  shift
  tar --create --directory "$folder" --sort=name --owner=0 --group=0 --numeric-owner --mode=go-w \
    --mtime="@${SOURCE_DATE_EPOCH:-0}" "$@"
}
