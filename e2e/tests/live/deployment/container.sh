#!/usr/bin/env bash
# A fresh Debian container for the deployment tests. It shares the machine's network, to reach the cluster.
#
#   container.sh root                    print the path of the root filesystem, which is built once and kept
#   container.sh run FOLDER NAME ARG...  run systemd-nspawn ARG... on a copy of it, kept in FOLDER, until killed
#   container.sh init NAME               print the process id of its systemd
#   container.sh clean NAME              remove its cgroups
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

PACKAGES=systemd,systemd-sysv,dbus,git,ca-certificates,openssh-client,openssh-server
ROOT=${KNOTLESS_CLUSTER_CACHE:-/var/cache/knotless-cluster}/host-$(cksum <<<"$PACKAGES" | cut -d' ' -f1)

root() {
  if ((EUID != 0)) || ! command -v mmdebstrap systemd-nspawn | grep -c . | grep -qx 2; then
    echo "the deployment tests need root, and the packages mmdebstrap and systemd-container" >&2
    exit 1
  fi
  mkdir -p "${ROOT%/*}"
  exec 9>"$ROOT.lock"
  flock 9
  [[ -d $ROOT ]] || build
  echo "$ROOT"
}

build() {
  local suite=stable sources=() unit
  # The machine's own sources name the mirror that it can reach, and the glibc that its binaries need.
  if [[ -f /etc/apt/sources.list.d/debian.sources ]]; then
    sources=(/etc/apt/sources.list.d/debian.sources)
    suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  fi
  rm -rf --one-file-system "$ROOT.part"
  mmdebstrap --quiet --variant=minbase --include="$PACKAGES" "$suite" "$ROOT.part" "${sources[@]}" >&2
  # These would listen on the machine's addresses, or reach out from them.
  for unit in ssh.service ssh.socket apt-daily.timer apt-daily-upgrade.timer; do
    ln -sf /dev/null "$ROOT.part/etc/systemd/system/$unit"
  done
  mv "$ROOT.part" "$ROOT"
}

# The hierarchies in which systemd keeps track of processes.
cgroups() { # NAME
  local hierarchy
  for hierarchy in /sys/fs/cgroup{,/systemd,/unified}; do
    [[ ! -e $hierarchy/cgroup.procs ]] || echo "$hierarchy/$1"
  done
}

run() { # FOLDER NAME ARG...
  local cgroup
  # In one cgroup, two containers would each take the other's services for their own.
  for cgroup in $(cgroups "$2"); do mkdir "$cgroup" && echo $$ >"$cgroup/cgroup.procs"; done
  exec unshare --mount --pid --kill-child --mount-proc "$0" inside "$@"
}

inside() { # FOLDER NAME ARG...
  mkdir -p "$1"/{upper,work,merged}
  mount -t tmpfs tmpfs /run
  mount -t overlay overlay -o "lowerdir=$ROOT,upperdir=$1/upper,workdir=$1/work,volatile" "$1/merged"
  exec systemd-nspawn --quiet --directory "$1/merged" --machine "$2" --register=no --keep-unit --console=pipe \
    --link-journal=no "${@:3}"
}

init() { # NAME
  local cgroup
  for cgroup in $(cgroups "$1"); do head -n1 "$cgroup/payload/init.scope/cgroup.procs" && return; done
  return 1
}

clean() { # NAME
  local cgroup
  for cgroup in $(cgroups "$1"); do [[ ! -d $cgroup ]] || find "$cgroup" -depth -type d -delete; done
}

"$@"
