#!/bin/sh
# Prints the path of the Gitea that the live tests use, installing it from conda-forge the first time.
set -eu

VERSION=1.25.5
folder=${XDG_CACHE_HOME:-$HOME/.cache}/knotless-e2e/gitea-$VERSION

mkdir -p "${folder%/*}"
exec 9>"$folder.lock"
flock 9
if [ ! -e "$folder/installed" ]; then
  if ! command -v micromamba >/dev/null; then
    echo "error: Gitea is installed with micromamba, which is not on the PATH" >&2
    exit 2
  fi
  # An interrupted install may have left half of it.
  rm -rf "$folder"
  # Its one real dependency is git, and the machine's own is the one to test with.
  micromamba create --yes --quiet --no-deps --prefix "$folder" --channel conda-forge "gitea=$VERSION" >&2
  touch "$folder/installed"
fi
echo "$folder/bin/gitea"
