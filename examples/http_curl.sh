#!/bin/sh
# One handoff over HTTP, with curl alone. Start `batonlog serve` first, and pass its HTTP address:
#   sh examples/http_curl.sh http://127.0.0.1:PORT
set -eu
api="$1/v1"

batonlog agent add curl-lead curl-writer
lead=$(batonlog token add curl-lead)
writer=$(batonlog token add curl-writer)

call() {
    token=$1 path=$2
    shift 2
    curl -sS --fail-with-body --oauth2-bearer "$token" "$api/$path" "$@"
    echo
}

offer='{"type": "offer", "handoff": "curl-report", "to": "curl-writer",
        "brief": {"goal": "A one-page report", "next_step": "Draft it"}}'
call "$lead" events -H 'Idempotency-Key: "offer-1"' -d "$offer"
# A retry is harmless: it gets the first verdict, marked as a duplicate.
call "$lead" events -H 'Idempotency-Key: "offer-1"' -d "$offer"

call "$writer" 'inbox?wait=30'
call "$writer" events -d '{"type": "accept", "handoff": "curl-report"}'
call "$writer" events -d '{"type": "complete", "handoff": "curl-report", "epoch": 1,
                           "result": {"words": 512}}'

call "$lead" 'handoffs/curl-report?wait=30'
