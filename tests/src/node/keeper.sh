#!/usr/bin/env bash
# Holds a node's namespaces and cgroups until its standard input closes, then removes them.
# Usage: keeper.sh NAME BUSYBOX. Prints the process id of the node's init once the node can be entered.
set -euo pipefail
name=$1 busybox=$2

# Prints the mount point, the controllers and our own cgroup for each v1 hierarchy.
hierarchies() {
  local controllers own
  while IFS=: read -r _ controllers own; do
    if [[ -n $controllers && -d /sys/fs/cgroup/${controllers#name=} ]]; then
      echo "/sys/fs/cgroup/${controllers#name=} $controllers $own"
    fi
  done </proc/self/cgroup
}

mount_cgroups() {
  local mounts point controllers controller
  mounts=$(hierarchies)
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r point controllers _; do
    mkdir "$point"
    mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$point"
    if [[ $controllers == *,* ]]; then
      for controller in ${controllers//,/ }; do ln -s "$controllers" "/sys/fs/cgroup/$controller"; done
    fi
  done <<<"$mounts"
}

# An image in Docker's archive format. It sleeps by default, so that it serves as the sandbox too.
build_image() {
  local applet digest
  mkdir -p /run/lab/image/root/bin && cd /run/lab/image
  cp "$busybox" root/bin/busybox
  for applet in sh cat env ls sleep dd; do ln -s busybox "root/bin/$applet"; done
  tar -C root -cf layer.tar .
  digest=$(sha256sum layer.tar)
  printf '{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/bin"],"Cmd":["sleep","86400"]},
    "rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' "${digest%% *}" >config.json
  echo '[{"Config":"config.json","RepoTags":["lab.invalid/busybox:1"],"Layers":["layer.tar"]}]' >manifest.json
  tar -cf ../image.tar manifest.json config.json layer.tar
}

init() {
  local outer_pid folder sysctl
  read -r outer_pid _ </proc/self/stat
  # unshare made every mount private, so sharing them again reaches no further than this node.
  mount --make-rshared /
  mount -t proc proc /proc
  for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$folder"; done
  mkdir -p /run/lab/{etc,work,sysctl}
  mount -t overlay -o lowerdir=/etc,upperdir=/run/lab/etc,workdir=/run/lab/work overlay /etc
  mount_cgroups
  # kubelet writes these, and no namespace isolates them.
  for sysctl in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    cat "/proc/sys/$sysctl" >"/run/lab/sysctl/${sysctl##*/}"
    mount --bind "/run/lab/sysctl/${sysctl##*/}" "/proc/sys/$sysctl"
  done
  echo "$name" >/proc/sys/kernel/hostname
  "$busybox" ip link set lo up
  # The address of the Service kubernetes, on which a test may listen in kube-proxy's place.
  "$busybox" ip address add 10.0.0.1/32 dev lo
  "$busybox" ip link add pods type bridge
  # Otherwise the bridge takes the lowest address of its ports, and a new pod can cut the others off for a minute.
  "$busybox" ip link set pods address 02:00:0a:58:00:01
  "$busybox" ip address add 10.88.0.1/16 dev pods
  "$busybox" ip link set pods up
  build_image
  echo "$outer_pid"
  # While bash waits for this, it reaps the orphans that the node hands to it.
  cat >/dev/null
}

remove_cgroups() {
  local cgroup tries
  for cgroup in "${cgroups[@]}"; do
    for ((tries = 0; tries < 600; tries++)); do
      find "$cgroup" -depth -type d -delete 2>/dev/null || :
      [[ -d $cgroup ]] || continue 2
      # A process that runc left frozen would ignore SIGKILL.
      if ((tries % 20 == 19)); then
        find "${cgroups[@]}" -name freezer.state -exec sh -c 'echo THAWED >"$1"' sh {} \; 2>/dev/null || :
      fi
      sleep 0.1
    done
    echo "could not remove $cgroup" >&2
    exit 1
  done
}

if [[ ${3:-} == init ]]; then
  init
  exit
fi

cgroups=()
trap remove_cgroups EXIT
while read -r point _ own; do
  mkdir "$point$own/$name"
  cgroups+=("$point$own/$name")
  for file in cpuset.cpus cpuset.mems; do
    if [[ -e $point$own/$file ]]; then cat "$point$own/$file" >"$point$own/$name/$file"; fi
  done
done < <(hierarchies)

(
  for cgroup in "${cgroups[@]}"; do echo "$BASHPID" >"$cgroup/cgroup.procs"; done
  exec unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child bash "$0" "$name" "$busybox" init
) <&0 &
disown
exec >/dev/null
cat
# init is ending too, unless it is still setting up.
kill -s KILL $! 2>/dev/null || :
