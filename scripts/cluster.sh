#!/usr/bin/env bash
# A throwaway Kubernetes cluster that pulls no image, for the tests and the demo. Needs root.
# etcd and the control plane run on the host; each node is a kubelet and a containerd in
# namespaces of their own, with no route off the cluster's bridge.
#
#   cluster.sh install [--minimal]   the packages it needs; --minimal leaves out Docker and mmdebstrap
#   cluster.sh up [NODES]            start, unless it is up; prints the admin kubeconfig's path
#   cluster.sh lease                 as up; once standard input closes, takes down what it started
#   cluster.sh down                  stop everything and remove its files
#   cluster.sh node-up N [--label K=V]... [--taint K=V:EFFECT]... [--route api]
#                                    add node N (2 vCPU, 4 GiB allocatable), or bring it back;
#                                    with --route api its pods can reach the API's service
#   cluster.sh node-firewall N ARGS...   iptables, in node N's own network namespace
#   cluster.sh node-memory N BYTES   limit all of node N's pods together, and tell nobody
#   cluster.sh node-kill N           pull node N's plug
#   cluster.sh node-remove N         pull its plug and delete it from the cluster
#   cluster.sh api-restart           kill the API server and start it again
#   cluster.sh image NAME ROOTFS [USER]   make an image of a folder, on every untainted node
#   cluster.sh publish NAME          put the busybox image in the registry as NAME; prints its full name
#   cluster.sh debian                put lab.invalid/debian:1 (git, make, bash, curl) on those nodes
#   cluster.sh redis                 the same for lab.invalid/redis:1
#   cluster.sh archive IMAGE         print the path of a built-in image's archive, for `docker load`
#   cluster.sh kubectl ARGS...       kubectl as the admin
#
# KNOTLESS_CLUSTER=0..9 (default 0) picks a slot; clusters in different slots run side by side.
# Slot S lives in /var/tmp/knotless-cluster-S, and its API server is https://10.216.S.1:16443.
# Every node has lab.invalid/busybox:1, lab.invalid/busybox-nonroot:1 and lab.invalid/no-shell:1.
# An image under 10.216.S.1:15000/ exists only if published, and any under 10.216.S.1:15001/ is denied.
#
# Limits: NetworkPolicies are stored but not enforced, and pods have no route off their node.
# etcd listens on loopback with no password,
# so do not use a machine shared with strangers. It has been run on Debian 12 with cgroup v1 only.
set -euo pipefail
shopt -s inherit_errexit

SELF=$(realpath "$0")
SLOT=${KNOTLESS_CLUSTER:-0}
LAB=/var/tmp/knotless-cluster-$SLOT
CACHE=${KNOTLESS_CLUSTER_CACHE:-/var/cache/knotless-cluster}
K8S=${KNOTLESS_CLUSTER_K8S:-/opt/k8s}
NET=10.216.$SLOT
BRIDGE=knotless$SLOT
export PATH=$K8S/bin:$PATH:/usr/sbin:/sbin KUBECONFIG=$LAB/admin.kubeconfig KUBECACHEDIR=$LAB/kubectl-cache
export NO_PROXY=$NET.0/24,127.0.0.1${NO_PROXY:+,$NO_PROXY}

# shellcheck source-path=SCRIPTDIR source=cluster/install.sh
source "${SELF%.sh}/install.sh"
# shellcheck source-path=SCRIPTDIR source=cluster/images.sh
source "${SELF%.sh}/images.sh"
# shellcheck source-path=SCRIPTDIR source=cluster/node.sh
source "${SELF%.sh}/node.sh"

main() {
  local command=${1:-}
  shift || true
  [[ $SLOT == [0-9] ]] || die "KNOTLESS_CLUSTER must be a digit, not '$SLOT'"
  case $command in
  -h | --help) usage ;;
  kubectl) exec kubectl "$@" ;;
  install) install_packages "$@" ;;
  up | down) need_root && locked "$SLOT" "$command" "$@" ;;
  lease | archive | node-enter | node-init) need_root && "${command/-/_}" "$@" ;;
  image | publish | debian | redis | node-up | node-firewall | node-memory | node-kill | node-remove | api-restart)
    need_root
    [[ -f $KUBECONFIG ]] || die "no cluster is up in slot $SLOT; run: $0 up"
    "${command/-/_}" "$@"
    ;;
  *) usage >&2 && exit 2 ;;
  esac
}

usage() { sed -n '2,/^set /s/^# \?//p' "$SELF"; }

die() {
  echo "error: $*" >&2
  exit 2
}

need_root() { ((EUID == 0)) || die "the local cluster needs root; run this with sudo"; }

locked() { # NAME COMMAND...
  mkdir -p "$CACHE"
  {
    flock 9
    "${@:2}"
  } 9>"$CACHE/$1.lock"
}

spawn() { # NAME COMMAND...
  # A daemon that inherited a lock would hold it for good.
  setsid "${@:2}" </dev/null >>"$LAB/log/$1.log" 2>&1 8>&- 9>&- &
  echo $! >"$LAB/pid/$1"
  # Or this shell would report each one that it kills.
  disown
}

stop() { # NAME
  local pid
  pid=$(cat "$LAB/pid/$1" 2>/dev/null) || return 0
  # A stale file may name a stranger: each of our processes has the cluster's folder in its arguments.
  if grep -qsF "$LAB/" "/proc/$pid/cmdline"; then
    kill -KILL "$pid"
    await "$1 to end" test ! -e "/proc/$pid/exe"
  fi
  rm -f "$LAB/pid/$1"
}

await() { # WHAT COMMAND...
  local deadline=$((SECONDS + 120))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out waiting for $1; see $LAB/log"
    sleep 0.3
  done
}

is_up() { [[ -f $LAB/ready ]] && kubectl get --request-timeout=20s --raw /readyz >/dev/null 2>&1; }

up() { # [NODES]
  local nodes=${1:-1} n
  [[ $nodes =~ ^[0-9]$ ]] || die "the number of nodes must be 0 to 9, not '$nodes'"
  if ! is_up; then
    need_installed
    down
    # Not -p: /var/tmp is everyone's, and the folder must be one that we made.
    mkdir -m 711 "$LAB"
    mkdir -m 700 "$LAB"/{log,pid,pki,images}
    ln -s "$K8S/bin/kubectl" "$LAB/kubectl"
    # With no address of its own it borrows a port's, and all nodes lose the API for seconds when that port goes.
    ip link add "$BRIDGE" address "02:00:0a:d8:0$SLOT:01" type bridge
    ip addr add "$NET.1/24" dev "$BRIDGE"
    ip link set "$BRIDGE" up
    control_plane_up
    for ((n = 1; n <= nodes; n++)); do node_up "$n"; done
    await "the default service account" kubectl get serviceaccount default
    : >"$LAB/ready"
  fi
  echo "$KUBECONFIG"
}

# The caller holds our standard input open, so the cluster goes even when the caller is killed.
lease() {
  mkdir -p "$CACHE"
  exec 8>"$CACHE/$SLOT.leases"
  flock --shared 8
  locked "$SLOT" lease_start
  cat >/dev/null
}

lease_start() {
  is_up || trap 'flock --exclusive 8 && down' EXIT
  trap '' PIPE
  up 1
}

down() {
  local dir name
  [[ ! -e $LAB || (-O $LAB && ! -L $LAB) ]] || die "$LAB is not ours; remove it, or set KNOTLESS_CLUSTER to another slot"
  for dir in "$LAB"/node*/; do
    dir=${dir%/}
    [[ ! -d $dir ]] || node_kill "${dir##*/node}"
  done
  for name in scheduler controllers apiserver etcd {empty,locked}-registry; do stop "$name"; done
  ip link del "$BRIDGE" 2>/dev/null || true
  rm -rf --one-file-system "$LAB"
}

control_plane_up() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=lab-ca \
    -keyout "$LAB/pki/ca.key" -out "$LAB/pki/ca.crt" 2>/dev/null
  openssl genrsa -out "$LAB/pki/sa.key" 2048 2>/dev/null
  certificate api /CN=kube-apiserver "IP:127.0.0.1,IP:$NET.1,DNS:localhost"
  certificate admin /O=system:masters/CN=admin
  kubeconfig admin
  # Everything a service account sends, bodies included: the place to look for a leaked secret.
  cat >"$LAB/audit.yaml" <<YAML
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, userGroups: ["system:serviceaccounts:kube-system"]}
- {level: Request, userGroups: ["system:serviceaccounts"]}
YAML
  spawn etcd etcd --data-dir "$LAB/etcd" --listen-peer-urls "http://127.0.0.1:1239$SLOT" \
    --listen-client-urls "http://127.0.0.1:1240$SLOT" --advertise-client-urls "http://127.0.0.1:1240$SLOT"
  : >"$LAB/nobody.htpasswd"
  registry empty-registry 15000
  registry locked-registry 15001 "auth: {htpasswd: {realm: lab, path: $LAB/nobody.htpasswd}}"
  api_up
  spawn controllers kube-controller-manager --kubeconfig="$KUBECONFIG" --secure-port=0 --leader-elect=false \
    --service-account-private-key-file="$LAB/pki/sa.key" --root-ca-file="$LAB/pki/ca.crt" \
    --node-monitor-period=2s --node-monitor-grace-period=16s
  spawn scheduler kube-scheduler --kubeconfig="$KUBECONFIG" --secure-port=0 --leader-elect=false
}

api_up() {
  # WatchList needs a newer etcd than Debian 12 has.
  spawn apiserver kube-apiserver --etcd-servers="http://127.0.0.1:1240$SLOT" \
    --bind-address="$NET.1" --advertise-address="$NET.1" --secure-port=16443 \
    --service-cluster-ip-range=10.214.0.0/24 --authorization-mode=Node,RBAC --anonymous-auth=false \
    --client-ca-file="$LAB/pki/ca.crt" \
    --tls-cert-file="$LAB/pki/api.crt" --tls-private-key-file="$LAB/pki/api.key" \
    --kubelet-client-certificate="$LAB/pki/admin.crt" --kubelet-client-key="$LAB/pki/admin.key" \
    --kubelet-preferred-address-types=InternalIP --service-account-issuer=https://lab.invalid \
    --service-account-key-file="$LAB/pki/sa.key" --service-account-signing-key-file="$LAB/pki/sa.key" \
    --service-account-max-token-expiration=48h \
    --audit-policy-file="$LAB/audit.yaml" --audit-log-path="$LAB/log/audit.jsonl" \
    --feature-gates=WatchList=false
  await "the API server" kubectl get --raw /readyz
}

# Under the lock, or an `up` meanwhile would take the cluster for dead and replace it.
api_restart() { locked "$SLOT" api_replace; }

api_replace() {
  stop apiserver
  api_up
}

certificate() { # NAME SUBJECT [SAN]
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj "$2" \
    -CA "$LAB/pki/ca.crt" -CAkey "$LAB/pki/ca.key" -addext basicConstraints=CA:FALSE \
    ${3:+-addext "subjectAltName=$3"} -keyout "$LAB/pki/$1.key" -out "$LAB/pki/$1.crt" 2>/dev/null
}

kubeconfig() ( # NAME
  umask 077
  cat >"$LAB/$1.kubeconfig" <<YAML
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: $1}}]
clusters:
- name: lab
  cluster: {server: "https://$NET.1:16443", certificate-authority-data: $(base64 -w0 "$LAB/pki/ca.crt")}
users:
- name: $1
  user:
    client-certificate-data: $(base64 -w0 "$LAB/pki/$1.crt")
    client-key-data: $(base64 -w0 "$LAB/pki/$1.key")
YAML
)

registry() { # NAME PORT [MORE CONFIGURATION]
  cat >"$LAB/$1.yaml" <<YAML
version: 0.1
storage: {inmemory: {}}
http: {addr: "$NET.1:$2", tls: {certificate: $LAB/pki/api.crt, key: $LAB/pki/api.key}}
${3:-}
YAML
  spawn "$1" docker-registry serve "$LAB/$1.yaml"
}

main "$@"
