#!/usr/bin/env bash
# Installs one version of E2B's SDKs in the user's cache, once, and prints the folder. That
# has a Node.js which can run them, and integration/e2bclient's script.
#
#   scripts/e2b-client.sh current | older
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/lib.sh
. scripts/lib.sh

readonly source=integration/e2bclient
[[ -n ${1:-} && -e $source/$1/package.json ]] || die "usage: e2b-client.sh current | older"
packages=$cache_home/e2b-client/$(cat "$source/$1"/package*.json | digest | cut -c1-16)
build=$packages/$(digest <"$source/drive.mjs" | cut -c1-16)

have npm || die "install Node.js, with npm"
mkdir -p "$build"
exec 9<"$packages"
flock 9
if [[ ! -e $packages/installed ]]; then
	say "Installing E2B's SDKs into $packages"
	cp "$source/$1"/package*.json "$packages/"
	(cd "$packages" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2)
	touch "$packages/installed"
fi
node=$(command -v node)
if (($(node -p 'parseInt(process.versions.node)') < 20)); then
	node=$packages/nodejs/bin/node
	[[ -x $node ]] || have micromamba || die "E2B's SDKs need Node.js 20: install that, or micromamba"
	[[ -x $node ]] || micromamba create --quiet --yes --prefix "$packages/nodejs" --channel conda-forge nodejs=22 >&2
fi
ln -sf "$node" "$build/node"
[[ -e $build/drive.mjs ]] || cp "$source/drive.mjs" "$build/"
echo "$build"
