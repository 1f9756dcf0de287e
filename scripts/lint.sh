#!/usr/bin/env bash
# Runs every linter, tests included, and fails if any of them did.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/lib.sh
. scripts/lib.sh

readonly version=2.12.2
readonly cache=$cache_home/golangci-lint-$version

formatted() {
	local files
	files=$(gofmt -l .) || return
	[[ -z $files ]] || {
		say "Run gofmt -w on:" "$files"
		return 1
	}
}

if ! have golangci-lint; then
	fetch_program "$cache/golangci-lint" "golangci-lint=$version" "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
	PATH=$cache:$PATH
fi

failed=()
check() {
	say "== $1"
	"${@:2}" || failed+=("$1")
}
check gofmt formatted
check shellcheck shellcheck -x scripts/*.sh deploy/images/*.{sh,setup} deploy/images/extra/*.setup .ci/run
check apparmor apparmor_parser --quiet --skip-kernel-load --skip-cache deploy/apparmor/*
mapfile -t python < <(git ls-files '*.py')
check flake8 flake8 --max-line-length=120 "${python[@]}"
check mypy mypy --strict --cache-dir=/dev/null "${python[@]}"
check tsc scripts/mcp-client.sh
check tsc scripts/typescript-client.sh
# This includes go vet. Without cgo, what it compiles serves for the programs too.
listed=$(go list -e -f '{{.Dir}}' ./...)
mapfile -t packages < <(grep -v '/cmd/mayfly-gvisor$' <<<"$listed")
check golangci-lint env CGO_ENABLED=0 golangci-lint run --allow-parallel-runners "${packages[@]}"
# These linters analyse all that a package imports, which for mayfly-gvisor is a whole kernel.
[[ -n ${MAYFLY_TEST_ALL:-} ]] || shallow=--disable=govet,staticcheck,modernize
check golangci-lint env CGO_ENABLED=0 golangci-lint run --allow-parallel-runners ${shallow:+"$shallow"} ./cmd/mayfly-gvisor
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
