# shellcheck shell=bash
# What goes into an image. hack/images and the Dockerfile share it.

# image_root PROGRAM FOLDER: the program without its debugging sections, and the libraries that it loads.
image_root() {
  local root=$2 library
  install -D -m 644 "${BASH_SOURCE[0]%/*}/../../LICENSE" "$root/LICENSE"
  strip --strip-debug -o "$root/${1##*/}" "$1"
  # The loader's path is fixed in the program. The rest are found through LD_LIBRARY_PATH.
  while read -r library; do
    case $library in
      *"not found"*) echo "error: $1 needs $library" >&2 && return 1 ;;
      /*) install -D "${library%% *}" "$root${library%% *}" ;;
      *" => "*) library=${library#* => } && install -D -t "$root/lib" "${library%% *}" ;;
    esac
  done < <(ldd "$1" | sed -E 's|^\s*(/\S+) => .*|\1|')
  chmod -R a+rX "$root"
}
