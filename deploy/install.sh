#!/bin/sh
# `knotless-install install`, from this release or checkout. It takes the same flags.
set -eu

top=$(dirname "$(realpath "$0")")/..
for installer in "$top/bin/knotless-install" "${CARGO_TARGET_DIR:-$top/target}/release/knotless-install"; do
  [ ! -x "$installer" ] || exec "$installer" install "$@"
done
echo "error: knotless-install is not built" >&2
echo "  run: cargo build --release --locked" >&2
exit 2
