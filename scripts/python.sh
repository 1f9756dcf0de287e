#!/usr/bin/env bash
# Puts conda-forge's Python of a version, such as 3.13, into the user's cache unless it
# is there, and prints the interpreter's path. It has numpy, and any further packages named.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

[[ ${1:-} =~ ^3\.[0-9]+$ ]] || die "usage: python.sh VERSION [PACKAGE...]"
name=$(IFS=+ && echo "$*")
readonly prefix=$cache_home/python/$name

mkdir -p "${prefix%/*}"
exec 9>"$prefix.lock"
flock 9
# An environment cannot be moved, so a file marks one that is whole.
if [[ ! -e $prefix/complete ]]; then
	have micromamba || die "install micromamba, with which the tests fetch Python $1 from conda-forge"
	say "Installing Python $1 into $prefix"
	rm -rf "$prefix"
	micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "python=$1" numpy nomkl "${@:2}" >&2
	touch "$prefix/complete"
fi
echo "$prefix/bin/python3"
