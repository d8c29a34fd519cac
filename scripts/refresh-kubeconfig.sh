#!/bin/sh
# Renews the runner's scoped kubeconfig if that is due. Takes the flags of knotless-refresh:
#   refresh-kubeconfig.sh --admin-kubeconfig FILE --out FILE [--namespace NAME] ...
# Uses the installed program, or else builds this checkout's.
set -eu

if command -v knotless-refresh >/dev/null; then
  exec knotless-refresh "$@"
fi
if ! command -v cargo >/dev/null; then
  echo "error: neither knotless-refresh nor cargo is on the PATH" >&2
  exit 2
fi
exec cargo run --quiet --locked --manifest-path "$(dirname "$0")/../Cargo.toml" -p knotless-refresh -- "$@"
