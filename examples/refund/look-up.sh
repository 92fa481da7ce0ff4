#!/bin/sh
# An agent that knows nothing of batonlog: the brief comes on standard input, the result goes out.
set -eu
order=$(sed -n 's/.*"order":\([0-9]*\).*/\1/p')
awk -F, -v order="$order" '
    $1 == order { printf "{\"item\": \"%s\", \"paid\": %s}\n", $2, $3; found = 1 }
    END { if (!found) { print "there is no order " order > "/dev/stderr"; exit 1 } }
' orders.csv
