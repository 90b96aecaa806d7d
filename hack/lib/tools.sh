# shellcheck shell=bash
# Finds or installs the linters, and what builds the images, installs the chart and checks the monitoring.

# shellcheck source=hack/lib/install.sh
source "${BASH_SOURCE[0]%/*}/install.sh"
# shellcheck source=hack/lib/debian.sh
source "${BASH_SOURCE[0]%/*}/debian.sh"

have_debian() {
  [[ $(uname -s) == Linux && -r $DEBIAN_KEYRING ]] && debian_mirror >/dev/null
}

# program_from PREFIX SUITE NAME, for a package that needs no library but C's.
program_from() {
  unpack_debian "$1.root" "$2" alone "$3" && mkdir -p "$1/bin" && mv "$1.root/usr/bin/$3" "$1/bin" && rm -rf "$1.root"
}

# program_with_libraries_from PREFIX SUITE NAME. It runs on its own libraries, whatever the host has.
program_with_libraries_from() {
  local libraries
  libraries=lib/$(uname -m)-linux-gnu
  mkdir -p "$1/bin" && unpack_debian "$1/root" "$2" with-needs "$3" || return
  cat >"$1/bin/$3" <<SCRIPT
#!/bin/sh
root=\${0%/*}/../root
exec "\$root/$libraries"/ld-linux-*.so.? --library-path "\$root/$libraries:\$root/usr/$libraries" "\$root/usr/bin/$3" "\$@"
SCRIPT
  chmod +x "$1/bin/$3"
}

# need_program NAME...: afterwards each is on PATH.
need_program() {
  local name
  for name; do
    if command -v "$name" >/dev/null; then continue; fi
    case $name in
      actionlint | shellcheck) need_from_conda_forge "$name" "$name" ;;
      helm) need_from_conda_forge helm kubernetes-helm ;;
      prometheus | promtool) need_from_debian "$name" program_from forky ;;
      skopeo) need_from_debian "$name" program_with_libraries_from bookworm ;;
      *) need_from_debian "$name" program_from bookworm ;;
    esac
  done
}

# need_from_conda_forge NAME PACKAGE
need_from_conda_forge() {
  [[ $(installer) != download ]] || die "install $1, or micromamba to fetch it"
  cached "$1" from_conda_forge "$2"
}

# need_from_debian NAME FUNCTION SUITE
need_from_debian() {
  have_debian || die "install $1; without apt and a Debian mirror it cannot be fetched"
  cached "$1" "$2" "$3" "$1"
}
