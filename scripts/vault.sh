#!/usr/bin/env bash
# Runs HashiCorp Vault with these arguments. If this machine has none, it puts
# conda-forge's into the user's cache.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/mayfly/vault

# fetch_vault puts the program in the cache whole or not at all.
fetch_vault() (
	have micromamba || die "install HashiCorp Vault, or micromamba, which can fetch it"
	mkdir -p "$cache"
	scratch=$(mktemp -d "$cache/partial.XXXXXX")
	trap 'rm -rf "$scratch"' EXIT
	say "Installing Vault into $cache"
	micromamba create -q -y -p "$scratch/env" --override-channels -c conda-forge --no-deps vault >&2
	cp -L "$scratch/env/bin/vault" "$scratch/"
	mv "$scratch/vault" "$cache/"
)

! have vault || exec vault "$@"
[[ -x $cache/vault ]] || fetch_vault
exec "$cache/vault" "$@"
