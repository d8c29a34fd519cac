# shellcheck shell=bash
# Part of cluster.sh: the packages that it needs.

KUBERNETES_VERSION=1.34.3

# PROGRAM:PACKAGE. Going by the program keeps us from replacing a Docker or containerd that came from elsewhere.
CLUSTER_NEEDS=(containerd:containerd runc:runc /usr/lib/cni/bridge:containernetworking-plugins etcd:etcd-server
  docker-registry:docker-registry iptables:iptables ip:iproute2 openssl:openssl)
TESTS_NEED=(dockerd:docker.io mmdebstrap:mmdebstrap git:git ssh-keygen:openssh-client redis-cli:redis-tools)

missing_packages() { # PROGRAM:PACKAGE...
  local need
  for need; do command -v "${need%:*}" >/dev/null || echo "${need#*:}"; done
  # The other busybox package is linked dynamically, so would not run in an image.
  [[ $(dpkg-query -Wf '${db:Status-Status}' busybox-static 2>/dev/null) == installed ]] || echo busybox-static
}

need_installed() {
  [[ -z $(missing_packages "${CLUSTER_NEEDS[@]}") && -x $K8S/bin/kubelet ]] ||
    die "the local cluster's programs are not all installed; run: sudo $SELF install"
}

install_packages() { # [--minimal]
  local needs=("${CLUSTER_NEEDS[@]}") packages conda
  case ${1:-} in
  "") needs+=("${TESTS_NEED[@]}") ;;
  --minimal) ;;
  *) die "install takes only --minimal, not '$1'" ;;
  esac
  command -v apt-get >/dev/null || die "the local cluster needs Debian or Ubuntu; elsewhere, install kind"

  if [[ ! -x $K8S/bin/kubelet ]]; then
    conda=$(command -v micromamba mamba conda | head -n1) || true
    [[ -n $conda ]] || die "Kubernetes $KUBERNETES_VERSION comes from conda-forge, and micromamba is not on the PATH
  install micromamba (its manual's page \"Micromamba Installation\" says how) and run this again;
  under sudo, keep your PATH: sudo env \"PATH=\$PATH\" $SELF install
  or set KNOTLESS_CLUSTER_K8S to a folder whose bin/ has kubelet, kubectl, kube-apiserver,
  kube-controller-manager and kube-scheduler"
    need_root
    "$conda" create -yq -p "$K8S" --override-channels -c conda-forge \
      kubernetes-{server,node,client}="$KUBERNETES_VERSION" >&2
  fi

  mapfile -t packages < <(missing_packages "${needs[@]}")
  ((${#packages[@]} > 0)) || return 0
  need_root
  apt-get update -q >&2
  # Newer releases ship Docker's command apart from its engine. Ubuntu lacks the keys that mmdebstrap needs.
  if [[ " ${packages[*]} " == *" docker.io "* && -n $(apt-cache madison docker-cli) ]]; then packages+=(docker-cli); fi
  if [[ " ${packages[*]} " == *" mmdebstrap "* ]]; then packages+=(debian-archive-keyring); fi
  DEBIAN_FRONTEND=noninteractive apt-get install -yq --no-install-recommends --no-remove "${packages[@]}" >&2
  # These two packages start a server each, which nobody asked for.
  if [[ -d /run/systemd/system ]]; then
    if [[ " ${packages[*]} " == *" etcd-server "* ]]; then systemctl disable --now etcd; fi
    if [[ " ${packages[*]} " == *" docker-registry "* ]]; then systemctl disable --now docker-registry; fi
  fi
}
