#!/usr/bin/env bash
# scripts/simulate.sh [SEEDS [FIRST]] plays that many seeds of the simulator (5000, from 0), and prints the numbers of
# runs, faults and violations. scripts/simulate.sh --story SEED tells all that happens in one.
set -euo pipefail

cd "$(dirname "$0")/.."
(($#)) || set -- 5000
exec cargo run --quiet --locked --profile sim --package knotless-sim --features quick-allocator -- "$@"
