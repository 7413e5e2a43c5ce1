#!/bin/bash
# Takes a rented instance from an empty disk to proving. It runs at every start of the container, and
# skips the steps that it has finished. A step that fails says why and is tried again: whether to give
# up on the instance is the fleet's decision.
#
# Lines that hold only a comment are left out when this is sent, to fit the provider's limit.
set -u -o pipefail

state=${STATE_DIR:-/var/lib/fleetwarden}
logs=${LOG_DIR:-/var/log}
cgroup=${CGROUP_DIR:-/sys/fs/cgroup}
pause=${RETRY_SECONDS:-30}
status=127.0.0.1:${STATUS_PORT:-9821}
input=${BENCH_INPUT:-/opt/bench/c1.json}
params=${FIL_PROOFS_PARAMETER_CACHE:-/var/tmp/filecoin-proof-parameters}
layers=${CURIO_LAYERS:-fleetwarden}
daemon=$(command -v cuzk-daemon || echo cuzk)
export FIL_PROOFS_PARAMETER_CACHE=$params NO_COLOR=1
# In the worker's environment, which secrets are passed on from, CURIO_DB_PASSWORD is the worker's own.
[ -z "${INSTANCE_DB_PASSWORD:-}" ] || export CURIO_DB_PASSWORD=$INSTANCE_DB_PASSWORD

say() { echo "[$(date -u +%FT%TZ)] $*"; }

# By renaming, so that neither the probe nor a full disk finds half a value.
record() { echo "$2" >"$state/new" && mv "$state/new" "$state/$1"; }

retry() {
    attempt=1
    until "$@"; do
        sleep "$pause"
        attempt=$((attempt + 1))
    done
}

stop() { [ ! -f "$state/$1.pid" ] || kill "$(<"$state/$1.pid")"; }

# run NAME LOG COMMAND...: one life of a program. It always fails, so that `retry` starts the next.
run() {
    "${@:3}" >>"$logs/$2.log" 2>&1 &
    echo $! >"$state/$1.pid"
    say "started $1 (pid $!)"
    wait $!
    say "$1 exited $? (restart $attempt); next start in ${pause}s"
    rm -f "$state/$1.pid"
    false
}

check_image() {
    for program in curio "$daemon" cuzk-bench curl ${FLEETWARDEN_TUNNEL_HOST:+ssh}; do
        command -v "$program" >/dev/null || ! say "$program: command not found" || return
    done
    [ -f "$input" ] || ! say "$input: No such file or directory"
}

open_tunnel() {
    (umask 077 && echo "$FLEETWARDEN_TUNNEL_KEY" >"$state/key")
    unset FLEETWARDEN_TUNNEL_KEY
    echo "bastion $FLEETWARDEN_TUNNEL_HOST_KEY" >"$state/known_hosts"
    # With load balancing the driver would dial the other database nodes, outside the tunnel.
    export CURIO_DB_HOST=127.0.0.1 CURIO_DB_PORT=${CURIO_DB_PORT:-5433} CURIO_DB_LOAD_BALANCE=false
    local database=$FLEETWARDEN_TUNNEL_DATABASE forwards=()
    # Curio also opens the database's Cassandra port when it starts.
    for forward in "$CURIO_DB_PORT:$database" ${TUNNEL_FORWARDS-9042:${database%:*}:9042}; do
        forwards+=(-L "127.0.0.1:$forward")
    done
    retry run tunnel entrypoint ssh -N -F none -i "$state/key" -p "${FLEETWARDEN_TUNNEL_PORT:-22}" \
        "${forwards[@]}" \
        -o BatchMode=yes -o IdentitiesOnly=yes -o ExitOnForwardFailure=yes -o ConnectTimeout=20 \
        -o ServerAliveInterval=15 -o StrictHostKeyChecking=yes -o HostKeyAlias=bastion \
        -o UserKnownHostsFile="$state/known_hosts" -l "$FLEETWARDEN_TUNNEL_USER" -- "$FLEETWARDEN_TUNNEL_HOST" &
}

# Reading the layers tries the route, the login and the layers' names at once. They hold secrets: print none.
read_layers() { why=$(timeout 60 curio config interpret --layers "$layers" 2>&1 >/dev/null); }

test_way_home() {
    # A tunnel needs a moment to open.
    for _ in 1 2 3; do
        read_layers && say "way home is open" && return
        sleep "$(awk "BEGIN { print $pause / 6 }")"
    done
    why=$(tail -n 2 <<<"${why:-no answer}" | tr '\n\t' '  ')
    ! say "way home failed: $why"
}

# Curio prints "parameter and key-fetching complete" after failures too, and exits 0 when interrupted.
fetch_parameters() {
    say "fetching proof parameters into $params"
    GOLOG_LOG_LEVEL=info curio fetch-params 32GiB 2>&1 | tee "$state/out" &&
        grep -q 'proof-of-replication.*params is ok' "$state/out" &&
        ! grep -q 'context closed' "$state/out" ||
        ! say "fetch attempt $attempt failed, sleeping ${pause}s"
}

# cuzk's own "auto" takes the whole host's memory, and its pinned pool comes on top of the budget.
configure_daemon() {
    local gib
    gib=$(cat "$cgroup/memory.max" "$cgroup/memory/memory.limit_in_bytes" /proc/meminfo 2>/dev/null |
        awk -v percent="${MEMORY_PERCENT:-85}" '
            /^MemTotal/ { $0 = sprintf("%.0f", $2 * 1024) }
            /^[0-9]+$/ && (!least || $1 < least) { least = $1 }
            END { print int(least / 2^30 * percent / 100) }')
    cat >"$state/cuzk.toml" <<EOF
[daemon]
listen = "127.0.0.1:9820"
status_listen = "$status"
[srs]
param_cache = "$params"
[memory]
total_budget = "${gib}GiB"
EOF
}

# Curio never checks the daemon: left running without it, it would claim and fail everybody's tasks.
run_daemon() {
    run cuzk-daemon cuzk "$daemon" --config "$state/cuzk.toml"
    stop curio
    false
}

await_daemon() { until curl -fsm 5 --noproxy '*' -o /dev/null "http://$status/status"; do sleep 0.2; done; }

batch() {
    cuzk-bench --addr http://127.0.0.1:9820 batch --type porep --c1 "$input" --count "$1" -j "$2" 2>&1 |
        tee "$state/out" && grep -q '^failed: *0$' "$state/out"
}

# The first proof also loads the parameters, so it is not timed. cuzk-bench reports proofs a minute.
benchmark() {
    await_daemon
    say "running benchmark"
    if batch 1 1 && batch "${BENCH_PROOFS:-12}" 4 &&
        rate=$(awk '/^throughput:/ && $2 > 0 { printf "%.1f", $2 * 60 }' "$state/out" | grep .); then
        say "benchmark rate $rate proofs/h"
        record bench_rate "$rate"
    else
        say "benchmark failed: $(grep -m 1 FAILED "$state/out" || tail -n 1 "$state/out")"
        stop cuzk-daemon
        false
    fi
}

# Curio's identity is its listen address, so each instance id gets a loopback address of its own.
run_curio() {
    await_daemon
    record phase running
    run curio curio curio run --nosync --layers "$layers" --name "C.$id" \
        --listen "127.$((id / 62500 % 250 + 1)).$((id / 250 % 250)).$((id % 250 + 1)):$((12301 + id / 15625000))"
}

mkdir -p "$state" "$logs" "$params"
exec 9>"$state/lock"
flock -n 9 || exit 0
exec > >(tee -ap "$logs/entrypoint.log") 2>&1
rm -f "$state"/*.pid

phase=registered
[ -f "$state/fetched" ] && phase=params_done
[ -f "$state/bench_rate" ] && phase=bench_done
record phase $phase
say "entrypoint starting"
id=${VAST_CONTAINERLABEL#C.}
retry check_image

[ -z "${FLEETWARDEN_TUNNEL_HOST:-}" ] || open_tunnel
[ -z "${FLEETWARDEN_CONNECT_HOOK:-}" ] || retry bash -c "$FLEETWARDEN_CONNECT_HOOK" &
retry test_way_home

if [ ! -f "$state/fetched" ]; then
    retry fetch_parameters
    record fetched yes
    say "parameters ready"
    record phase params_done
fi

configure_daemon
retry run_daemon &
[ -f "$state/bench_rate" ] || retry benchmark
record phase bench_done
retry run_curio
