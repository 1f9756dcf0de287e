#!/usr/bin/env bash
# Builds images into the engine at DOCKER_HOST, skipping those whose inputs have
# not changed.
#
#   scripts/images.sh [NAME...]   mayfly-NAME from deploy/images/NAME.packages (default: all)
#   scripts/images.sh --test      those, and the images that the tests need
#   scripts/images.sh --fleet     the dispatcher and the worker, as MAYFLY_IMAGE (default: mayfly:latest)
#
#   MAYFLY_IMAGE_BUILDER   mmdebstrap (no registry; the default on Debian and Ubuntu) or dockerfile
#   MAYFLY_IMAGE_BASE      the base image for dockerfile
#   MAYFLY_IMAGE_REBUILD   1 builds even what has not changed, to take in security updates
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/lib.sh
. scripts/lib.sh

readonly src=deploy/images label=mayfly.inputs
builder=$(image_builder)
rebuild=${MAYFLY_IMAGE_REBUILD:-}

# The classic builder needs no plugin and never asks a registry about a local base.
export DOCKER_BUILDKIT=${DOCKER_BUILDKIT:-0}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# stale reports whether image $1 must be built to match the inputs with digest $2.
stale() {
	local built
	built=$(docker image inspect --format "{{index .Config.Labels \"$label\"}}" "$1" 2>/dev/null) || true
	[[ $built != "$2" || $rebuild == 1 ]] && say "Building $1"
}

# quietly shows a command's messages only if it fails.
quietly() {
	"$@" >"$scratch/log" 2>&1 || {
		tail -n 30 "$scratch/log" >&2
		die "$1 failed"
	}
}

# with_mmdebstrap TAG DIGEST LIST [INSTRUCTION...]
with_mmdebstrap() {
	local tag=$1 sum=$2 list=$3 packages instruction changes=() proxy=${http_proxy:-}
	have mmdebstrap || die "there is no mmdebstrap; run scripts/deps.sh demo, or set MAYFLY_IMAGE_BUILDER=dockerfile"
	[[ -n $(apt_sources) ]] || quietly as_root apt-get update
	apt_sources >"$scratch/sources.list"
	[[ -s $scratch/sources.list ]] || die "apt knows no Debian or Ubuntu source; set MAYFLY_IMAGE_BUILDER=dockerfile"
	eval "$(apt-config shell proxy Acquire::http::Proxy)"
	packages=$(sed 's/#.*//' "$list" | xargs)

	# The last hook removes what mmdebstrap copies from the host: jobs can read the image.
	# shellcheck disable=SC2016 # mmdebstrap sets $1 in its hooks
	quietly as_root env ${proxy:+"http_proxy=$proxy"} mmdebstrap --variant=essential --include="$packages" \
		--dpkgopt=force-unsafe-io \
		--customize-hook="chroot \"\$1\" sh <$src/finish.sh" \
		--customize-hook='rm -f "$1"/etc/hostname "$1"/etc/resolv.conf "$1"/etc/apt/sources.list "$1"/etc/apt/sources.list.d/*' \
		"$(os_release VERSION_CODENAME)" "$scratch/root.tar" "$scratch/sources.list"

	for instruction in "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin" \
		"ENV LANG=C.UTF-8" 'CMD ["bash"]' "LABEL $label=$sum" "${@:4}"; do
		changes+=(--change "$instruction")
	done
	quietly docker import "${changes[@]}" "$scratch/root.tar" "$tag"
	rm -f "$scratch/root.tar"
}

# with_dockerfile TAG DIGEST LIST [INSTRUCTION...]
with_dockerfile() {
	local flags=(--build-arg "LIST=${3#"$src/"}")
	[[ -z ${MAYFLY_IMAGE_BASE:-} ]] || flags+=(--build-arg "BASE=$MAYFLY_IMAGE_BASE")
	[[ $rebuild != 1 ]] || flags+=(--no-cache)
	{ cat "$src/Dockerfile" && printf '%s\n' "${@:4}"; } >"$scratch/Dockerfile"
	# The private engine gives containers no route out, so apt uses the host's.
	quietly docker build --network host "${flags[@]}" --label "$label=$2" -t "$1" -f "$scratch/Dockerfile" "$src"
}

# from_list TAG LIST [INSTRUCTION...] builds an image of Debian packages.
from_list() {
	local tag=$1 list=$2 sum
	[[ -f $list ]] || die "there is no package list $list"
	sum=$({
		echo "$builder ${MAYFLY_IMAGE_BASE:-} $(os_release VERSION_CODENAME) ${*:3}"
		declare -f "with_$builder"
		cat "$list" "$src/finish.sh" "$src/Dockerfile"
	} | digest)
	if stale "$tag" "$sum"; then
		"with_$builder" "$tag" "$sum" "${@:2}"
	fi
}

# derived_image NAME BASE... builds mayfly-test-NAME on images that are already here.
derived_image() {
	local tag=mayfly-test-$1:latest file=$src/test/$1.Dockerfile sum
	sum=$(docker image inspect --format '{{.Id}}' "${@:2}" | cat - "$file" | digest)
	if stale "$tag" "$sum"; then
		quietly docker build --network none --label "$label=$sum" -t "$tag" -f "$file" "$src/test"
	fi
}

fleet_image() {
	local tag=${MAYFLY_IMAGE:-mayfly:latest} file=deploy/Dockerfile sum
	CGO_ENABLED=0 GOOS=linux go build -o "$scratch/fleet/" ./cmd/{dispatcher,worker,mayfly-guest}
	chmod 755 "$scratch"/fleet/*
	sum=$(cat "$scratch"/fleet/* "$file" | digest)
	if stale "$tag" "$sum"; then
		quietly docker build --label "$label=$sum" -t "$tag" -f "$file" "$scratch/fleet"
	fi
}

nats_image() {
	local tag=mayfly-test-nats:latest file=$src/test/nats.Dockerfile module=github.com/nats-io/nats-server/v2 sum
	sum=$(go list -m "$module" | cat - "$file" | digest)
	if stale "$tag" "$sum"; then
		CGO_ENABLED=0 GOOS=linux go build -o "$scratch/nats/nats-server" "$module"
		quietly docker build --label "$label=$sum" -t "$tag" -f "$file" "$scratch/nats"
	fi
}

languages() {
	local name list
	if (($# == 0)); then
		for list in "$src"/*.packages; do
			set -- "$@" "$(basename "$list" .packages)"
		done
	fi
	for name; do
		from_list "mayfly-$name:latest" "$src/$name.packages"
	done
}

[[ $builder =~ ^(mmdebstrap|dockerfile)$ ]] || die "MAYFLY_IMAGE_BUILDER must be mmdebstrap or dockerfile, not $builder"
docker version >/dev/null 2>&1 || die "no Docker engine answers; run: eval \"\$(scripts/engine.sh)\""

if [[ ${1:-} == --test ]]; then
	languages
	derived_image stock mayfly-python:latest
	from_list mayfly-test-redis:latest "$src/test/redis.packages" 'WORKDIR /data' 'EXPOSE 6379' 'CMD ["redis-server"]'
	nats_image
	derived_image nats-wget mayfly-test-redis:latest mayfly-test-nats:latest
elif [[ ${1:-} == --fleet ]]; then
	fleet_image
else
	languages "$@"
fi
