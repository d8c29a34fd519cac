# shellcheck shell=bash
# Part of cluster.sh: a node is a kubelet and a containerd in namespaces and cgroups of their own.

API_SERVICE=10.214.0.1

cgroup_folders() { # NAME: that node's cgroup in each hierarchy, below the caller's own
  local controllers path
  while IFS=: read -r _ controllers path; do
    if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
      echo "/sys/fs/cgroup/$BRIDGE-$1"
    elif [[ -n $controllers ]]; then
      echo "/sys/fs/cgroup/${controllers#name=}${path%/}/$BRIDGE-$1"
    fi
  done </proc/self/cgroup
}

check_node_number() { [[ $1 =~ ^[1-9][0-9]?$ ]] || die "a node's number is 1 to 99, not '$1'"; }

node_up() { # N [--label K=V]... [--taint K=V:EFFECT]... [--route api]
  check_node_number "${1:-}"
  local n=$1 name=node$1 dir=$LAB/node$1 address=$NET.$((10 + $1)) memory_kib labels="" taints="" routes=""
  shift
  while (($#)); do
    case $1:${2:-} in
    --label:?*=*) labels+=,$2 ;;
    --taint:?*:?*) taints+=,$2 ;;
    --route:api) routes="{\"dst\": \"$API_SERVICE/32\"}" ;;
    *) die "node-up takes --label K=V, --taint K=V:EFFECT and --route api, not '$1 ${2:-}'" ;;
    esac
    shift 2
  done
  node_kill "$n"
  mkdir -p "$dir"/{cni,var-lib,var-log}
  rm -f "$dir/has-images"
  [[ -z $taints ]] || : >"$dir/tainted"
  certificate "$name" "/O=system:nodes/CN=system:node:$name"
  kubeconfig "$name"
  ip netns add "$BRIDGE-$name"
  ip link add "$BRIDGE-n$n" type veth peer name eth0 netns "$BRIDGE-$name"
  ip link set "$BRIDGE-n$n" master "$BRIDGE" up
  ip -n "$BRIDGE-$name" addr add "$address/24" dev eth0
  ip -n "$BRIDGE-$name" link set eth0 up
  ip -n "$BRIDGE-$name" link set lo up
  if [[ -n $routes ]]; then
    node_firewall "$n" -t nat -A PREROUTING -d "$API_SERVICE" -p tcp --dport 443 -j DNAT --to-destination "$NET.1:16443"
    node_firewall "$n" -t nat -A POSTROUTING -s "10.215.$n.0/24" -j MASQUERADE
  fi
  cat >"$dir/cni/10-lab.conflist" <<JSON
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.215.$n.0/24", "routes": [$routes], "dataDir": "/run/cni-ipam"}}]}
JSON
  cat >"$dir/containerd.toml" <<TOML
version = 2
root = "$dir/containerd"
grpc.address = "$dir/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab.invalid/pause:1"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$dir/cni"}
TOML
  memory_kib=$(awk '/MemTotal/ {print $2}' /proc/meminfo)
  cat >"$dir/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$dir/containerd.sock
authentication: {x509: {clientCAFile: $LAB/pki/ca.crt}}
cgroupDriver: cgroupfs
failSwapOn: false
resolvConf: ""
oomScoreAdj: 0
nodeLeaseDurationSeconds: 12
volumeStatsAggPeriod: 10s
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 100Mi}
systemReserved: {cpu: "$(($(nproc) > 2 ? $(nproc) - 2 : 0))", memory: $((memory_kib > 4194304 ? memory_kib - 4194304 : 0))Ki}
YAML
  cgroup_folders "$name" >"$dir/cgroups"
  spawn "$name" "$SELF" node-enter "$dir" "$address" \
    ${labels:+"--node-labels=${labels#,}"} ${taints:+"--register-with-taints=${taints#,}"}
  await "$name's containerd" ctr -a "$dir/containerd.sock" version
  local image file
  for image in "${BASE_IMAGES[@]}"; do
    file=$(archive "$image")
    import "$dir" "$file"
  done
  for file in "$LAB"/images/*.tar; do [[ ! -e $file || -e $dir/tainted ]] || import "$dir" "$file"; done
  : >"$dir/has-images"
  await "$name" kubectl wait --for=condition=Ready --timeout=1s "node/$name"
}

node_enter() { # DIR ADDRESS [KUBELET FLAG]...
  local folder file
  while read -r folder; do
    mkdir -p "$folder"
    for file in cpuset.cpus cpuset.mems; do
      [[ $folder != */cpuset/* ]] || cat "$folder/../$file" >"$folder/$file"
    done
    echo $$ >"$folder/cgroup.procs"
  done <"$1/cgroups"
  exec nsenter --net="/run/netns/$BRIDGE-${1##*/}" \
    unshare --mount --uts --ipc --cgroup --pid --kill-child --mount-proc "$SELF" node-init "$@"
}

node_init() { # DIR ADDRESS [KUBELET FLAG]...: process 1 of a node
  local dir=$1 controllers setting
  hostname "${dir##*/}"
  mount -t tmpfs tmpfs /run
  mount --bind "$dir/var-lib" /var/lib
  mount --bind "$dir/var-log" /var/log
  if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
    umount -R /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir -p /sys/fs/cgroup/init
    echo 1 >/sys/fs/cgroup/init/cgroup.procs
    sed 's/\</+/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
  else
    umount -R /sys/fs/cgroup
    mount -t tmpfs tmpfs /sys/fs/cgroup
    cut -d: -f2 /proc/self/cgroup | grep . | while read -r controllers; do
      mkdir "/sys/fs/cgroup/${controllers#name=}"
      mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
    done
  fi
  # The kubelet rewrites these host-wide settings; give it copies instead.
  for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    [[ -e /proc/sys/$setting ]] || continue
    cat "/proc/sys/$setting" >"/run/${setting//\//.}"
    mount --bind "/run/${setting//\//.}" "/proc/sys/$setting"
  done
  mount --bind /dev/null /dev/kmsg
  mount --make-rshared /
  SSL_CERT_FILE=$LAB/pki/ca.crt containerd --config "$dir/containerd.toml" &
  # A pod that is waiting for this node would otherwise land before its image.
  await "the images" test -e "$dir/has-images"
  kubelet --config "$dir/kubelet.yaml" --kubeconfig "$dir.kubeconfig" --node-ip "$2" "${@:3}" &
  wait
}

node_firewall() { # N ARGS...
  check_node_number "${1:-}"
  nsenter --net="/run/netns/$BRIDGE-node$1" iptables --wait "${@:2}"
}

node_memory() { # N BYTES
  check_node_number "${1:-}"
  local folder file found=""
  while read -r folder; do
    for file in "$folder"/kubepods/memory.{limit_in_bytes,max}; do
      [[ ! -e $file ]] || { echo "${2:-}" >"$file" && found=yes; }
    done
  done <"$LAB/node$1/cgroups"
  [[ -n $found ]] || die "cannot limit the pods of node $1 to '${2:-}' bytes"
}

node_kill() { # N
  check_node_number "${1:-}"
  local name=node$1 folder
  stop "$name"
  ip link del "$BRIDGE-n$1" 2>/dev/null || true
  ip netns del "$BRIDGE-$name" 2>/dev/null || true
  [[ -f $LAB/$name/cgroups ]] || return 0
  while read -r folder; do
    [[ ! -d $folder ]] || await "$name's processes to end" find "$folder" -depth -type d -delete
  done <"$LAB/$name/cgroups"
}

node_remove() { # N
  node_kill "$@"
  kubectl delete node --ignore-not-found "node$1" >/dev/null
  rm -rf --one-file-system "$LAB/node$1"
}
