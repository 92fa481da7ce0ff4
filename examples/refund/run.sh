#!/bin/sh
# Carries one refund through a shell program, a Python agent and a person at the command line.
set -eu
cd "$(dirname "$0")"
scratch=$(mktemp -d)
export BATONLOG_DATA="$scratch/workspace"
unset BATONLOG_URL BATONLOG_CREDS
service='' clerk='' assessor=''
finish() {
    for process in $assessor $clerk $service; do
        kill "$process" && wait "$process" || true
    done
    rm -rf "$scratch"
}
trap finish EXIT
trap 'exit 1' INT TERM

# until_seen TEXT COMMAND...: runs the command until its output has the text.
until_seen() {
    text=$1 give_up=$(($(date +%s) + 60))
    shift
    until "$@" 2>/dev/null | grep -q "$text"; do
        [ "$(date +%s)" -lt "$give_up" ] || { echo "gave up waiting for: $text" >&2; exit 1; }
        sleep 0.2
    done
}

batonlog serve --port 0 --http-port 0 >"$scratch/serve.log" &
service=$!
until_seen ready cat "$scratch/serve.log"
batonlog agent add shop ledger-clerk assessor supervisor >/dev/null

batonlog work --as ledger-clerk -- sh look-up.sh &
clerk=$!
python assessor.py 600 >"$scratch/assessor.log" &
assessor=$!

echo "== The shop starts the case, and leaves"
batonlog route start route.toml --as shop --id refund-1042 \
    --input '{"order": 1042, "damage": "scratched"}'

echo "== The assessor is killed in the middle of its work, and started again"
until_seen looking cat "$scratch/assessor.log"
cat "$scratch/assessor.log"
kill -9 "$assessor"
python assessor.py 0 &
assessor=$!
batonlog wait refund-1042/assess --as shop --timeout 60

echo "== The supervisor looks, and decides"
until_seen decide batonlog inbox --as supervisor
batonlog show refund-1042/decide --as supervisor
batonlog publish --as supervisor <<'EVENTS'
{"type": "accept", "handoff": "refund-1042/decide"}
{"type": "complete", "handoff": "refund-1042/decide", "epoch": 1, "result": {"granted": 20}}
EVENTS

echo "== The shop comes back for the result"
batonlog wait refund-1042 --as shop --timeout 60

echo "== Who was responsible for the assessment"
batonlog sql "SELECT responsible, cause FROM custody
              WHERE handoff = 'refund-1042/assess' ORDER BY from_seq"
