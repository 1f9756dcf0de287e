#!/usr/bin/env bash
# Finds a Docker engine, or starts a private one.
#
#   eval "$(scripts/engine.sh)"           set DOCKER_HOST to an engine that answers
#   eval "$(scripts/engine.sh --runsc)"   the same, but it must have gVisor
#   scripts/engine.sh stop                stop the private engine, and no other
#
# The private engine keeps its settings, data, socket and log in
# MAYFLY_ENGINE_DIR. Any other engine is only ever asked for `docker info`.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

dir=${MAYFLY_ENGINE_DIR:-/var/lib/mayfly-engine/$EUID}

# Variables that would send the client elsewhere, or make it speak TLS.
readonly foreign=(DOCKER_CONTEXT DOCKER_TLS_VERIFY DOCKER_CERT_PATH)

private_host() { echo "unix://$dir/docker.sock"; }

# private_name tells this engine's containerd namespace and bridge from another's.
private_name() { echo "mayfly$(echo "$dir" | sha256sum | cut -c1-8)"; }

private_runtimes() { (unset "${foreign[@]}" && runtimes "$(private_host)"); }

# is_ours reports whether process $1 was started on this engine's files. A pid
# file alone proves nothing: after a crash the number may be anybody's.
is_ours() { [[ $1 =~ ^[0-9]+$ ]] && grep -qzF -- "$dir/" "/proc/$1/cmdline" 2>/dev/null; }

pid_in() { cat "$1" 2>/dev/null || true; }

# end_process ends the process in pid file $1, if it is ours, and removes the file.
end_process() {
	local pid signal tick
	pid=$(pid_in "$1")
	for signal in TERM KILL; do
		is_ours "$pid" || break
		kill -s "$signal" "$pid" 2>/dev/null || true
		for ((tick = 0; tick < 300; tick++)); do
			is_ours "$pid" || break
			sleep 0.1
		done
	done
	! is_ours "$pid" || die "process $pid of the private engine does not end"
	rm -f "$1"
}

# clear_remains leaves no daemon, pid file or socket. Containers that outlived a
# killed engine are left to the next one, which stops them as it starts.
clear_remains() {
	end_process "$dir/dockerd.pid"
	end_process "$dir/exec/containerd/containerd.pid"
	rm -f "$dir/docker.sock" "$dir"/exec/containerd/*.sock*
}

has_link() { grep -q "^ *$1:" /proc/net/dev; }

# choose_bridge prints the default bridge. Tests make their own networks and need
# none, but an engine told "none" deletes docker0, which is another engine's.
choose_bridge() {
	local name
	if ! has_link docker0; then
		echo none
		return
	fi
	name=$(private_name)
	has_link "$name" || ip link add "$name" type bridge ||
		die "cannot add a bridge for the private engine; install iproute2"
	echo "$name"
}

write_config() {
	local group=$1 bridge runsc=
	bridge=$(choose_bridge)
	if have runsc; then
		runsc="\"runsc\": {\"path\": \"$(command -v runsc)\", \"runtimeArgs\": [\"--network=none\"]}"
	fi
	cat >"$dir/daemon.json" <<-JSON
		{
		  "hosts": ["$(private_host)"],
		  "group": "$group",
		  "data-root": "$dir/data",
		  "exec-root": "$dir/exec",
		  "pidfile": "$dir/dockerd.pid",
		  "containerd-namespace": "$(private_name)",
		  "containerd-plugins-namespace": "$(private_name)-plugins",
		  "bridge": "$bridge",
		  "iptables": false,
		  "ip6tables": false,
		  "ip-forward": false,
		  "ip-masq": false,
		  "log-level": "warn",
		  "runtimes": {$runsc}
		}
	JSON
}

# lock makes callers take turns. The kernel releases it when its holder dies.
lock() {
	install -d -m 755 "$dir"
	exec 9>"$dir/lock"
	flock -w 300 9 || die "another caller has held $dir/lock for five minutes"
}

# start_private runs as root. Members of group $1 may use the engine.
start_private() {
	local pid
	lock
	pid=$(pid_in "$dir/dockerd.pid")
	# A live engine that is slow to answer may be in use: wait, do not replace it.
	if ! is_ours "$pid"; then
		say "Starting a private Docker engine in $dir; \`scripts/engine.sh stop\` stops it."
		clear_remains
		write_config "$1"
		(cd / && exec setsid dockerd --config-file "$dir/daemon.json") \
			</dev/null >"$dir/dockerd.log" 2>&1 9>&- &
		pid=$!
	fi
	local deadline=$((SECONDS + 120))
	until private_runtimes >/dev/null; do
		if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
			tail -n 15 "$dir/dockerd.log" >&2
			die "the private engine does not answer; its log is $dir/dockerd.log"
		fi
		sleep 0.2
	done
	add_test_network
}

# add_test_network makes the network that testcontainers uses where there is no
# default bridge. Test binaries that raced to make it would leave two of that name.
add_test_network() (
	local network=(docker --host "$(private_host)" network)
	unset "${foreign[@]}"
	"${network[@]}" inspect bridge >/dev/null 2>&1 ||
		"${network[@]}" inspect reaper_default >/dev/null 2>&1 ||
		"${network[@]}" create reaper_default >/dev/null
)

# stop_private runs as root. Images stay for the next start.
stop_private() {
	lock
	clear_remains
	! has_link "$(private_name)" || ip link delete "$(private_name)"
}

# find_engine prints the shell commands that select an engine with runtime $1, or
# with any if $1 is empty.
find_engine() {
	local want=${1:+ $1 } host found
	have docker || die "there is no docker command; run scripts/deps.sh demo"
	host=${DOCKER_HOST:-$(docker context inspect --format '{{.Endpoints.docker.Host}}' 2>/dev/null || true)}
	if [[ -n $host && $host != "$(private_host)" ]] && found=$(runtimes "$host"); then
		if [[ $found == *"$want"* ]]; then
			printf 'export DOCKER_HOST=%q\n' "$host"
			return
		fi
		say "The engine at $host has no $1 runtime, so it is left alone."
	fi
	if ! found=$(private_runtimes); then
		have dockerd || die "no suitable engine answers, and there is no dockerd to start;" \
			"run scripts/deps.sh test, or set DOCKER_HOST to an engine${1:+ with $1 registered}"
		as_root "${BASH_SOURCE[0]}" as-root start "$dir" "$(id -gn)"
		found=$(private_runtimes) || die "the private engine runs, but this user cannot reach $(private_host)"
	fi
	[[ $found == *"$want"* ]] || die "the private engine was started without $1;" \
		"run scripts/deps.sh test and scripts/engine.sh stop, then try again"
	printf 'export DOCKER_HOST=%q\n' "$(private_host)"
	local name
	for name in "${foreign[@]}"; do
		[[ -z ${!name:-} ]] || echo "unset $name"
	done
}

# The folder goes into JSON, and into socket paths of at most 104 bytes.
[[ $dir =~ ^/[A-Za-z0-9._/-]{1,55}$ ]] ||
	die "MAYFLY_ENGINE_DIR must be an absolute path of at most 56 letters, digits and ._/-"

case ${1:-} in
"") find_engine "" ;;
--runsc) find_engine runsc ;;
stop) [[ ! -d $dir ]] || as_root "${BASH_SOURCE[0]}" as-root stop "$dir" ;;
as-root) # How the script calls itself through sudo, which drops the environment.
	dir=$3
	"$2_private" "${4:-}"
	;;
*) die "usage: engine.sh [--runsc | stop]" ;;
esac
