#!/usr/bin/env bash
# Has a released knotless-run write `state/` and `repository.export` beside this script. Later builds must open them
# as they are, so run it again only to add to them, and only with the release that wrote them (commit 23cc4ef).
#
#   make.sh PATH/TO/knotless-run      as root, after `scripts/cluster.sh install`, with faketime
#
# | Where | What |
# |---|---|
# | `main` | `build` has passed, with a log, an artifact and a cache. TOKEN is sealed. |
# | `topic` | `first` has passed, and `second` is pending. |
# | Pull 1 | Queued. It adds `deploy`, which passes only if it is given TOKEN. |
set -euo pipefail

binary=$(realpath "${1:?usage: make.sh PATH/TO/knotless-run}")
here=$(dirname "$(realpath "$0")")
# Keys, the state and caches go by the address, so it cannot be a temporary path.
url=released://acme/app
image=lab.invalid/busybox:1
image_archive=$("$here/../../../../scripts/cluster.sh" archive "$image")

work=$(mktemp -d)
engine=
clean_up() {
  if [[ -n $engine ]]; then
    kill -KILL "$engine"
    wait "$engine" 2>/dev/null || true
  fi
  rm -rf --one-file-system "$work"
}
trap clean_up EXIT

cd "$work"
unset XDG_CONFIG_HOME XDG_CACHE_HOME
export HOME=$work GIT_CONFIG_NOSYSTEM=1 DOCKER_HOST=unix://$work/docker.sock FAKETIME_DONT_FAKE_MONOTONIC=1

# Older than every limit on age, so that a test which passes today passes in any later year.
long_ago() { faketime -m -f -400d "$@"; }
knotless() { long_ago "$binary" "$@"; }
runner=(--name ci-1 --state-dir "$work/state" --secrets "$work/secrets.json" --disk-floor 0 "$url")

wait_until() {
  for _ in {1..600}; do
    if "$@" &>/dev/null; then return; fi
    sleep 0.2
  done
  echo "gave up waiting for: $*" >&2
  exit 1
}

add_workflow() { # NAME, with its text as input
  mkdir -p .knotless/workflows
  cat >".knotless/workflows/$1.yml"
}

push() { # MESSAGE
  git add --all
  long_ago git commit -qm "$1"
  git push -q "$url" HEAD
}

# An engine of its own, with no network, that takes its children with it.
echo '{}' >daemon.json
PATH=$PATH:/usr/sbin:/sbin unshare --net --mount --pid --kill-child --mount-proc sh -c "
  mount -t tmpfs tmpfs /run && ip link set lo up &&
  exec dockerd --config-file daemon.json --host $DOCKER_HOST --data-root $work/docker --iptables=false" &>dockerd.log &
engine=$!
wait_until docker version
docker load --quiet --input "$image_archive"

install -m 600 <(echo '{}') secrets.json
mkdir -m 700 state
printf '{"format":"knotless-run-keys","version":1,"seed":"%064d"}\n' 0 >state/secrets-key.json
ssh-keygen -q -t ed25519 -N '' -C ada -f maintainer
git config --global user.name Ada
git config --global user.email ada@example.org
git config --global gpg.format ssh
git config --global user.signingkey "$work/maintainer"
git config --global "url.$work/app.git.insteadOf" "$url"
git init -qb main --bare app.git
git init -qb main clone
cd clone

knotless trust add maintainer ada "$work/maintainer.pub"
knotless trust add runner ci-1 "$(knotless key --state-dir "$work/state")"
add_workflow build <<'END'
on: {push: {refs: [main]}, pull: }
cache: [kept]
steps:
- name: build
  run: |
    mkdir -p kept
    echo "built $KNOTLESS_RUN_SHA" >>kept/builds
    cat kept/builds
    cp kept/builds "$KNOTLESS_RUN_OUTPUTS"
END
push "Build"
knotless --once --executor docker --default-image "$image" "${runner[@]}"

printf not-a-real-secret | knotless secret set "$url" TOKEN

git switch -qc change main
add_workflow deploy <<'END'
on: {push: {refs: [main]}}
secrets: [TOKEN]
steps:
- name: deploy
  run: test "$TOKEN" = not-a-real-secret
END
push "Deploy"
knotless pull open "$url" main change "Add a deploy"
knotless queue add "$url" 1

git switch -qc topic main
add_workflow first <<'END'
on: {push: {refs: [topic]}}
steps: [{run: sleep 5}]
END
add_workflow second <<'END'
on: {push: {refs: [topic]}}
after: [first]
steps: [{run: echo at last}]
END
push "Add two workflows"

# A runner that is stopped lets `first` end, and leaves `second` pending. faketime passes no signal on.
long_ago sh -c "echo \$\$ >$work/pid; exec \"\$@\"" sh "$binary" --executor shell "${runner[@]}" &>"$work/runner.log" &
stopped=$!
wait_until grep "starting first" "$work/runner.log"
kill -TERM "$(<"$work/pid")"
wait "$stopped"

cd "$work"
rm -rf "$here/state"
mkdir "$here/state"
cp -R state/{state.json,secrets-key.json,caches,runs} "$here/state"
git -C app.git fast-export --all >"$here/repository.export"
