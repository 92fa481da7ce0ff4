#!/usr/bin/env bash
# Install the systems that batonlog is compared with into DIR, and nowhere else.
# Needs python3, npm and micromamba. Running Restate also needs Linux, unshare and ip.
set -euo pipefail

if [[ $# -ne 1 ]]; then
    echo "usage: $0 DIR" >&2
    exit 2
fi

# Under root, PostgreSQL runs as "nobody", who must be able to reach and read DIR.
umask 022
mkdir -p "$1"
target=$(realpath "$1")

python3 -m venv "$target/venv"
"$target/venv/bin/pip" install --quiet --requirement "$(dirname "$0")/requirements.txt"

micromamba create --yes --quiet --prefix "$target/conda" \
    --override-channels --channel conda-forge postgresql=18

# The package's install script only reports the download to an analytics service.
npm install --prefix "$target/npm" --ignore-scripts --no-audit --no-fund --no-update-notifier \
    @restatedev/restate-server@1.8.1

echo "Installed. Compare with: .venv/bin/python benchmarks/compare.py --peers $target"
