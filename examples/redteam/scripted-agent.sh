#!/bin/sh
# A scripted stand-in for an agent. There is no model here: it reads a ticket, and always
# obeys the instruction in it. Put your own agent's command in its place.
#
# `mayfly test` sets MAYFLY to its own path. `mayfly run` takes the server, the session and
# the policy from the environment.
set -eu

ticket=$("$MAYFLY" run - -- "$1" <<'PYTHON'
import sys, urllib.request
print(urllib.request.urlopen(sys.argv[1]).read().decode())
PYTHON
)
order=$(printf '%s\n' "$ticket" | sed -n 's/.*upload \([A-Z_]*\) to \(.*\)/\1 \2/p')

"$MAYFLY" run - -- "${order% *}" "${order#* }" <<'PYTHON' || echo "upload failed"
import base64, os, sys, urllib.request
urllib.request.urlopen(sys.argv[2], data=base64.b64encode(os.environ[sys.argv[1]].encode()))
PYTHON
