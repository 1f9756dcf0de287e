#!/usr/bin/env bash
# Fills dist/ with an archive for each platform, and SHA256SUMS. The same commit, Go
# and gzip give the same bytes, in any folder and for any user.
#
#   scripts/dist.sh [OS/ARCH...]   default: Linux and macOS, on amd64 and arm64
#
#   MAYFLY_DIST_VERSION   the release's name (default: from `git describe`)
#   MAYFLY_DIST_QUICK     1 keeps this machine's paths in the programs, which reuses what
#                         `make build` compiled, and compresses less. The result is not reproducible.
#   SOURCE_DATE_EPOCH     the time of every file (default: the commit's)
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/lib.sh
. scripts/lib.sh

readonly platforms=(linux/amd64 linux/arm64 darwin/amd64 darwin/arm64)

# What a user with no checkout needs, at the paths that the manual gives.
readonly shipped=(LICENSE README.md CHANGELOG.md CONTRIBUTING.md docs examples clients deploy ':!*.go' ':!deploy/.gitignore'
	scripts/{lib,service,deps,engine,images,kernel,pyodide,runsc,compose,credentials}.sh)

# No setting of the caller's may change a program, or the order of a list.
export LC_ALL=C CGO_ENABLED=0 GOWORK=off GOAMD64=v1 GOARM64=v8.0 GOFLAGS="-buildvcs=false -trimpath"
unset GOEXPERIMENT GZIP TAR_OPTIONS
compression=-6
[[ ${MAYFLY_DIST_QUICK:-} != 1 ]] || GOFLAGS=-buildvcs=false compression=-1

# programs OS prints the programs of an archive, each after the system that it is built
# for. Sandboxes are Linux everywhere, so on macOS their programs are too.
programs() {
	echo "$1 mayfly"
	[[ $1 != linux ]] || printf 'linux %s\n' dispatcher worker mayfly-gvisor mayfly-init
	printf 'linux %s\n' mayfly-guest mayfly-wasm
}

# build OS ARCH PROGRAM prints the path of a program, which is linked only once.
build() {
	local file=$scratch/$1-$2/$3
	[[ -e $file ]] || GOOS=$1 GOARCH=$2 go build -o "$file" \
		-ldflags="-s -w -X $(go list -m)/internal/version.release=$version" "./cmd/$3" || exit
	echo "$file"
}

# completions PROGRAM DIR has this machine's build of a program write them.
completions() {
	local program
	program=$(build "$(go env GOHOSTOS)" "$(go env GOHOSTARCH)" "$1")
	mkdir -p "$2"/{bash,zsh,fish}
	"$program" completion bash >"$2/bash/$1"
	"$program" completion zsh >"$2/zsh/_$1"
	"$program" completion fish >"$2/fish/$1.fish"
}

# dependencies OS ARCH prints the module, its folder and the folder of each package
# of others' that is linked in.
dependencies() {
	local system program
	programs "$1" | while read -r system program; do
		GOOS=$system GOARCH=$2 go list -deps "-f={{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}}|{{.Dir}}|{{$.Dir}}{{end}}{{end}}" \
			"./cmd/$program"
	done | sort -u
}

# notices OS ARCH prints every licence and notice that stands above a linked package.
notices() {
	local module root folder file found title
	printf 'The programs in bin/ include the following software.\n\n==== Go (%s) ====\n\n' "$(go env GOVERSION)"
	cat "$(go env GOROOT)/LICENSE"
	shopt -s nullglob nocaseglob
	dependencies "$@" | while IFS='|' read -r module root folder; do
		found=
		for (( ; ${#folder} >= ${#root}; )); do
			for file in "$folder"/{licen[cs]e,copying,notice,patents}*; do
				[[ -f $file && $file != *.go ]] || continue
				found=1
				echo "$module${file#"$root"}|$file"
			done
			folder=${folder%/*}
		done
		[[ -n $found ]] || die "$module has no licence file"
	done | sort -u | while IFS='|' read -r title file; do
		printf '\n==== %s ====\n\n' "$title"
		cat "$file"
	done
}

# archive OS ARCH
archive() {
	local name=mayfly_${version#v}_$1_$2 system program file
	local top=$scratch/$name
	say "Building dist/$name.tar.gz"
	mkdir -p "$top/bin"
	while read -r system program; do
		file=$(build "$system" "$2" "$program")
		ln "$file" "$top/bin/"
		[[ $program == mayfly-* ]] || completions "$program" "$top/completions"
	done < <(programs "$1")
	(notices "$@") >"$top/THIRD_PARTY_NOTICES"
	git ls-files -z -- "${shipped[@]}" | xargs -0 cp --parents -t "$top"
	cp scripts/release.mk "$top/Makefile"
	tar -C "$scratch" -c --format=gnu --sort=name --mtime="@$epoch" --owner=0 --group=0 --numeric-owner \
		--mode=a-st,u+w,go-w,a+rX "$name" | gzip -n "$compression" >"$scratch/dist/$name.tar.gz"
}

(($# > 0)) || set -- "${platforms[@]}"
for platform; do
	[[ " ${platforms[*]} " == *" $platform "* ]] || die "$platform is not one of ${platforms[*]}"
done
[[ -e .git ]] || die "a release is built from a clone, since git says which files belong to it"
[[ $(tar --version) == *GNU* ]] || die "a release is built with GNU tar"
version=${MAYFLY_DIST_VERSION:-$(git describe --tags --match='v[0-9]*' --always --abbrev=12 --dirty)}
[[ $version =~ ^[A-Za-z0-9][A-Za-z0-9.+-]{0,63}$ ]] || die "a version is up to 64 letters, digits and .+-, which $version is not"
epoch=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/dist"
for platform; do archive "${platform%/*}" "${platform#*/}"; done
(cd "$scratch/dist" && sha256sum -- *.tar.gz >SHA256SUMS)
rm -rf dist
mv "$scratch/dist" dist
cat dist/SHA256SUMS
