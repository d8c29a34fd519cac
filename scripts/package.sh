#!/usr/bin/env bash
# Builds a .deb and a tarball for this machine's architecture, with shell completions and SHA256SUMS.
#
#   package.sh [--bin-dir DIR] [--out DIR] [--fast]
#
#   --bin-dir DIR   package the binaries in DIR, instead of making a release build
#   --out DIR       where the packages go (default target/dist)
#   --fast          compress as little as possible, for packages that are only tried out
set -euo pipefail
umask 022
unset CDPATH

TOP=$(realpath "$(dirname "$0")/..")
TARGET=${CARGO_TARGET_DIR:-$TOP/target}
PROGRAMS=(knotless-run knotless-refresh knotless-install)
GZIP_LEVEL=6 DEB_LEVEL=6

main() {
  local bin='' out=$TARGET/dist program
  while (($#)); do
    case $1 in
    --bin-dir | --out) [[ ${2:-} ]] || refuse "$1 needs a folder" ;;&
    --bin-dir) bin=$(realpath -m -- "$2") ;;
    --out) out=$2 ;;
    --fast) GZIP_LEVEL=1 DEB_LEVEL=0 && shift && continue ;;
    -h | --help) sed -n '2,8s/^# \?//p' "$0" && exit ;;
    *) refuse "unknown argument $1" ;;
    esac
    shift 2
  done
  command -v dpkg-deb >/dev/null || refuse "dpkg-deb is not installed; it comes with the package dpkg"
  if [[ -z $bin ]]; then
    cargo build --release --locked --manifest-path "$TOP/Cargo.toml" "${PROGRAMS[@]/#/--package=}"
    bin=$(realpath "$TARGET/release")
  fi
  for program in "${PROGRAMS[@]}"; do
    [[ -f $bin/$program && -x $bin/$program ]] || refuse "there is no program $bin/$program"
  done

  WORK=$(mktemp -d)
  trap 'rm -rf "$WORK"' EXIT
  local version architecture
  version=$(package_version "$("$bin/knotless-run" --version)")
  architecture=$(dpkg --print-architecture)
  local tree=knotless-run-$version-$architecture deb=knotless-run_${version}_$architecture.deb

  lay_out "$bin" "$WORK/$tree"
  tar -C "$WORK" --sort=name --owner=0 --group=0 --numeric-owner -cf - "$tree" |
    gzip "-$GZIP_LEVEL" >"$WORK/$tree.tar.gz"
  build_deb "$WORK/$tree" "$version" "$architecture" "$WORK/$deb"
  (cd "$WORK" && sha256sum "$deb" "$tree.tar.gz" >SHA256SUMS)

  mkdir -p -- "$out"
  mv -- "$WORK/$deb" "$WORK/$tree.tar.gz" "$WORK/SHA256SUMS" "$out/"
  printf '%s\n' "$out/$deb" "$out/$tree.tar.gz" "$out/SHA256SUMS"
}

# `knotless-run 0.1.0 (COMMIT, dirty)` gives `0.1.0+TIME.gCOMMIT.dirty`. The commit's time lets dpkg order two builds.
package_version() {
  [[ $1 =~ ^knotless-run\ ([0-9][^ ]*)\ \(([0-9a-z]+)(,\ dirty)?\)$ ]] || refuse "cannot read a version in: $1"
  local number=${BASH_REMATCH[1]/-/\~} commit=${BASH_REMATCH[2]} dirty=${BASH_REMATCH[3]:+.dirty} seconds
  seconds=$(git -C "$TOP" show --no-patch --format=%ct "$commit" -- 2>/dev/null) || seconds=$(date +%s)
  [[ -z $dirty ]] || echo "warning: this build is from a dirty tree" >&2
  echo "$number+$(date -u -d "@$seconds" +%Y%m%d%H%M%S).g${commit:0:12}$dirty"
}

lay_out() { # BINARIES TREE
  local program share=$2/share doc=$2/share/doc/knotless-run
  mkdir -p "$share"/{bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d} "$doc"
  for program in "${PROGRAMS[@]}"; do
    install -D "$1/$program" "$2/bin/$program"
    "$1/$program" completions bash >"$share/bash-completion/completions/$program"
    "$1/$program" completions zsh >"$share/zsh/vendor-completions/_$program"
    "$1/$program" completions fish >"$share/fish/vendor_completions.d/$program.fish"
  done
  cp -R "$TOP/deploy" "$2/"
  cp -R "$TOP/docs" "$doc/"
  find "$TOP" -maxdepth 1 \( -name '*.md' -o -name 'LICENSE*' \) -exec cp -t "$doc" {} +
  chmod -R u=rwX,go=rX "$2"
}

# The package only carries the files. knotless-install copies from it, so that dpkg never swaps a busy runner's binary.
build_deb() { # TREE VERSION ARCHITECTURE FILE
  local root=$WORK/deb glibc
  mkdir -p "$root"/{DEBIAN,usr}
  cp -R "$1/bin" "$1/share" "$root/usr/"
  install -t "$root/DEBIAN" "$TOP"/deploy/debian/{postinst,prerm}
  glibc=$({ LC_ALL=C grep -ahoE 'GLIBC_2\.[0-9]+' "$1"/bin/* || true; } | sort -V | tail -1)
  cat >"$root/DEBIAN/control" <<CONTROL
Package: knotless-run
Version: $2
Architecture: $3
Maintainer: ${DEB_MAINTAINER:-knotless-run}
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: ${glibc:+libc6 (>= ${glibc#GLIBC_}), libgcc-s1, }ca-certificates, git, openssh-client
Suggests: systemd
Section: devel
Priority: optional
Description: CI runner that runs a repository's workflows as Kubernetes Jobs
 With knotless-refresh, which renews its token, and knotless-install, which
 sets a host up.
CONTROL
  # At level 0 dpkg-deb stores the files as they are.
  dpkg-deb --root-owner-group -Zgzip "-z$DEB_LEVEL" --build "$root" "$4" >/dev/null
}

refuse() { echo "error: $1" >&2 && exit 2; }

main "$@"
