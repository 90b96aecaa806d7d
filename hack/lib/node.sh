# shellcheck shell=bash
# Says whether a real node can run here, and fetches what it is made of. See docs/testing-nodes.md.

# shellcheck source=hack/lib/kubernetes.sh
source "${BASH_SOURCE[0]%/*}/kubernetes.sh"
# shellcheck source=hack/lib/debian.sh
source "${BASH_SOURCE[0]%/*}/debian.sh"

# Prints why a real node cannot run here, or nothing if it can.
why_no_node() {
  if [[ $(uname -sm) != "Linux x86_64" ]]; then
    echo "they need Linux on x86-64"
  elif ((EUID != 0)); then
    echo "they need root"
  elif ! have unshare nsenter; then
    echo "they need unshare and nsenter, from util-linux"
  elif ! unshare --net --mount --uts --ipc --cgroup --pid --fork --mount-proc true 2>/dev/null; then
    echo "they need the right to create namespaces"
  elif [[ ! -w /sys/fs/cgroup/memory/cgroup.procs ]]; then
    echo "they need a host with writable cgroup v1 controllers"
  elif [[ ! -r $DEBIAN_KEYRING ]] || ! debian_mirror >/dev/null; then
    echo "they need apt, debian-archive-keyring and a Debian mirror (or LOCKSTEP_DEBIAN_MIRROR)"
  elif [[ $(installer) == download ]]; then
    echo "they need micromamba, mamba or conda"
  fi
}

# containerd_from PREFIX SUITE VERSION
containerd_from() {
  local found
  unpack_debian "$1.root" "$2" alone containerd && mkdir -p "$1" && mv "$1.root/usr/bin" "$1/bin" || return
  rm -rf "$1.root"
  found=$("$1/bin/containerd" --version) || return
  # A suite that is still in testing moves on, which is no reason to stop testing.
  [[ $found == *[\ v]"$3".* ]] || echo "warning: Debian $2 no longer has containerd $3; using $found" >&2
}

# busybox_from PREFIX SUITE
busybox_from() {
  unpack_debian "$1" "$2" alone busybox-static
}

# kernel_from PREFIX SUITE. The tests need none of its modules.
kernel_from() {
  unpack_debian "$1.root" "$2" target linux-image-cloud-amd64 &&
    mkdir -p "$1/bin" && mv "$1.root"/boot/vmlinuz-* "$1/vmlinuz" && rm -rf "$1.root"
}

# qemu_from PREFIX SUITE. It runs on its own libraries, whatever the host has.
qemu_from() {
  mkdir -p "$1/bin" && unpack_debian "$1/root" "$2" with-needs qemu-system-x86 || return
  cat >"$1/bin/qemu-system-x86_64" <<'SCRIPT'
#!/bin/sh
root=${0%/*}/../root
QEMU_MODULE_DIR=$root/usr/lib/x86_64-linux-gnu/qemu exec "$root/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" \
  --library-path "$root/lib/x86_64-linux-gnu:$root/usr/lib/x86_64-linux-gnu" \
  "$root/usr/bin/qemu-system-x86_64" -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" "$@"
SCRIPT
  chmod +x "$1/bin/qemu-system-x86_64"
}

# Afterwards LOCKSTEP_NODE_ASSETS names the folder that holds each of these under its name.
need_node() {
  need_kubernetes etcd kube-apiserver kubelet
  # The lab names each of these by its full path, so they need not shadow the user's own.
  local path=$PATH
  cached node-tools from_conda_forge runc cni-plugins grpcurl
  cached busybox busybox_from bookworm
  cached containerd-1.6 containerd_from bookworm 1.6
  cached containerd-1.7 containerd_from trixie 1.7
  cached containerd-2.1 containerd_from forky 2.1
  cached kernel kernel_from bookworm
  cached qemu qemu_from bookworm
  PATH=$path
  export LOCKSTEP_NODE_ASSETS=$LOCKSTEP_CACHE
}
