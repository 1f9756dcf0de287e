#!/usr/bin/env bash
# Type-checks and packs clients/typescript in the user's cache, and prints the folder that
# holds mayfly.tgz. Its node_modules has the compiler. Each state of the source is built once.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/lib.sh
. scripts/lib.sh

readonly source=clients/typescript
readonly cache=$cache_home/typescript-client
packages=$cache/$(digest <"$source/package-lock.json" | cut -c1-16)
build=$packages/$(cat "$source"/{package.json,tsconfig.json,README.md,src/*} | digest | cut -c1-16)

have npm || die "install Node.js 18 or later, with npm"
mkdir -p "$build"
exec 9<"$cache"
flock 9
if [[ ! -e $packages/installed ]]; then
	say "Installing the TypeScript compiler into $packages"
	cp "$source"/package*.json "$packages/"
	(cd "$packages" && npm ci --ignore-scripts --no-audit --no-fund >&2)
	touch "$packages/installed"
fi
if [[ ! -e $build/mayfly.tgz ]]; then
	cp -r "$source"/{package.json,tsconfig.json,README.md,src} "$build/"
	ln -sfn ../node_modules "$build/node_modules"
	(cd "$build" && npm pack --loglevel=error --ignore-scripts=false >&2 && mv mayfly-*.tgz mayfly.tgz)
fi
echo "$build"
