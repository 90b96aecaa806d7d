# shellcheck shell=bash
# Unpacks packages of any Debian suite into a folder. The system's own apt state and packages stay as they are.

DEBIAN_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

# Prints LOCKSTEP_DEBIAN_MIRROR, or else the mirror that this machine's apt uses. Fails if there is none.
debian_mirror() {
  if [[ -n ${LOCKSTEP_DEBIAN_MIRROR:-} ]]; then
    echo "$LOCKSTEP_DEBIAN_MIRROR"
    return
  fi
  # shellcheck disable=SC2016 # apt expands this.
  apt-get indextargets --no-release-info --format '$(REPO_URI)' 2>/dev/null |
    awk '/\/debian\/?$/ && !found { print; found = 1 } END { exit !found }'
}

# private_apt STATE PROGRAM ARG...: runs apt-get or apt-cache as on a machine where nothing is installed.
private_apt() {
  local state=$1 program=$2
  shift 2
  "$program" -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o Dir::Etc::Preferences=/dev/null -o Dir::Etc::PreferencesParts=/dev/null \
    -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state" \
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 -o Acquire::Languages=none \
    -c "$state/apt.conf" "$@"
}

# open_suite STATE SUITE: reads the suite's list of packages.
open_suite() {
  local mirror
  mirror=$(debian_mirror) || return
  mkdir -p "$1/lists/partial" "$1/archives/partial" && : >"$1/status" || return
  echo "deb [signed-by=$DEBIAN_KEYRING target=Packages] $mirror $2 main" >"$1/sources.list"
  # These hooks tend the system's own caches.
  printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$1/apt.conf"
  private_apt "$1" apt-get update --error-on=any >&2
}

# unpack_debian FOLDER SUITE HOW PACKAGE, where HOW is one of:
#   alone        the package only
#   target       the package that this metapackage stands for
#   with-needs   the package and all that it depends on, the C library included
unpack_debian() {
  local folder=$1 state=$1.apt package=$4
  open_suite "$state" "$2" || return
  if [[ $3 == target ]]; then
    package=$(private_apt "$state" apt-cache depends "$package" | awk '$1 == "Depends:" && !n++ { print $2 }')
  fi
  if [[ $3 == with-needs ]]; then
    private_apt "$state" apt-get install --yes --download-only --no-install-recommends "$package" >&2
  else
    (cd "$state/archives" && private_apt "$state" apt-get download "$package" >&2)
  fi || return
  extract_archives "$state" "$folder"
}

# unpack_beside_host FOLDER PACKAGE...: these packages of the host's own suite, and what it lacks to run them.
# The host's copies of the first, and of those named after it, are hidden from apt. They may be security updates, which
# the suite's other packages would not match.
unpack_beside_host() {
  local folder=$1 state=$1.apt
  shift
  open_suite "$state" "$(host_suite)" &&
    awk -v RS= -v ORS='\n\n' -v name="$1" '$2 != name && index($2, name "-") != 1' /var/lib/dpkg/status >"$state/status" &&
    private_apt "$state" apt-get install --yes --download-only --no-install-recommends --reinstall "$@" >&2 &&
    extract_archives "$state" "$folder"
}

# Prints the name of the host's Debian release. Fails on any other system.
host_suite() {
  grep -qsx ID=debian /etc/os-release && sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}

# extract_archives STATE FOLDER
extract_archives() {
  local archive
  for archive in "$1"/archives/*.deb; do
    dpkg-deb --extract "$archive" "$2" || return
  done
  rm -rf "$1"
}
