#!/bin/sh
# Gives the namespace 30 days of retention and fleetwarden's search attributes. Safe to repeat.
set -eu

namespace=${TEMPORAL_NAMESPACE:-default}

# The server may still be starting, and each change takes some seconds to reach all of its parts.
patiently() {
    for _ in $(seq 60); do
        if "$@"; then return; fi
        sleep 2
    done
    echo "Gave up on: $*" >&2
    exit 1
}

ensure_namespace() {
    temporal operator namespace describe -n "$namespace" >/dev/null 2>&1 ||
        temporal operator namespace create -n "$namespace" --retention 720h
}

patiently ensure_namespace
patiently temporal operator search-attribute create -n "$namespace" \
    --name FleetName --type Keyword --name InstanceId --type Int --name Verdict --type Keyword
patiently temporal workflow count -n "$namespace" --query "FleetName = 'x' AND InstanceId = 0 AND Verdict = 'x'"
