# shellcheck shell=bash
# Finds or installs what tests and checks the scheduler's page. See docs/testing.md.

# shellcheck source=hack/lib/tools.sh
source "${BASH_SOURCE[0]%/*}/tools.sh"

# chromium_from PREFIX. It starts further copies of itself, so it cannot have a C library of its own.
chromium_from() {
  mkdir -p "$1/bin" && unpack_beside_host "$1/root" chromium chromium-driver fonts-inter || return
  cat >"$1/fonts.conf" <<'XML'
<fontconfig>
  <dir prefix="relative">root/usr/share/fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
  <match><edit name="hintstyle"><const>hintslight</const></edit></match>
</fontconfig>
XML
  wrap_browser_program "$1" lib/chromium/chromium && wrap_browser_program "$1" bin/chromedriver
}

# wrap_browser_program PREFIX PATH, where PATH is under usr/.
wrap_browser_program() {
  local libraries script=$1/bin/${2##*/}
  libraries=lib/$(uname -m)-linux-gnu
  cat >"$script" <<SCRIPT
#!/bin/sh
root=\${0%/*}/../root
export FONTCONFIG_FILE="\$root/../fonts.conf"
export LD_LIBRARY_PATH="\$root/usr/lib/chromium:\$root/$libraries:\$root/usr/$libraries:\$root/usr/$libraries/pulseaudio"
exec "\$root/usr/$2" "\$@"
SCRIPT
  chmod +x "$script"
}

# Afterwards chromium and chromedriver are on PATH, if they can be had. If not, their tests say so.
want_browser() {
  have chromium chromedriver && return
  # The subshell keeps a failed install from ending the script.
  if have_debian && host_suite >/dev/null && (cached chromium chromium_from); then
    cached chromium chromium_from
  fi
}

# Afterwards node and npm are on PATH.
need_nodejs() {
  have node npm || need_from_conda_forge nodejs nodejs
}
