# shellcheck shell=bash
# Installs programs into a per-user cache, without root. Runs on bash 3.2.

LOCKSTEP_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/lockstep

die() {
  echo "error: $*" >&2
  exit 1
}

# have PROGRAM...: whether each is in KUBEBUILDER_ASSETS or on PATH, the places where the lab looks.
have() {
  local program
  for program; do
    [[ -n ${KUBEBUILDER_ASSETS:-} && -x $KUBEBUILDER_ASSETS/$program ]] ||
      command -v "$program" >/dev/null || return 1
  done
}

# Prints how to install: micromamba, mamba, conda or download.
installer() {
  local tool
  if [[ -n ${LOCKSTEP_INSTALLER:-} ]]; then
    echo "$LOCKSTEP_INSTALLER"
    return
  fi
  for tool in micromamba mamba conda; do
    if command -v "$tool" >/dev/null; then
      echo "$tool"
      return
    fi
  done
  echo download
}

# cached NAME FUNCTION ARG...: puts NAME's bin/ on PATH, after running `FUNCTION PREFIX ARG...` if need be.
# Only a finished install gets the link called NAME, so an interrupted one is redone.
cached() {
  local name=$1 install=$2 cache=$LOCKSTEP_CACHE staging
  shift 2
  if [[ ! -d $cache/$name/bin ]]; then
    echo "Installing $name into $cache" >&2
    mkdir -p "$cache" || exit
    staging=$(mktemp -d "$cache/.$name.XXXXXX") || exit
    if ! ("$install" "$staging/prefix" "$@"); then
      rm -rf "$staging"
      die "could not install $name; docs/testing.md lists the other ways to provide it"
    fi
    ln -sfn "${staging##*/}/prefix" "$cache/$name" || exit
  fi
  export PATH=$cache/$name/bin:$PATH
}

# from_conda_forge PREFIX PACKAGE...
from_conda_forge() {
  local prefix=$1
  shift
  "$(installer)" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
}

# fetch URL FILE
fetch() {
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --retry 2 --output "$2" "$1"
  elif command -v wget >/dev/null; then
    wget --quiet --tries=3 --output-document="$2" "$1"
  else
    die "downloading needs curl or wget"
  fi || die "could not download $1"
}

# fetch_verified URL CHECKSUMS_URL FILE. The checksums are one bare digest, or lines of digest and name.
fetch_verified() {
  local expected actual
  fetch "$2" "$3.sha256"
  fetch "$1" "$3"
  expected=$(awk -v name="${1##*/}" 'NF == 1 || $2 == name { print $1; exit }' "$3.sha256")
  actual=$(if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi <"$3")
  [[ -n $expected && $expected == "${actual%% *}" ]] || die "$1 does not match the checksum in $2"
  rm "$3.sha256"
}
