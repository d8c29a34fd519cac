#!/bin/sh
# Makes the runner's namespace, Role and scoped kubeconfig now. Takes the flags of knotless-refresh:
#   scoped-kubeconfig.sh --admin-kubeconfig FILE --out FILE [--namespace NAME] ...
set -eu

exec "$(dirname "$0")/refresh-kubeconfig.sh" --force "$@"
