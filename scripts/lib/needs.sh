# shellcheck shell=bash
# Installing what a script lacks. Sourced by test.sh, demo.sh and bench.sh.

die() {
  echo "error: $*" >&2
  exit 2
}

need_packages() { # COMMAND:PACKAGE...
  local pair missing=()
  for pair; do PATH=$PATH:/usr/sbin:/sbin command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}"); done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
    die "install these packages first (their names on Debian): ${missing[*]}"
  fi
  apt-get update -q
  DEBIAN_FRONTEND=noninteractive apt-get install -yq --no-install-recommends "${missing[@]}"
}

need_rust() { # [COMPONENT]...
  local component home=$HOME
  # Under sudo, HOME is root's, and the toolchain is the caller's.
  if [[ -n ${SUDO_USER:-} && -z ${RUSTUP_HOME:-} && ! -d $HOME/.rustup/toolchains ]]; then
    home=$(getent passwd "$SUDO_USER" | cut -d: -f6)
    export RUSTUP_HOME=$home/.rustup
  fi
  command -v cargo >/dev/null || PATH=$PATH:${CARGO_HOME:-$home/.cargo}/bin
  command -v cargo >/dev/null || die "install Rust 1.95 or later first, with rustup; under sudo, pass your PATH on"
  for component; do
    cargo "${component#rust}" --version >/dev/null 2>&1 || rustup component add "$component"
  done
}
