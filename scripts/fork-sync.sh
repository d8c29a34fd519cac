#!/usr/bin/env bash
# Rebases a fork's current branch on its `upstream` remote, pushes it to the fork, and prints the commit to deploy.
#
#   fork-sync.sh [--remote NAME] [--onto BRANCH] DIR
#
#   --remote NAME   the fork's remote (default origin)
#   --onto BRANCH   upstream's branch (default the one of the same name, or else upstream's default)
#
# Exit status: 0 done; 1 a conflict, or a fetch or push failed; 2 refused. Unless it is 0, the branch is as it was.
set -euo pipefail

main() {
  local remote=origin onto='' dir=''
  while (($#)); do
    case $1 in
    --remote | --onto)
      [[ ${2:-} ]] || refuse "$1 needs a value"
      declare "${1#--}=$2"
      shift
      ;;
    -h | --help) usage && exit ;;
    -*) refuse "unknown flag $1" ;;
    *)
      [[ -z $dir ]] || refuse "give one folder"
      dir=$1
      ;;
    esac
    shift
  done
  [[ $dir ]] || { usage >&2 && exit 2; }

  enter "$dir"
  local branch
  branch=$(git symbolic-ref --quiet HEAD) || refuse "$dir is not on a branch" "finish what is under way, and switch to one"
  [[ -z $(git status --porcelain --untracked-files=no) ]] || refuse "$dir has uncommitted changes" "commit or stash them"
  check_remotes "$remote"

  local base published start rebased
  base=$(fetch_upstream "$branch" "$onto")
  published=$(fetch_branch "$remote" "$branch")
  start=$(starting_point "$remote" "$published" "$branch")
  rebased=$(rebase_aside "$start" "$base")
  git read-tree --dry-run -m -u HEAD "$rebased" || fail "an untracked file in $dir is in the way" "move it aside"

  # The lease names the commit that was looked at above, so a fetch in the background cannot weaken it.
  git push --quiet --no-follow-tags --recurse-submodules=no --force-with-lease="$branch:$published" \
    -- "$remote" "$rebased:$branch" >&2 || fail "$remote refused the push, or moved meanwhile" "the branch is as it was"
  git reset --quiet --keep "$rebased"
  echo "${branch#refs/heads/} is $(git rev-list --count "$base..HEAD") commit(s) ahead of upstream. Deploy:" >&2
  echo "$rebased"
}

enter() { # DIR
  # From a git hook these would name some other repository.
  unset CDPATH GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
  cd -- "$1" 2>/dev/null || refuse "$1 is not a folder"
  [[ $(git rev-parse --show-toplevel 2>/dev/null) == "$(pwd -P)" ]] || refuse "$1 is not the top of a git working tree"
}

# Addresses may hold credentials, so none is printed. Nor is a push tried: that would send something upstream.
check_remotes() { # FORK
  local upstream address
  upstream=$(git remote get-url upstream 2>/dev/null) || refuse "there is no remote upstream" "git remote add upstream URL"
  while IFS= read -r address; do
    leads_nowhere "$address" || refuse "upstream can be pushed to" "git config --replace-all remote.upstream.pushurl DISABLED"
  done < <(git remote get-url --push --all upstream)

  [[ $1 != upstream ]] || refuse "--remote must name the fork, not upstream"
  git remote get-url -- "$1" >/dev/null 2>&1 || refuse "there is no remote $1" "name the fork's with --remote"
  while IFS= read -r address; do
    [[ $(place "$address") != "$(place "$upstream")" ]] || refuse "$1 pushes to upstream's address" "point it at the fork"
  done < <(git remote get-url --push --all -- "$1")
}

leads_nowhere() { # ADDRESS
  [[ $1 == /dev/null ]] || [[ $1 != *[/:]* && ! -e $1 && ! -e $1.git ]]
}

# One spelling for the ssh, scp and https forms of an address, and for the paths to one folder.
place() { # ADDRESS
  local address=${1#file://}
  if [[ -e $address ]]; then
    address=$(realpath -- "$address")
  elif [[ $address == *://* ]]; then
    address=$(sed -E 's#^[^/]*//([^/]*@)?([^/:]*)(:[0-9]*)?#\2#' <<<"${address,,}")
  elif [[ ${address%%/*} == *:* ]]; then
    address=$(sed -E 's#^([^:]*@)?([^:]*):/?#\2/#' <<<"${address,,}")
  fi
  sed -E 's#/*(\.git)?/*$##' <<<"$address"
}

fetch_upstream() { # OUR-BRANCH ONTO
  local commit
  commit=$(fetch_branch upstream "refs/heads/${2:-${1#refs/heads/}}") || exit
  [[ $commit || $2 ]] || commit=$(fetch_branch upstream HEAD) || exit
  [[ $commit ]] || refuse "upstream has no branch ${2:-${1#refs/heads/}}" "name one with --onto"
  echo "$commit"
}

# Prints nothing where the remote has no such branch.
fetch_branch() { # REMOTE REF
  local listed
  listed=$(git ls-remote -- "$1" "$2") || fail "cannot reach $1"
  cut -f2 <<<"$listed" | grep -qxF -- "$2" || return 0
  git fetch --quiet --no-tags -- "$1" "$2" >&2 || fail "cannot fetch from $1"
  git rev-parse FETCH_HEAD
}

# A forced push must drop no commit that this clone has never had.
starting_point() { # REMOTE PUBLISHED BRANCH
  if [[ -z $2 ]] || git merge-base --is-ancestor "$2" HEAD; then
    git rev-parse HEAD
  elif git merge-base --is-ancestor HEAD "$2"; then
    echo "$2"
  elif git rev-list --walk-reflogs "$3" | grep -xF "$2" >/dev/null; then
    # The branch once was there and has been rewritten since, as after a conflict that was settled by hand.
    git rev-parse HEAD
  else
    refuse "this branch and $1's have diverged" "bring them together first: git pull --rebase $1"
  fi
}

# In a working tree of its own, so that a conflict or an interrupt cannot leave the operator's half done.
rebase_aside() ( # START BASE
  git merge-base "$1" "$2" >/dev/null || refuse "this branch shares no history with upstream's"
  aside=$(mktemp -d) || exit
  trap 'git worktree remove --force "$aside" 2>/dev/null || rm -rf "$aside"' EXIT
  git worktree add --quiet --detach "$aside" "$1" >&2 || exit
  if ! said=$(git -C "$aside" -c rebase.updateRefs=false rebase --no-autosquash --no-fork-point "$2" 2>&1); then
    conflicts=$(git -C "$aside" diff --name-only --diff-filter=U | paste -sd' ')
    [[ $conflicts ]] || fail "the rebase failed" "$said"
    fail "the fork conflicts with upstream in $conflicts" "the branch is as it was; to settle it by hand: git rebase $2"
  fi
  git -C "$aside" rev-parse HEAD
)

usage() { sed -n '2,9s/^# \?//p' "${BASH_SOURCE[0]}"; }
complain() { printf 'error: %s\n' "$1" >&2 && { (($# < 2)) || printf '  %s\n' "$2" >&2; }; }
refuse() { complain "$@" && exit 2; }
fail() { complain "$@" && exit 1; }

main "$@"
