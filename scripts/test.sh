#!/usr/bin/env bash
# Runs the tests of some packages, with further flags for `go test`.
#
#   scripts/test.sh "PACKAGES" [FLAG...]
#
# The race detector compiles every dependency again, makes a test several times as costly, and
# sees only the test's own process. So unless MAYFLY_TEST_ALL is set, it is kept for the
# packages that share most between goroutines and link neither NATS's server nor a front end.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

readonly concurrent='/(client|executor|deadline|link|mux|wire|backlog|history|webhook|service|internal/worker|egress|mock|localquota)$'
# These take minutes, so they run beside the rest from the start.
readonly long='/(integration|cmd/mayfly|executor/(docker|gvisor|microvm|native))$'

read -ra patterns <<<"$1"
shift
listed=$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' "${patterns[@]}")
raced=() slow=() others=()
for package in $listed; do
	if [[ -n ${MAYFLY_TEST_ALL:-} || $package =~ $concurrent ]]; then
		raced+=("$package")
	elif [[ $package == */integration ]]; then
		slow=("$package" "${slow[@]}") # the longest, which would otherwise run on alone at the end
	elif [[ $package =~ $long ]]; then
		slow+=("$package")
	else
		others+=("$package")
	fi
done

# Results depend on images and programs that go cannot see, so they are never cached.
# Vetting is left to lint. GOGC is for the compiler alone.
go_test() { go test -vet=off -count=1 -p="$(nproc)" -exec='env -u GOGC' "$@"; }

status=0
if ((${#slow[@]} > 0)); then
	CGO_ENABLED=0 go_test "$@" "${slow[@]}" &
	background=$!
fi
((${#others[@]} == 0)) || CGO_ENABLED=0 go_test "$@" "${others[@]}" || status=$?
((${#raced[@]} == 0)) || CGO_ENABLED=1 go_test -race -gcflags=all=-dwarf=false "$@" "${raced[@]}" || status=$?
[[ -z ${background:-} ]] || wait "$background" || status=$?
exit "$status"
