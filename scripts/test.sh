#!/usr/bin/env bash
# Every check: formatting, lints, and all tests, the live ones on a throwaway cluster. It installs what it lacks,
# and needs root on Debian or Ubuntu. Arguments go to the test binaries, such as a name to filter by.
set -euo pipefail

cd "$(dirname "$0")/.."
# shellcheck source-path=SCRIPTDIR source=lib/needs.sh
source scripts/lib/needs.sh

stage() { printf '\n== %s (at %ss)\n' "$*" "$SECONDS"; }

stage "Installing"
((EUID == 0)) || die "the live tests need root; without it, run: cargo test --workspace --exclude e2e"
need_rust rustfmt clippy
need_packages git:git git-lfs:git-lfs ssh-keygen:openssh-client cc:build-essential shellcheck:shellcheck curl:curl jq:jq \
  systemd-nspawn:systemd-container systemd-analyze:systemd chromium:chromium \
  readelf:binutils openssl:openssl setpriv:util-linux mount:mount faketime:faketime script:bsdutils
scripts/cluster.sh install

stage "Formatting and lints"
cargo fmt --all --check
git ls-files -z --cached --others --exclude-standard '*.sh' .ci/run deploy/pre-receive 'deploy/debian/*' 'deploy/notify/*' |
  xargs -0 shellcheck --external-sources
cargo clippy --locked --workspace --all-targets -- -D warnings

stage "Tests"
# Only the local cluster can run them all, and one that is left out fails.
unset KNOTLESS_E2E_KUBECONFIG
export KNOTLESS_CLUSTER=${KNOTLESS_CLUSTER:-0} KNOTLESS_E2E_ALL=1
# The live tests take the binaries that this very command builds, instead of building them with other features.
target=${CARGO_TARGET_DIR:-target}
if ! KNOTLESS_E2E_BIN=$target/debug cargo test --locked --workspace --no-fail-fast -- "$@" | tee "$target/test.log"; then
  # Again at the end, which is all that some hosts keep of a long log.
  stage "Failed"
  sed -n '/panicked at/,/^stack backtrace\|^note: run with/p' "$target/test.log" | cut -c-300 | tail -n 100
  exit 1
fi

stage "All passed"
