#!/usr/bin/env bash
# Runs HashiCorp Vault with these arguments. If this machine has none, it puts
# conda-forge's into the user's cache.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/mayfly/vault

! have vault || exec vault "$@"
[[ -x $cache/vault ]] || fetch_program "HashiCorp Vault" vault "$cache/vault"
exec "$cache/vault" "$@"
