#!/usr/bin/env bash
# Checks engine.sh against real engines of its own, in a network namespace of its
# own. It copies mayfly-test-nats from the engine at DOCKER_HOST.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/lib.sh
. scripts/lib.sh

readonly image=mayfly-test-nats:latest
if [[ ${1:-} != inside ]]; then
	docker save "$image" | as_root unshare --net scripts/check-engine.sh inside
	exit
fi

top=$(mktemp -d /tmp/mayfly-engine.XXXXXX)
a=$top/a b=$top/b
engine() { MAYFLY_ENGINE_DIR=$1 scripts/engine.sh "${@:2}"; }
clean_up() {
	engine "$a" stop
	engine "$b" stop
	awk -v top="$top/" 'index($2, top) == 1 { print $2 }' /proc/mounts | sort -r | xargs -r umount
	rm -rf "$top"
}
trap clean_up EXIT

# expect WHAT GOT WANT
expect() {
	[[ $2 == "$3" ]] || die "$1: got '$2', want '$3'"
	say "ok  $1"
}

ip link set lo up
export DOCKER_HOST=unix://$top/nobody.sock

engine "$a" --runsc >"$top/first" 2>"$top/first.log" &
engine "$a" --runsc >"$top/second" 2>"$top/second.log"
wait $!
expect "two callers at once get one answer" "$(sort -u "$top/first" "$top/second")" "export DOCKER_HOST=unix://$a/docker.sock"
expect "and start one engine" "$(cat "$top"/*.log | grep -c ^Starting)" 1

DOCKER_HOST=unix://$a/docker.sock
docker load -q >/dev/null
container=$(docker run -d --network none "$image")
kill -KILL "$(<"$a/dockerd.pid")" "$(<"$a/exec/containerd/containerd.pid")"
# After a reboot, the pid files may name a bystander. This script plays one.
echo -n $$ | tee "$a/dockerd.pid" >"$a/exec/containerd/containerd.pid"
engine "$a" >/dev/null
expect "a killed engine comes back and ends its containers" "$(docker inspect -f '{{.State.Running}}' "$container")" false
expect "and runs new ones under gVisor" "$(docker run --rm --network none --runtime runsc "$image" -v | cut -d: -f1)" nats-server

expect "an engine that answers is used" "$(engine "$b")" "export DOCKER_HOST=$DOCKER_HOST"

ip link add docker0 type bridge
expect "a second engine starts" "$(DOCKER_HOST=unix://$top/nobody.sock engine "$b")" "export DOCKER_HOST=unix://$b/docker.sock"
engine "$b" stop
expect "and stops" "$(runtimes "unix://$b/docker.sock" || echo gone)" gone
expect "leaving docker0 alone" "$(grep -c docker0: /proc/net/dev)" 1
expect "and the first engine too" "$(docker ps -aq --no-trunc)" "$container"
