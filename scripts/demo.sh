#!/usr/bin/env bash
# Builds knotless-run, starts a throwaway cluster, pushes an example repository, shows its checks,
# lands a pull through the merge queue, and cleans up.
#
#   scripts/demo.sh                     as root: on a local Kubernetes cluster
#   scripts/demo.sh --executor shell    without root: the steps run on this machine
set -euo pipefail

ROOT=$(realpath "$(dirname "$0")/..")
# shellcheck source-path=SCRIPTDIR source=lib/needs.sh
source "$ROOT/scripts/lib/needs.sh"

case "$*" in
"" | "--executor kubernetes") EXECUTOR=kubernetes ;;
"--executor shell" | --executor=shell) EXECUTOR=shell ;;
*) sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2 ;;
esac
[[ $EXECUTOR == shell || $EUID == 0 ]] || die "the local cluster needs root; run this with sudo, or pass --executor shell"

say() { printf '\n== %s\n' "$*"; }

show() {
  say "${*@Q}" | tr -d "'"
  "$@"
}

clean_up() {
  [[ -z ${RUNNER:-} ]] || { kill "$RUNNER" 2>/dev/null && wait "$RUNNER"; } || true
  if [[ -n ${LEASE:-} ]]; then
    exec {TO_LEASE}>&-
    wait "$LEASE" || true
  fi
  rm -rf "$DEMO"
}

say "Building"
need_packages git:git ssh-keygen:openssh-client cc:build-essential
need_rust
(cd "$ROOT" && cargo build --locked --workspace --bins)
PATH=$(cd "$ROOT" && realpath "${CARGO_TARGET_DIR:-target}")/debug:$PATH

DEMO=$(mktemp -d)
trap clean_up EXIT
cd "$DEMO"
flags=(--executor shell --unsafe-shell-pulls)
if [[ $EXECUTOR == kubernetes ]]; then
  say "Starting a cluster"
  "$ROOT/scripts/cluster.sh" install --minimal
  # The cluster lasts as long as this pipe, so it goes even if the demo is killed.
  mkfifo to-lease from-lease
  setsid "$ROOT/scripts/cluster.sh" lease <to-lease >from-lease &
  LEASE=$!
  exec {TO_LEASE}>to-lease
  read -r admin <from-lease || die "the cluster did not start"
  show knotless-refresh --admin-kubeconfig "$admin" --out kubeconfig
  flags=(--kubeconfig kubeconfig --default-image lab.invalid/busybox:1)
fi

export GIT_CONFIG_GLOBAL=$DEMO/gitconfig
git config --global user.name Demo
git config --global user.email demo@example.invalid
git config --global user.signingkey "$DEMO/maintainer"
ssh-keygen -q -t ed25519 -N '' -f maintainer
(umask 077 && echo '{}' | tee secrets.json >hosts.json)
git init -q --bare -b main hello.git

say "Starting the runner"
knotless-run hello.git --pulls --name demo --state-dir state --secrets secrets.json --hosts hosts.json \
  --disk-floor 100MiB "${flags[@]}" 2>runner.log &
RUNNER=$!
until grep -qs watching runner.log; do
  kill -0 "$RUNNER" 2>/dev/null || die "the runner did not start: $(cat runner.log)"
  sleep 0.1
done

say "Pushing examples/hello"
cp -r "$ROOT/examples/hello" clone
git -C clone init -q -b main
git -C clone remote add origin "$DEMO/hello.git"
(cd clone && knotless-run trust add maintainer demo ../maintainer.pub)
(cd clone && knotless-run trust add runner demo "$(knotless-run key --state-dir ../state)")
git -C clone add --all
git -C clone commit -qm "Greet"
git -C clone push -q origin main
show knotless-run checks hello.git --wait 120 --log

say "Pushing a branch"
echo 'echo "and goodbye"' >>clone/greet.sh
git -C clone commit -qam "Say goodbye"
git -C clone push -q origin HEAD:refs/heads/goodbye
show knotless-run pull open hello.git main goodbye "Say goodbye too"
show knotless-run queue add hello.git 1
for ((tries = 0; tries < 600; tries++)); do
  [[ $(knotless-run show hello.git 1) == *"state: queued"* ]] || break
  sleep 0.2
done
show knotless-run show hello.git 1
[[ $(knotless-run show hello.git 1) == *"state: merged"* ]] || die "the pull did not land: $(cat runner.log)"
show knotless-run checks hello.git --wait 120 --log
show git --no-pager -C hello.git log --oneline main

say "Cleaning up"
