# shellcheck shell=bash
# What goes into an image. hack/images and the Dockerfile share it.

# image_root PROGRAM FOLDER: the program without its debugging sections, and the libraries that it loads.
image_root() {
  local root=$2 loaded name arrow path module
  loaded=$(ldd "$1") || return
  install -D -m 644 "${BASH_SOURCE[0]%/*}/../../LICENSE" "$root/LICENSE"
  strip --strip-debug -o "$root/${1##*/}" "$1"
  while read -r name arrow path _; do
    # The loader's path is fixed in the program. The rest are found through LD_LIBRARY_PATH.
    if [[ $name == /* ]]; then
      install -D "$name" "$root$name"
    elif [[ $arrow == '=>' ]]; then
      [[ $path == /* ]] || { echo "error: $1 needs $name, which is not installed" >&2 && return 1; }
      install -D "$path" "$root/lib/$name"
    fi
    # Before 2.34, glibc loads these to resolve a name, and some clusters give the API server's address as one.
    if [[ $name == libc.so.6 ]]; then
      for module in "${path%/*}"/lib{nss_dns,nss_files,resolv}.so.2; do
        [[ ! -e $module ]] || install -t "$root/lib" "$module"
      done
    fi
  done <<<"$loaded"
  chmod -R a+rX "$root"
}
