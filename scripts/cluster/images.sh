# shellcheck shell=bash
# Part of cluster.sh: images, made from this machine's own files. The built-in ones are kept in $CACHE.

BASE_IMAGES=(lab.invalid/{pause,busybox,busybox-nonroot,no-shell}:1)

archive() { # IMAGE
  [[ " ${BASE_IMAGES[*]} lab.invalid/debian:1 lab.invalid/redis:1 " == *" ${1:-} "* ]] || die "'${1:-}' is not a built-in image"
  local name=${1#*/}
  name=${name%:*}
  [[ -f $CACHE/$name.tar ]] || locked "$name" build_image "$name"
  echo "$CACHE/$name.tar"
}

build_image() ( # NAME
  [[ ! -f $CACHE/$1.tar ]] || exit 0
  local user="" command='["/bin/sh"]'
  root=$(mktemp -d "$CACHE/root.XXXXXX")
  trap 'rm -rf --one-file-system "$root"' EXIT
  chmod 755 "$root"
  case $1 in
  debian) debian_root "$root" ;;
  redis) busybox_root "$root" && add_redis "$root" && command='["redis-server"]' ;;
  no-shell) install -D /bin/busybox "$root/bin/true" && command='["/bin/true"]' ;;
  pause) busybox_root "$root" && command='["/bin/sleep","infinity"]' ;;
  busybox-nonroot) busybox_root "$root" && user=65534:65534 ;;
  busybox) busybox_root "$root" ;;
  esac
  pack "lab.invalid/$1:1" "$root" "$user" "$command" "$CACHE/$1.tar"
)

busybox_root() ( # FOLDER
  umask 022
  mkdir "$1"/{bin,etc,root,tmp}
  chmod 1777 "$1/tmp"
  cp /bin/busybox "$1/bin/"
  for applet in $(/bin/busybox --list); do [[ $applet == busybox ]] || ln -s busybox "$1/bin/$applet"; done
  printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n' >"$1/etc/passwd"
)

# Debian's server is the same program as its checker, under another name.
add_redis() ( # FOLDER
  umask 022
  local library
  install -D /usr/bin/redis-check-rdb "$1/bin/redis-server"
  install -D /usr/bin/redis-cli "$1/bin/redis-cli"
  for library in $(ldd "$1"/bin/redis-* | grep -o '/[^ ]*\.so[^ ]*' | sort -u); do install -D "$library" "$1$library"; done
)

debian_root() { # FOLDER
  local suite=bookworm sources=()
  # The machine's own sources name the mirror that it can reach.
  if [[ -f /etc/apt/sources.list.d/debian.sources ]]; then
    sources=(/etc/apt/sources.list.d/debian.sources)
    suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  fi
  mmdebstrap --quiet --variant=essential --include=git,make,curl,ca-certificates \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' "$suite" "$1" "${sources[@]}" >&2
}

pack() { # NAME ROOTFS USER COMMAND-AS-JSON ARCHIVE
  local work digest
  work=$(mktemp -d "$5.XXXXXX")
  tar -C "$2" -cf "$work/layer.tar" .
  digest=$(sha256sum "$work/layer.tar" | cut -d' ' -f1)
  printf '{"architecture":"%s","os":"linux","config":{"User":"%s","Cmd":%s,"Env":["PATH=%s"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$3" "$4" \
    /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$digest" >"$work/config.json"
  printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$1" >"$work/manifest.json"
  tar -C "$work" -cf "$work/image.tar" manifest.json config.json layer.tar
  mv "$work/image.tar" "$5"
  rm -r "$work"
}

image() { # NAME ROOTFS [USER]
  [[ ${1:-} =~ ^[a-z0-9][a-zA-Z0-9./:_-]*$ && -d ${2:-} && ${3:-} =~ ^[a-z0-9:_-]*$ ]] ||
    die "usage: $0 image NAME ROOTFS [USER], where ROOTFS is a folder"
  local file=$LAB/images/${1//[^a-z0-9]/-}.tar
  pack "$1" "$2" "${3:-}" '["/bin/sh"]' "$file"
  import_everywhere "$file"
}

publish() { # NAME
  [[ ${1:-} =~ ^[a-z0-9][a-z0-9./:_-]*$ ]] || die "usage: $0 publish NAME"
  ctr -a "$LAB/node1/containerd.sock" -n k8s.io images push --tlscacert "$LAB/pki/ca.crt" \
    "$NET.1:15000/$1" lab.invalid/busybox:1 >/dev/null
  echo "$NET.1:15000/$1"
}

debian() { on_demand debian; }
redis() { on_demand redis; }

on_demand() { # NAME
  archive "lab.invalid/$1:1" >/dev/null
  locked "$SLOT" add_image "$1"
}

add_image() { # NAME
  [[ ! -e $LAB/images/$1.tar ]] || return 0
  import_everywhere "$CACHE/$1.tar"
  ln -s "$CACHE/$1.tar" "$LAB/images/$1.tar"
}

# A tainted node is one test's own: it comes and goes at any moment, and should start fast.
import_everywhere() { # ARCHIVE
  local pid
  for pid in "$LAB"/pid/node*; do
    [[ ! -e $pid || -e $LAB/${pid##*/}/tainted ]] || import "$LAB/${pid##*/}" "$1"
  done
}

import() { # NODE-FOLDER ARCHIVE
  ctr -a "$1/containerd.sock" -n k8s.io images import "$2" >/dev/null
}
