#!/bin/sh
# `knotless-install uninstall`, from this release or checkout. It takes the same flags.
set -eu

top=$(dirname "$(realpath "$0")")/..
for installer in "$top/bin/knotless-install" "${CARGO_TARGET_DIR:-$top/target}/release/knotless-install" \
  "$(command -v knotless-install)"; do
  [ ! -x "$installer" ] || exec "$installer" uninstall "$@"
done
echo "error: knotless-install is neither built nor installed" >&2
echo "  run: cargo build --release --locked" >&2
exit 2
