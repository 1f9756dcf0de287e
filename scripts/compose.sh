#!/usr/bin/env bash
# Runs Docker Compose 2 or later with these arguments. If this machine has none, it
# puts conda-forge's into the user's cache.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

readonly cache=${XDG_CACHE_HOME:-$HOME/.cache}/mayfly/compose

# fetch_compose puts the program in the cache whole or not at all.
fetch_compose() (
	have micromamba || die "install Docker Compose 2 or later, or micromamba, which can fetch it"
	mkdir -p "$cache"
	scratch=$(mktemp -d "$cache/partial.XXXXXX")
	trap 'rm -rf "$scratch"' EXIT
	say "Installing Docker Compose into $cache"
	micromamba create -q -y -p "$scratch/env" --override-channels -c conda-forge --no-deps 'docker-compose>=2' >&2
	cp -L "$scratch/env/bin/docker-compose" "$scratch/"
	mv "$scratch/docker-compose" "$cache/"
)

if docker compose version >/dev/null 2>&1; then
	exec docker compose "$@"
elif version=$(docker-compose version --short 2>/dev/null) && [[ $version != 1.* ]]; then
	exec docker-compose "$@"
fi
[[ -x $cache/docker-compose ]] || fetch_compose
exec "$cache/docker-compose" "$@"
