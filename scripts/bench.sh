#!/usr/bin/env bash
# Measures release builds on the local cluster beside a baseline, and prints the table of
# docs/reference/performance.md. Needs root, 10 GiB of disk, and an otherwise idle machine.
#
#   scripts/bench.sh [--rounds N] [steps|latency|cache|memory|checkout|bytes|log|crowd|idle|history|page]...
set -euo pipefail

cd "$(dirname "$0")/.."
# shellcheck source-path=SCRIPTDIR source=lib/needs.sh
source scripts/lib/needs.sh

need_rust
need_packages git:git cc:build-essential
scripts/cluster.sh install
cargo build --locked --release --workspace --bins
target=$(realpath "${CARGO_TARGET_DIR:-target}")
# With the release build's, this build's output is what the cache case moves.
cargo test --locked --workspace --no-run
KNOTLESS_CLUSTER=${KNOTLESS_CLUSTER:-0} KNOTLESS_E2E_BIN=$target/release \
  exec "$target/release/e2e-bench" --build-output "$target" "$@"
